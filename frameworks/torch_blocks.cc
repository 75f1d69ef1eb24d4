#include "frameworks/torch_blocks.h"

#include <cxxabi.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "base/guarded.h"
#include "base/options.h"
#include "base/per_process.h"
#include "frameworks/graph_operands.h"
#include "frameworks/spare_blocks.h"
#include "frameworks/tensors.h"
#include "frameworks/torch_figures.h"
#include "launch/driver/streams.h"
#include "launch/host_checks/quarantine_budget.h"
#include "shadow/quarantine.h"

namespace cushadow::frameworks {
namespace {

using Deleter = void (*)(void* context);

// A block's context is its address.
struct QuarantinedBlock {
  void* data;
  SpareBlocks::Kind kind;
};
using Quarantined = shadow::Quarantine<QuarantinedBlock>;

constinit thread_local uint64_t* chosen_bytes = nullptr;
constinit thread_local bool releasing = false;
constinit std::atomic<bool> capped{false};
constinit std::atomic<Deleter> original_deleter{nullptr};
constinit std::atomic<bool> holding{false};
constinit std::atomic<bool> spares_wanted{false};

bool IsConfigured(std::string_view setting) {
  return std::ranges::any_of(
      std::array{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}, [&](const char* name) {
        return getenv(name) != nullptr && absl::StrContains(getenv(name), setting);
      });
}

// What a redzone wastes in a pool that holds only tensors of this size: its own bytes, a place in
// each segment, or a page for each tensor.
uint32_t RedzoneCost(uint64_t bytes) {
  const uint64_t plain = TorchRounded(bytes);
  const uint64_t padded = TorchRounded(bytes + ProcessOptions().redzone);
  if (plain >= 10 * kMiB) return TorchSegmentBytes(padded) - TorchSegmentBytes(plain);
  const auto share = [](uint64_t size) {
    return TorchSegmentBytes(size) / (TorchSegmentBytes(size) / size);
  };
  const uint64_t waste = share(padded) - std::min(share(padded), share(plain));
  return waste <= 2 * (padded - plain) ? std::min<uint64_t>(waste, launch::kCheapRedzone) : waste;
}

// Nothing if the tensor is to have none.
std::optional<uint32_t> AffordableCost(uint64_t bytes) {
  static const bool rounds_further = IsConfigured("roundup_power2");
  static const bool capped_at_start = IsConfigured("per_process_memory_fraction");
  const uint32_t cost = RedzoneCost(bytes);
  const bool too_costly =
      (capped_at_start || capped.load(std::memory_order_relaxed)) && cost > launch::kCheapRedzone;
  return !rounds_further && !too_costly && launch::AffordsRedzone(cost) ? std::optional(cost)
                                                                        : std::nullopt;
}

TorchBlock Take(Allocate allocate, void* allocator, size_t bytes) {
  TorchBlock block;
  const uint64_t chosen = MeasureBlock([&] { block.pointer = allocate(allocator, bytes); });
  block.cached = chosen != 0;
  block.bytes = std::max(chosen, bytes);
  return block;
}

// Our copy of the C++ library caught what the program's threw, and each counts those in flight.
void MendExceptionCounts() {
  struct Globals {
    void* caught;
    unsigned in_flight;
  };
  static const auto theirs = TorchSymbol<Globals* (*)()>("libc10.so", "__cxa_get_globals");
  if (theirs != nullptr && theirs()->in_flight != 0) --theirs()->in_flight;
  ++reinterpret_cast<Globals*>(__cxxabiv1::__cxa_get_globals())->in_flight;
}

void Release(std::span<void* const> blocks) {
  const absl::Cleanup leave = [outer = std::exchange(releasing, true)] { releasing = outer; };
  for (void* block : blocks) original_deleter.load(std::memory_order_relaxed)(block);
}

std::optional<TorchBlock> TryTake(Allocate allocate, void* allocator, size_t bytes) {
  try {
    return Take(allocate, allocator, bytes);
  } catch (const std::exception&) {
    MendExceptionCounts();
  }
  launch::NoteOutOfMemory();
  Guarded(ReleaseTorchBlocks);
  return std::nullopt;
}

std::optional<FreedTensor> RetireTensor(void* data) {
  std::optional<FreedTensor> freed = FreeTensor(data);
  if (freed) {
    const shadow::Tensor& tensor = freed->tensor;
    TheTorchFigures().Remove(
        {tensor.begin, tensor.bytes, tensor.bytes + tensor.padding, tensor.device});
  }
  return freed;
}

void FreeLate(void* data) {
  bool quarantined = false;
  Guarded([&] {
    const std::optional<FreedTensor> freed = RetireTensor(data);
    if (!freed || !freed->may_quarantine) return;
    const shadow::Tensor& tensor = freed->tensor;
    const uint64_t bytes = tensor.bytes + tensor.padding;
    const uint64_t budget = launch::QuarantineBudget();
    if (!shadow::FitsQuarantine(bytes, budget)) return;
    holding.store(true, std::memory_order_relaxed);
    if (tensor.used_by_graph) {
      const std::vector<void*> surplus =
          PerProcess<GraphOperands>().Put({data,
                                           {tensor.bytes, tensor.pool_stream, tensor.device},
                                           bytes,
                                           tensor.redzone_cost,
                                           report::PlaceOf(tensor.allocated_at),
                                           tensor.born},
                                          budget);
      quarantined = true;
      return Release(surplus);
    }
    const Quarantined::Released served = PerProcess<Quarantined>().Add(
        {data, {bytes, tensor.pool_stream, tensor.device}}, bytes, budget);
    quarantined = true;
    for (const QuarantinedBlock& each : served) {
      if (spares_wanted.load(std::memory_order_relaxed) &&
          std::get<0>(each.kind) <= SpareBlocks::kLargest) {
        Release(PerProcess<SpareBlocks>().Put(each.kind, each.data));
      } else {
        Release({&each.data, 1});
      }
    }
  });
  if (!quarantined) Release({&data, 1});
}

}  // namespace

uint64_t MeasureBlock(absl::FunctionRef<void()> call) {
  uint64_t bytes = 0;
  const absl::Cleanup leave = [outer = std::exchange(chosen_bytes, &bytes)] {
    chosen_bytes = outer;
  };
  call();
  return bytes;
}

bool TakeOwnReport(int64_t bytes) {
  if (bytes < 0) return releasing;
  if (chosen_bytes != nullptr) *chosen_bytes = bytes;
  return chosen_bytes != nullptr;
}

void NoteTorchMemoryCap() { capped = true; }

bool TorchHasDefaultRules() {
  static const bool plain =
      !IsConfigured("roundup_power2") && !IsConfigured("split") && !IsConfigured("large_segment");
  return plain;
}

TorchBlock TakeBlock(Allocate allocate, void* allocator, size_t bytes) {
  const std::optional<uint32_t> cost = AffordableCost(bytes);
  const uint32_t redzone = cost ? ProcessOptions().redzone : 0;
  // An attempt that fails is seen by the program's observers, so only one that may differ is made.
  const bool may_give_way =
      cost.value_or(0) > launch::kCheapRedzone || holding.load(std::memory_order_relaxed);
  std::optional<TorchBlock> block = may_give_way ? TryTake(allocate, allocator, bytes + redzone)
                                                 : Take(allocate, allocator, bytes + redzone);
  if (!block) return Take(allocate, allocator, bytes);
  block->redzone = redzone;
  block->redzone_cost = cost.value_or(0);
  return *block;
}

std::optional<TorchBlock> TakeSpare(size_t bytes, CUstream stream, Device device) {
  const std::optional<uint32_t> cost = AffordableCost(bytes);
  const uint32_t redzone = cost ? ProcessOptions().redzone : 0;
  const uint64_t size = TorchRounded(bytes + redzone);
  spares_wanted.store(true, std::memory_order_relaxed);
  void* const data =
      PerProcess<SpareBlocks>().Take({size, launch::StreamKeyOf(stream), device.index});
  if (data == nullptr) return std::nullopt;
  return TorchBlock{{data, original_deleter, data, device}, size, true, redzone, cost.value_or(0)};
}

bool MayHaveGraphOperand(size_t bytes) { return PerProcess<GraphOperands>().MayHave(bytes); }

std::optional<TorchBlock> TakeGraphOperand(size_t bytes, CUstream stream, Device device) {
  const std::optional<GraphOperands::Block> kept = PerProcess<GraphOperands>().Take(
      {bytes, launch::StreamKeyOf(stream), device.index},
      report::PlaceOf(report::CaptureStack(report::NativeDepth::kNone)));
  if (!kept) return std::nullopt;
  return TorchBlock{{kept->data, original_deleter, kept->data, device},
                    kept->block_bytes,
                    true,
                    kept->block_bytes > TorchRounded(bytes) ? ProcessOptions().redzone : 0,
                    kept->redzone_cost};
}

void DivertFree(DataPtr& pointer) {
  if (original_deleter.load(std::memory_order_relaxed) == nullptr)
    original_deleter = pointer.deleter;
  if (pointer.deleter == original_deleter.load(std::memory_order_relaxed) &&
      pointer.context == pointer.data)
    pointer.deleter = &FreeLate;
}

void UndivertFree(DataPtr& pointer) {
  if (pointer.deleter == &FreeLate) pointer.deleter = original_deleter;
}

void NoteTorchFree(void* data) { RetireTensor(data); }

void ReleaseTorchBlocks() {
  holding = false;
  for (const QuarantinedBlock& each : PerProcess<Quarantined>().TakeAll()) Release({&each.data, 1});
  Release(PerProcess<SpareBlocks>().TakeAll());
  Release(PerProcess<GraphOperands>().TakeAll());
}

}  // namespace cushadow::frameworks
