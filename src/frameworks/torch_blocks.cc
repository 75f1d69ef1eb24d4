#include "frameworks/torch_blocks.h"

#include <cxxabi.h>

#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/container/btree_map.h"
#include "base/options.h"
#include "base/per_process.h"
#include "launch/guarded.h"
#include "launch/reuse.h"
#include "shadow/quarantine.h"

namespace cushadow::frameworks {
namespace {

using Held = shadow::Quarantine<DataPtr>;
using shadow::Range;

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kLargestSmall = kMiB;  // Small blocks have segments of their own.
constexpr uint64_t kMaxRedzoneCost = 96 * kMiB;

constinit thread_local uint64_t* chosen_bytes = nullptr;
constinit thread_local bool releasing = false;
constinit std::atomic<uint64_t> redzone_costs{0};

// The latest frees whose memory has not been handed out since. Thread-safe.
class RecentFrees {
 public:
  void Add(Range range) {
    const std::lock_guard lock(mutex_);
    Cut(range);
    ranges_[range.begin] = {range.end, ++count_};
    if (ranges_.size() > 2 * Held::kMaxBlocks)
      absl::erase_if(ranges_, [&](const auto& each) {
        return each.second.number + Held::kMaxBlocks <= count_;
      });
  }

  // Forgets the range. If it held any of them, returns how far they go on after it, up to `enough`.
  std::optional<uint64_t> Take(Range range, uint64_t enough = 0) {
    const std::lock_guard lock(mutex_);
    if (!Cut(range)) return std::nullopt;
    uint64_t end = range.end;
    for (auto next = ranges_.find(end);
         next != ranges_.end() && next->first == end && end - range.end < enough; ++next)
      end = next->second.end;
    return std::min(end - range.end, enough);
  }

 private:
  struct Free {
    uint64_t end;
    uint64_t number;
  };

  bool Cut(Range range) {
    bool any = false;
    for (auto above = ranges_.lower_bound(range.end); above != ranges_.begin();) {
      const auto [begin, free] = *--above;
      if (free.end <= range.begin) break;
      any = true;
      if (begin < range.begin) {
        above->second.end = range.begin;
      } else {
        ranges_.erase(above);
      }
      if (free.end > range.end) ranges_[range.end] = free;
      if (begin <= range.begin) break;
      above = ranges_.lower_bound(begin);
    }
    return any;
  }

  std::mutex mutex_;
  absl::btree_map<uint64_t, Free> ranges_;
  uint64_t count_ = 0;
};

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
  const bool may_give_way = (cost != 0 && affordable) || !PerProcess<Held>().empty();
  std::optional<TorchBlock> block =
      may_give_way ? TryTake(allocate, allocator, padded) : Take(allocate, allocator, padded);
  if (!block) return Take(allocate, allocator, bytes);
  if (cost != 0 && affordable && block->cached) redzone_costs += block->redzone_cost = cost;
  return *block;
}

void AvoidFreedMemory(Allocate allocate, void* allocator, size_t bytes, CUstream stream,
                      TorchBlock& block) {
  constexpr int kMaxMisses = 4;
  auto& recent = PerProcess<RecentFrees>();
  const uint64_t budget = launch::QuarantineBudget();
  const auto hold = [&](const TorchBlock& held) {
    Release(PerProcess<Held>().Hold(held.pointer, held.bytes, budget));
  };
  const size_t size = std::min(block.bytes, bytes + ProcessOptions().redzone);
  const uint64_t most = size <= kLargestSmall ? kLargestSmall : budget / 2;
  for (int misses = 0; misses < kMaxMisses;) {
    const std::optional<uint64_t> following = recent.Take(block.range(), most);
    if (!following || !Held::Fits(block.bytes, budget)) return;
    // The next attempts would land in what follows, piece by piece.
    if (const uint64_t rest =
            *following > size ? std::min(*following, RoomAfter(block.range())) : 0;
        rest > size) {
      const std::optional<TorchBlock> all = TryTake(allocate, allocator, rest);
      if (!all) return;
      misses += all->range().begin != block.range().end ? 1 : 0;
      if (recent.Take(all->range())) {
        launch::CheckReissue(all->range(), stream);
        hold(*all);
      } else {
        Release({{all->pointer}});
      }
    }
    std::optional<TorchBlock> other = TryTake(allocate, allocator, size);
    if (!other) return;
    other->redzone_cost = block.redzone_cost;
    hold(std::exchange(block, *other));
    launch::CheckReissue(block.range(), stream);
  }
}

void NoteTorchFree(const shadow::Record& tensor, bool quarantine) {
  if (tensor.redzone_cost != 0) redzone_costs -= tensor.redzone_cost;
  if (quarantine && ProcessOptions().quarantine != 0)
    PerProcess<RecentFrees>().Add({tensor.begin, tensor.end() + tensor.padding});
}

void ReleaseTorchBlocks() { Release(PerProcess<Held>().TakeAll()); }

}  // namespace cushadow::frameworks
