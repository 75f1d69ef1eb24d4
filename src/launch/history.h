#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/ring.h"
#include "base/spin_lock.h"
#include "launch/twin.h"
#include "report/stack.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

struct LaunchRecord {
  uint64_t id = 0;
  std::shared_ptr<const Twin> twin;
  report::StackId launched_at = report::StackId::kNone;
  report::StackId forward_at = report::StackId::kNone;
  report::StackId switched_at = report::StackId::kNone;
  int device = 0;
  bool lacks_guard = false;
  shadow::Epoch epoch = 0;
  report::SharedMemory shared;
  std::vector<report::Allocation> departed;  // What a graph's kernel points at, but is gone.
  std::vector<std::byte> parameters;         // The original's, and each class's ranges.
};

// The latest launches of twins, kept until a post may ask about them. Thread-safe.
class History {
 public:
  // Takes the record's parameters from `parameters`, and returns its id.
  uint64_t Add(LaunchRecord record, std::span<const std::byte> parameters);

  // For a graph's kernel, which stays known until long after Release.
  uint64_t Keep(LaunchRecord record, std::span<const std::byte> parameters);
  void Release(uint64_t id);

  std::optional<LaunchRecord> Find(uint64_t id);

 private:
  struct Entry {
    LaunchRecord record;
    uint64_t first_byte = 0;  // Counted from the first launch.
    size_t bytes = 0;
  };

  // Far more than the driver queues on one stream.
  static constexpr size_t kLaunches = 1 << 15;
  static constexpr size_t kBytes = 16 << 20;

  SpinLock mutex_;
  Ring<Entry, kLaunches> entries_;
  SharedPages<std::byte> bytes_{kBytes};  // Also a ring.
  uint64_t next_byte_ = 0;
  absl::flat_hash_map<uint64_t, LaunchRecord> kept_;
  std::deque<uint64_t> released_;
  uint64_t next_kept_ = uint64_t{1} << 63;
};

}  // namespace cushadow::launch
