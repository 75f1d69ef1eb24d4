#include "frameworks/torch_allocator.h"

#include <atomic>
#include <cstdint>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/foresight.h"
#include "base/options.h"
#include "frameworks/spare_blocks.h"
#include "frameworks/tensors.h"
#include "frameworks/torch_blocks.h"
#include "frameworks/torch_host.h"
#include "frameworks/torch_slots.h"
#include "launch/context.h"
#include "launch/fallbacks.h"
#include "launch/guarded.h"
#include "launch/reuse.h"
#include "report/notice.h"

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
  kStatistics,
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

std::optional<CUstream> CurrentStream(int8_t device) {
  if (current_stream == nullptr || handle_of == nullptr) return std::nullopt;
  const CudaStream stream = current_stream(device);
  return handle_of(&stream);
}

void NoteReissue(shadow::Range range, std::optional<CUstream> stream) {
  stream ? launch::CheckReissue(range, stream) : launch::ForgetUses(range);
}

void AddTensor(const TorchBlock& block, uint64_t bytes, std::optional<CUstream> stream) {
  shadow::Record tensor = NewTensor(block.pointer.data, bytes, block.bytes, stream);
  tensor.private_pool |= pools_in_use > 0;
  tensor.counted = true;
  tensor.redzone_cost = block.redzone_cost;
  shadow::Allocations().AddTensor(tensor);
}

// With its cache turned off, each tensor is one of the driver's blocks, and is freed as one.
void TakeOffRedzone(const TorchBlock& block, uint64_t bytes) {
  std::optional<shadow::Record> whole =
      shadow::AllocationMap::View(shadow::Allocations()).Block(block.range().begin);
  if (!whole || whole->begin != block.range().begin || whole->bytes < bytes) return;
  whole->padding += std::exchange(whole->bytes, bytes) - bytes;
  whole->undivided = true;
  shadow::Allocations().AddBlock(*whole);
}

bool QuarantineApplies() {
  return may_quarantine && pools_in_use == 0 && !launch::AllContexts().capturing();
}

// PyTorch's memory profiler and history must see every allocation.
std::optional<TorchBlock> SpareFor(void* allocator, size_t bytes) {
  if (bytes > SpareBlocks::kLargest || !QuarantineApplies() || current_stream == nullptr ||
      handle_of == nullptr)
    return std::nullopt;
  if (profiling_memory == nullptr || recording_history == nullptr || profiling_memory() ||
      recording_history(allocator))
    return std::nullopt;
  const CudaStream stream = current_stream(-1);
  return TakeSpare(bytes, handle_of(&stream), stream.device);
}

DataPtr* AllocateTensor(DataPtr* result, void* allocator, size_t bytes) {
  constexpr size_t kAbsurd = size_t{1} << 56;
  if (bytes == 0 || bytes > kAbsurd) return original_allocate(result, allocator, bytes);
  const std::optional<TorchBlock> spare = SpareFor(allocator, bytes);
  TorchBlock block = spare ? *spare : TakeBlock(original_allocate, allocator, bytes);
  launch::Guarded([&] {
    if (!block.cached) return TakeOffRedzone(block, bytes);
    const std::optional<CUstream> stream = CurrentStream(block.pointer.device.index);
    NoteReissue(block.range(), stream);
    AddTensor(block, bytes, stream);
    if (QuarantineApplies()) DivertFree(block.pointer);
  });
  Foresight::EndHook(bytes);
  *result = block.pointer;
  return result;
}

template <Wrapped Which>
Word AllocateRaw(Word allocator, Word bytes, Word stream, Word d, Word e, Word f) {
  TorchBlock block;
  block.bytes = MeasureBlock([&] {
    block.pointer.data =
        reinterpret_cast<void*>(originals[Which](allocator, bytes, stream, d, e, f));
  });
  if (block.bytes == 0) return block.range().begin;
  launch::Guarded([&] {
    const std::optional<CUstream> home =
        Which == kRaw ? CurrentStream(-1) : reinterpret_cast<CUstream>(stream);
    NoteReissue(block.range(), home);
    AddTensor(block, bytes, home);
  });
  return block.range().begin;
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
template <Wrapped Which>
Word ReleaseFirst(Word a, Word b, Word c, Word d, Word e, Word f) {
  launch::Guarded(ReleaseTorchBlocks);
  return originals[Which](a, b, c, d, e, f);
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
  wrap(slots.Find({"::getDeviceStats("}), &ReleaseFirst<kStatistics>, kStatistics);
  return wrap(slots.Find({"::emptyCache("}), &ReleaseFirst<kEmptyCache>, kEmptyCache) &&
         wrap(slots.Find({"NativeCachingAllocator::recordStream("}), &RecordStream,
              kRecordStream) &&
         pools;
}

void FallBack(std::string_view problem) {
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
    return FallBack("this PyTorch's allocator cannot be found");
  if (allocator == nullptr || *allocator == nullptr || hook_tried.exchange(true)) return;
  const Slots slots(VirtualTable(*allocator));
  const std::string_view type = TypeName(*allocator);
  const bool native = absl::StrContains(type, "NativeCachingAllocator");
  // That one passes each tensor's size on to the driver.
  if (absl::StrContains(type, "CudaMallocAsyncAllocator") && slots.AllocateIsInPlace())
    return HookTorchPinnedMemory();
  if (!native) return FallBack("PyTorch uses an unknown allocator");
  if (!slots.AllocateIsInPlace() ||
      TorchSymbol<void*>("libc10.so", CUSHADOW_REPORT_MEMORY) == nullptr)
    return FallBack("this PyTorch's allocator has an unknown layout");

  current_stream = TorchSymbol<GetStream>(kLibrary, "_ZN3c104cuda20getCurrentCUDAStreamEa");
  handle_of = TorchSymbol<GetHandle>(kLibrary, "_ZNK3c104cuda10CUDAStream6streamEv");
  profiling_memory = TorchSymbol<IsProfiling>("libc10.so", "_ZN3c1022memoryProfilingEnabledEv");
  if (void** slot = slots.Find({"::isHistoryEnabled("}))
    recording_history = reinterpret_cast<IsRecording>(*slot);
  const bool wrapped = WrapMethods(slots);
  may_quarantine = wrapped && ProcessOptions().quarantine != 0;
  if (!wrapped)
    report::Notice(
        "this PyTorch's allocator has unknown methods, so freed tensors get no quarantine");
  if (current_stream == nullptr || handle_of == nullptr)
    report::Notice("this PyTorch's streams are unknown, so its tensors get no check for races");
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
  if (device.type == Device::kCuda) launch::Guarded([&] { NoteMemoryUse(data, bytes); });
  if (original != nullptr) original(data, bytes, allocated, reserved, device);
}

}  // namespace cushadow::frameworks
