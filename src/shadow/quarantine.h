#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>

#include "absl/container/inlined_vector.h"

namespace cushadow::shadow {

// Freed blocks that are kept from their allocator for a while, each as the `Held` that releases it.
// Small blocks have a share of their own, so that a large one does not push them all out.
// Thread-safe. The caller releases what it gets back, since that may allocate or free in turn.
template <class Held>
class Quarantine {
 public:
  using Released = absl::InlinedVector<Held, 4>;

  static constexpr size_t kMaxBlocks = 1024;  // Of each size.

  static bool Fits(uint64_t bytes, uint64_t budget) { return bytes <= Share(bytes, budget); }

  Released Hold(Held held, uint64_t bytes, uint64_t budget) {
    if (!Fits(bytes, budget)) return {held};
    const std::lock_guard lock(mutex_);
    Queue& queue = queues_[bytes > kSmall];
    queue.entries.push_back({held, bytes});
    queue.bytes += bytes;
    used_.store(true, std::memory_order_relaxed);
    Released released;
    while (queue.bytes > Share(bytes, budget) || queue.entries.size() > kMaxBlocks) {
      released.push_back(queue.entries.front().held);
      queue.bytes -= queue.entries.front().bytes;
      queue.entries.pop_front();
    }
    return released;
  }

  template <class Test>
  Released TakeIf(Test test) {
    const std::lock_guard lock(mutex_);
    Released released;
    for (Queue& queue : queues_) {
      std::erase_if(queue.entries, [&](const Entry& entry) {
        if (!test(entry.held)) return false;
        released.push_back(entry.held);
        queue.bytes -= entry.bytes;
        return true;
      });
    }
    return released;
  }

  bool empty() const { return !used_.load(std::memory_order_relaxed); }

  Released TakeAll() {
    used_ = false;
    return TakeIf([](const Held& /*held*/) { return true; });
  }

 private:
  static constexpr uint64_t kSmall = 1 << 20;

  struct Entry {
    Held held;
    uint64_t bytes;
  };
  struct Queue {
    std::deque<Entry> entries;
    uint64_t bytes = 0;
  };

  static uint64_t Share(uint64_t bytes, uint64_t budget) {
    const uint64_t small = std::min(budget / 4, 16 * kSmall);
    return bytes > kSmall ? budget - small : small;
  }

  std::mutex mutex_;
  std::array<Queue, 2> queues_;
  std::atomic<bool> used_{false};
};

}  // namespace cushadow::shadow
