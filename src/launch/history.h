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
#include "launch/twin.h"
#include "report/stack.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

struct LaunchRecord {
  uint64_t id = 0;
  std::shared_ptr<const Twin> twin;
  report::StackId launched_at = report::StackId::kNone;
  report::StackId forward_at = report::StackId::kNone;
  shadow::Epoch epoch = 0;
  report::SharedMemory shared;
  std::vector<report::Allocation> departed;  // What a graph's kernel points at, but is gone.
  std::vector<std::byte> parameters;  // Up to the slots: the original's, and each class's ranges.
};

// The latest launches of twins, kept until a post may ask about them. Thread-safe.
class History {
 public:
  // Far more than the driver queues on one stream.
  static constexpr size_t kLaunches = 1 << 15;

  // Takes the record's parameters from `parameters`, and returns its id.
  uint64_t Add(LaunchRecord record, std::span<const std::byte> parameters) {
    const std::lock_guard lock(mutex_);
    if (records_.size() < kLaunches) records_.emplace_back();
    LaunchRecord& slot = records_[count_ % kLaunches];
    record.id = count_++;
    record.parameters = std::move(slot.parameters);  // Reused, to spare an allocation.
    record.parameters.assign(parameters.begin(), parameters.end());
    slot = std::move(record);
    return slot.id;
  }

  // For a graph's kernel, which stays known until long after Release.
  uint64_t Keep(LaunchRecord record, std::span<const std::byte> parameters) {
    const std::lock_guard lock(mutex_);
    record.id = next_kept_++;
    record.parameters.assign(parameters.begin(), parameters.end());
    const uint64_t id = record.id;
    kept_.emplace(id, std::move(record));
    return id;
  }

  void Release(uint64_t id) {
    const std::lock_guard lock(mutex_);
    released_.push_back(id);
    if (released_.size() <= kLaunches) return;
    kept_.erase(released_.front());
    released_.pop_front();
  }

  std::optional<LaunchRecord> Find(uint64_t id) {
    const std::lock_guard lock(mutex_);
    if (const auto kept = kept_.find(id); kept != kept_.end()) return kept->second;
    if (id >= count_ || records_[id % kLaunches].id != id) return std::nullopt;
    return records_[id % kLaunches];
  }

 private:
  std::mutex mutex_;
  std::vector<LaunchRecord> records_;
  uint64_t count_ = 0;
  absl::flat_hash_map<uint64_t, LaunchRecord> kept_;
  std::deque<uint64_t> released_;
  uint64_t next_kept_ = uint64_t{1} << 63;
};

}  // namespace cushadow::launch
