#include "frameworks/torch_allocator.h"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/cpu/returned.h"
#include "base/guarded.h"
#include "base/notice.h"
#include "base/options.h"
#include "frameworks/spare_blocks.h"
#include "frameworks/tensors.h"
#include "frameworks/torch_blocks.h"
#include "frameworks/torch_figures.h"
#include "frameworks/torch_host.h"
#include "frameworks/torch_slots.h"
#include "launch/coverage/fallbacks.h"
#include "launch/driver/captures.h"
#include "launch/driver/context.h"
#include "launch/host_checks/reuse.h"
#include "shadow/map_view.h"
#include "shadow/quarantine.h"

#define CUSHADOW_REPORT_MEMORY "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

namespace cushadow::frameworks {
namespace {

constexpr const char* kLibrary = "libc10_cuda.so";

struct CudaStream {
  Device device;
  int64_t id;
};

// The other methods' arguments differ between releases, but all fit in registers.
using Word = uint64_t;
using Method = Word (*)(Word, Word, Word, Word, Word, Word);
enum Wrapped : uint8_t {
  kBeginPool,
  kEndPool,
  kEmptyCache,
  kResetPeaks,
  kResetTotals,
  kRecordStream,
  kRaw,
  kRawForStream,
  kWrappedCount
};

constinit std::atomic<bool> hook_tried{false};
constinit std::atomic<bool> turned_off{false};
constinit std::atomic<bool> may_quarantine{false};
constinit Allocate original_allocate = nullptr;
constinit std::array<Method, kWrappedCount> originals{};
using GetStream = CudaStream (*)(int8_t device);
using GetHandle = CUstream (*)(const CudaStream* stream);
using IsProfiling = bool (*)();
using IsRecording = bool (*)(void* allocator);
constinit IsProfiling profiling_memory = nullptr;
constinit IsRecording recording_history = nullptr;
constinit GetStream current_stream = nullptr;
constinit GetHandle handle_of = nullptr;
constinit std::atomic<int> pools_in_use{0};
constinit std::atomic<bool> pools_are_counted{false};

std::optional<CUstream> CurrentStream(int8_t device) {
  if (current_stream == nullptr || handle_of == nullptr) return std::nullopt;
  const CudaStream stream = current_stream(device);
  return handle_of(&stream);
}

void NoteReissue(shadow::Range range, std::optional<CUstream> stream) {
  stream ? launch::CheckReissue(range, stream) : launch::ForgetUses(range);
}

bool IsExpandable(Address address) {
  const std::optional<shadow::Block> block = shadow::MapView().BlockAround(address);
  return block && block->memory == report::Memory::kVirtual;
}

void AddTensor(const TorchBlock& block, uint64_t bytes, std::optional<CUstream> stream) {
  shadow::Tensor tensor = NewTensor(block.pointer.data, bytes, block.bytes, stream);
  // Each capture has a pool of its own, which serves only its streams.
  const int pools = pools_in_use;
  shadow::Placement placement;
  placement.private_pool =
      tensor.captured ? pools > 0 || !pools_are_counted : pools > launch::AllCaptures().count();
  // A pool may have an allocator of its own, which keeps more beside the segments that it gives.
  placement.partly_pooled = pools > 0;
  tensor.freed_before_block = true;
  tensor.remade_by_line = true;
  tensor.redzone_cost = block.redzone_cost;
  if (pools > 0)
    shadow::Allocations().AddSegment(
        {tensor.begin,
         tensor.begin + std::max(block.bytes, TorchSegmentBytes(bytes + block.redzone))});
  const std::optional<int> device = shadow::Allocations().AddTensor(tensor, placement);
  if (!device) return;
  NoteUnwritten(tensor, stream);
  const bool modelled = stream && !placement.private_pool && TorchHasDefaultRules() &&
                        (bytes <= shadow::kLargestSmall || !IsExpandable(tensor.begin));
  const bool split = block.bytes == TorchRounded(bytes + block.redzone) ||
                     (bytes <= shadow::kLargestSmall && block.redzone != 0);
  TheTorchFigures().Add({tensor.begin, bytes, block.bytes, *device},
                        modelled ? std::optional(tensor.pool_stream) : std::nullopt,
                        split ? TorchRounded(bytes) : block.bytes);
}

// With its cache turned off, each tensor is one of the driver's blocks, and is freed as one.
void TakeOffRedzone(const TorchBlock& block, uint64_t bytes) {
  std::optional<shadow::Block> whole = shadow::MapView().BlockAround(block.range().begin);
  if (!whole || whole->begin != block.range().begin || whole->bytes < bytes) return;
  whole->padding += std::exchange(whole->bytes, bytes) - bytes;
  whole->division = shadow::Block::Division::kUndivided;
  shadow::Allocations().AddBlock(*whole);
}

bool QuarantineApplies() {
  return may_quarantine && pools_in_use == 0 && !launch::AllCaptures().any();
}

// PyTorch's memory profiler and history must see every allocation.
std::optional<TorchBlock> SpareFor(void* allocator, size_t bytes) {
  const bool for_graph = MayHaveGraphOperand(bytes);
  if ((bytes > SpareBlocks::kLargest && !for_graph) || !QuarantineApplies() ||
      current_stream == nullptr || handle_of == nullptr)
    return std::nullopt;
  if (profiling_memory == nullptr || recording_history == nullptr || profiling_memory() ||
      recording_history(allocator))
    return std::nullopt;
  const CudaStream stream = current_stream(-1);
  std::optional<TorchBlock> block;
  if (for_graph)
    Guarded([&] { block = TakeGraphOperand(bytes, handle_of(&stream), stream.device); });
  if (block || bytes > SpareBlocks::kLargest) return block;
  return TakeSpare(bytes, handle_of(&stream), stream.device);
}

DataPtr AllocateTensor(void* allocator, size_t bytes) {
  constexpr size_t kAbsurd = size_t{1} << 56;
  if (bytes == 0 || bytes > kAbsurd) return original_allocate(allocator, bytes);
  const std::optional<TorchBlock> spare = SpareFor(allocator, bytes);
  TorchBlock block = spare ? *spare : TakeBlock(original_allocate, allocator, bytes);
  Guarded([&] {
    if (!block.cached) return TakeOffRedzone(block, bytes);
    const std::optional<CUstream> stream = CurrentStream(block.pointer.device.index);
    NoteReissue(block.range(), stream);
    AddTensor(block, bytes, stream);
    if (QuarantineApplies()) DivertFree(block.pointer);
  });
  return block.pointer;
}

template <Wrapped Which>
Word AllocateRaw(Word allocator, Word bytes, Word stream, Word d, Word e, Word f) {
  TorchBlock block;
  block.bytes = MeasureBlock([&] {
    block.pointer.data =
        reinterpret_cast<void*>(originals[Which](allocator, bytes, stream, d, e, f));
  });
  if (block.bytes == 0) return block.range().begin.word();
  Guarded([&] {
    const std::optional<CUstream> pool_stream =
        Which == kRaw ? CurrentStream(-1) : reinterpret_cast<CUstream>(stream);
    NoteReissue(block.range(), pool_stream);
    AddTensor(block, bytes, pool_stream);
  });
  return block.range().begin.word();
}

template <Wrapped Which>
Word CountPool(Word a, Word b, Word c, Word d, Word e, Word f) {
  ++pools_in_use;  // Other threads may allocate meanwhile.
  const absl::Cleanup leave = [] { --pools_in_use; };
  const Word result = originals[Which](a, b, c, d, e, f);
  pools_in_use += Which == kBeginPool ? 1 : -1;
  return result;
}

Word RecordStream(Word allocator, Word pointer, Word c, Word d, Word e, Word f) {
  UndivertFree(*reinterpret_cast<DataPtr*>(pointer));
  return originals[kRecordStream](allocator, pointer, c, d, e, f);
}

// The program must not take blocks in quarantine for its own.
Word EmptyCache(Word a, Word b, Word c, Word d, Word e, Word f) {
  Guarded([] {
    ReleaseTorchBlocks();
    TheTorchFigures().NoteCacheEmptied();
  });
  return originals[kEmptyCache](a, b, c, d, e, f);
}

using ReadStatistics = cpu::Returned (*)(void* allocator, Word device);
constinit ReadStatistics original_statistics = nullptr;

cpu::Returned GetStatistics(void* allocator, Word device) {
  return cpu::Returned([&](void* result) {
    Guarded(ReleaseTorchBlocks);
    cpu::CallInto(result, original_statistics, allocator, device);
    Guarded([&] {
      TheTorchFigures().Correct(*static_cast<TorchStatistics*>(result),
                                static_cast<int8_t>(device));
    });
  });
}

template <Wrapped Which, void (TorchFigures::*Reset)(int)>
Word ResetStatistics(Word allocator, Word device, Word c, Word d, Word e, Word f) {
  Guarded(ReleaseTorchBlocks);
  const Word result = originals[Which](allocator, device, c, d, e, f);
  Guarded([&] { (TheTorchFigures().*Reset)(static_cast<int8_t>(device)); });
  return result;
}

using SetFraction = void (*)(void* allocator, double fraction, Word device);
constinit SetFraction original_set_cap = nullptr;

void SetCap(void* allocator, double fraction, Word device) {
  if (fraction < 1) NoteTorchMemoryCap();
  original_set_cap(allocator, fraction, device);
}

void NoteMemoryUse(void* data, int64_t bytes) {
  HookTorchAllocator();
  if (turned_off || TakeOwnReport(bytes)) return;
  if (bytes >= 0) {
    const TorchBlock block{{data}, static_cast<uint64_t>(bytes)};
    launch::ForgetUses(block.range());
    AddTensor(block, bytes, std::nullopt);
  } else {
    NoteTorchFree(data);
  }
}

// Returns whether all were found that the quarantine needs. Without the first two, a pool counts
// as private only once a tensor is allocated in it during a capture.
bool WrapMethods(const Slots& slots) {
  const auto wrap = [](void** slot, Method ours, Wrapped which) {
    return slot != nullptr && Replace(*slot, ours, originals[which]);
  };
  void** const begin = slots.Find({"::beginAllocate", "::notifyCaptureBegin("});
  const bool pools = begin != nullptr &&
                     wrap(slots.Find({"::endAllocate", "::notifyCaptureAboutToEnd("}),
                          &CountPool<kEndPool>, kEndPool) &&
                     wrap(begin, &CountPool<kBeginPool>, kBeginPool);
  wrap(slots.Find({"::raw_alloc("}), &AllocateRaw<kRaw>, kRaw);
  wrap(slots.Find({"::raw_alloc_with_stream("}), &AllocateRaw<kRawForStream>, kRawForStream);
  pools_are_counted = pools;
  if (void** slot = slots.Find({"::getDeviceStats("}))
    Replace(*slot, &GetStatistics, original_statistics);
  wrap(slots.Find({"::resetPeakStats("}), &ResetStatistics<kResetPeaks, &TorchFigures::ResetPeaks>,
       kResetPeaks);
  wrap(slots.Find({"::resetAccumulatedStats("}),
       &ResetStatistics<kResetTotals, &TorchFigures::ResetTotals>, kResetTotals);
  if (void** slot = slots.Find({"::setMemoryFraction("})) Replace(*slot, &SetCap, original_set_cap);
  return wrap(slots.Find({"::emptyCache("}), &EmptyCache, kEmptyCache) &&
         wrap(slots.Find({"NativeCachingAllocator::recordStream("}), &RecordStream,
              kRecordStream) &&
         pools;
}

void TurnOff(std::string_view problem) {
  turned_off = true;
  launch::NoteFallback(
      absl::StrCat(problem, ", so its tensors have only the bounds of the driver's blocks"));
}

}  // namespace

void HookTorchAllocator() {
  if (hook_tried.load(std::memory_order_relaxed)) return;
  auto* const* allocator =
      TorchSymbol<void* const*>(kLibrary, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  if (allocator == nullptr && dlopen(kLibrary, RTLD_LAZY | RTLD_NOLOAD) != nullptr &&
      !hook_tried.exchange(true))
    return TurnOff("this PyTorch's allocator cannot be found");
  if (allocator == nullptr || *allocator == nullptr || hook_tried.exchange(true)) return;
  const Slots slots(VirtualTable(*allocator));
  const std::string_view type = TypeName(*allocator);
  const bool native = absl::StrContains(type, "NativeCachingAllocator");
  // That one passes each tensor's size on to the driver.
  if (absl::StrContains(type, "CudaMallocAsyncAllocator") && slots.AllocateIsInPlace())
    return HookTorchPinnedMemory();
  if (!native) return TurnOff("PyTorch uses an unknown allocator");
  if (!slots.AllocateIsInPlace() ||
      TorchSymbol<void*>("libc10.so", CUSHADOW_REPORT_MEMORY) == nullptr)
    return TurnOff("this PyTorch's allocator has an unknown layout");

  current_stream = TorchSymbol<GetStream>(kLibrary, "_ZN3c104cuda20getCurrentCUDAStreamEa");
  handle_of = TorchSymbol<GetHandle>(kLibrary, "_ZNK3c104cuda10CUDAStream6streamEv");
  profiling_memory = TorchSymbol<IsProfiling>("libc10.so", "_ZN3c1022memoryProfilingEnabledEv");
  if (void** slot = slots.Find({"::isHistoryEnabled("}))
    recording_history = reinterpret_cast<IsRecording>(*slot);
  const bool wrapped = WrapMethods(slots);
  may_quarantine = wrapped && ProcessOptions().quarantine != 0;
  if (!wrapped)
    Notice("this PyTorch's allocator has unknown methods, so freed tensors get no quarantine");
  if (current_stream == nullptr || handle_of == nullptr)
    Notice("this PyTorch's streams are unknown, so its tensors get no check for races");
  if (!Replace(VirtualTable(*allocator)[kAllocateSlot], &AllocateTensor, original_allocate))
    launch::NoteFallback(
        "cannot hook PyTorch's allocator: tensors' sizes are rounded up to its blocks");
  HookTorchPinnedMemory();
}

[[gnu::visibility("default")]] void ReportMemory(void* data, int64_t bytes, size_t allocated,
                                                 size_t reserved,
                                                 Device device) asm(CUSHADOW_REPORT_MEMORY);

void ReportMemory(void* data, int64_t bytes, size_t allocated, size_t reserved, Device device) {
  static const auto original =
      TorchSymbol<decltype(&ReportMemory)>("libc10.so", CUSHADOW_REPORT_MEMORY);
  if (device.type == Device::kCuda) Guarded([&] { NoteMemoryUse(data, bytes); });
  if (original != nullptr) original(data, bytes, allocated, reserved, device);
}

}  // namespace cushadow::frameworks
