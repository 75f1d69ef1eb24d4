#include "frameworks/torch_blocks.h"

#include <cxxabi.h>

#include "absl/cleanup/cleanup.h"
#include "base/options.h"
#include "base/per_process.h"
#include "frameworks/torch_quarantine.h"
#include "launch/guarded.h"
#include "launch/reuse.h"
#include "shadow/quarantine.h"

namespace cushadow::frameworks {
namespace {

using shadow::kLargestSmall;
using shadow::Range;

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kMaxRedzoneCost = 96 * kMiB;

constinit thread_local uint64_t* chosen_bytes = nullptr;
constinit thread_local bool releasing = false;
constinit std::atomic<uint64_t> redzone_costs{0};

// What a redzone wastes in a pool that holds only tensors of this size: a page for each, or one
// place in each segment.
uint32_t RedzoneCost(uint64_t bytes) {
  if (bytes % (16 << 10) != 0) return 0;
  if (bytes >= 10 * kMiB) return bytes % (2 * kMiB) == 0 ? 2 * kMiB : 0;
  const uint64_t segment = bytes <= kLargestSmall ? 2 * kMiB : 20 * kMiB;
  return segment % bytes == 0 ? bytes / (segment / bytes - 1) : 0;
}

TorchBlock Take(Allocate allocate, void* allocator, size_t bytes) {
  TorchBlock block;
  const uint64_t chosen = MeasureBlock([&] { allocate(&block.pointer, allocator, bytes); });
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

void Release(std::span<const DataPtr> blocks) {
  releasing = true;
  const absl::Cleanup leave = [] { releasing = false; };
  for (const DataPtr& block : blocks) block.deleter(block.context);
}

std::optional<TorchBlock> TryTake(Allocate allocate, void* allocator, size_t bytes) {
  try {
    return Take(allocate, allocator, bytes);
  } catch (const std::exception&) {
    MendExceptionCounts();
  }
  launch::NoteOutOfMemory();
  launch::Guarded(ReleaseTorchBlocks);
  return std::nullopt;
}

uint64_t RoomAfter(Range range) {
  const std::optional<shadow::Record> segment =
      shadow::AllocationMap::View(shadow::Allocations()).Block(range.begin);
  return segment ? segment->end() - range.end : 0;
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

TorchBlock TakeBlock(Allocate allocate, void* allocator, size_t bytes) {
  const uint32_t cost = ProcessOptions().redzone != 0 ? RedzoneCost(bytes) : 0;
  const bool affordable = cost == 0 || redzone_costs + cost <= kMaxRedzoneCost;
  const size_t padded = bytes + (affordable ? ProcessOptions().redzone : 0);
  // An attempt that fails is seen by the program's observers, so only one that may differ is made.
  const bool may_give_way = (cost != 0 && affordable) || !PerProcess<TorchQuarantine>().empty();
  std::optional<TorchBlock> block =
      may_give_way ? TryTake(allocate, allocator, padded) : Take(allocate, allocator, padded);
  if (!block) return Take(allocate, allocator, bytes);
  if (cost != 0 && affordable && block->cached) redzone_costs += block->redzone_cost = cost;
  return *block;
}

void AvoidFreedMemory(Allocate allocate, void* allocator, size_t bytes, CUstream stream,
                      TorchBlock& block) {
  constexpr int kMaxMisses = 4;
  auto& quarantine = PerProcess<TorchQuarantine>();
  const uint64_t budget = launch::QuarantineBudget();
  const auto hold = [&](const TorchBlock& held, uint64_t asked) {
    Release(quarantine.Hold(TorchQuarantine::KindOf(held, asked, stream), held, budget));
  };
  const size_t size = std::min(block.bytes, bytes + ProcessOptions().redzone);
  // Small blocks have segments of their own.
  const uint64_t most = size <= kLargestSmall ? kLargestSmall : budget / 2;
  for (int misses = 0; misses < kMaxMisses;) {
    const std::optional<uint64_t> following = quarantine.TakeFrees(block.range(), most);
    if (!following || !shadow::FitsQuarantine(block.bytes, budget)) return;
    if (quarantine.Exchange(TorchQuarantine::KindOf(block, size, stream), block, budget)) return;
    // The next attempts would land in what follows, piece by piece.
    const uint64_t rest = *following > size ? std::min(*following, RoomAfter(block.range())) : 0;
    if (rest > size) {
      const std::optional<TorchBlock> all = TryTake(allocate, allocator, rest);
      if (!all) return;
      misses += all->range().begin != block.range().end ? 1 : 0;
      if (quarantine.TakeFrees(all->range())) {
        launch::CheckReissue(all->range(), stream);
        hold(*all, rest);
      } else {
        Release({{all->pointer}});
      }
    }
    std::optional<TorchBlock> other = TryTake(allocate, allocator, size);
    if (!other) return;
    other->redzone_cost = block.redzone_cost;
    hold(std::exchange(block, *other), size);
    launch::CheckReissue(block.range(), stream);
  }
}

void NoteTorchFree(const shadow::Record& tensor, bool quarantine) {
  if (tensor.redzone_cost != 0) redzone_costs -= tensor.redzone_cost;
  if (quarantine && ProcessOptions().quarantine != 0)
    PerProcess<TorchQuarantine>().NoteFree({tensor.begin, tensor.end() + tensor.padding});
}

void ReleaseTorchBlocks() { Release(PerProcess<TorchQuarantine>().TakeAll()); }

}  // namespace cushadow::frameworks
