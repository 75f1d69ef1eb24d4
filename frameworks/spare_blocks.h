#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/locks.h"
#include "shadow/allocation_map.h"

namespace cushadow::frameworks {

// Small blocks that have served their time in quarantine. Handing one out again directly saves
// the allocator a free and an allocation of memory that has long left the cache. Thread-safe.
class SpareBlocks {
 public:
  using Kind = std::tuple<uint64_t, shadow::StreamKey, int>;  // Size, stream and device.

  static constexpr uint64_t kLargest = 128 << 10;

  // Returns the blocks to give back: all, once there are too many, as some may never be asked for.
  std::vector<void*> Put(const Kind& kind, void* block) {
    constexpr uint64_t kMaxBytes = 8 << 20;
    constexpr size_t kMaxBlocks = 4096;
    {
      const Lock lock(mutex_);
      kinds_[kind].push_back(block);
      bytes_ += std::get<0>(kind);
      if (++count_ <= kMaxBlocks && bytes_ <= kMaxBytes && kinds_.size() <= kMaxBlocks) return {};
    }
    return TakeAll();
  }

  // Null if there is none.
  void* Take(const Kind& kind) {
    const Lock lock(mutex_);
    const auto known = kinds_.find(kind);
    if (known == kinds_.end() || known->second.empty()) return nullptr;
    void* const block = known->second.back();
    known->second.pop_back();
    bytes_ -= std::get<0>(kind);
    --count_;
    return block;
  }

  std::vector<void*> TakeAll() {
    decltype(kinds_) taken;
    {
      const Lock lock(mutex_);
      taken.swap(kinds_);
      bytes_ = count_ = 0;
    }
    std::vector<void*> all;
    for (const auto& [kind, blocks] : taken) all.insert(all.end(), blocks.begin(), blocks.end());
    return all;
  }

 private:
  SpinLock mutex_;
  absl::flat_hash_map<Kind, std::vector<void*>> kinds_ ABSL_GUARDED_BY(mutex_);
  uint64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace cushadow::frameworks
