#include "launch/history.h"

#include <algorithm>

namespace cushadow::launch {
namespace {

// Far more than the driver queues on one stream.
constexpr size_t kLaunches = 1 << 15;
constexpr size_t kBytes = 16 << 20;

}  // namespace

uint64_t History::Add(LaunchRecord record, std::span<const std::byte> parameters) {
  const std::lock_guard lock(mutex_);
  entries_.resize(kLaunches);
  bytes_.resize(kBytes);
  if (const size_t left = kBytes - next_byte_ % kBytes; left < parameters.size())
    next_byte_ += left;
  std::ranges::copy(parameters, &bytes_[next_byte_ % kBytes]);
  record.id = count_;
  entries_[count_ % kLaunches] = {std::move(record), next_byte_, parameters.size()};
  next_byte_ += parameters.size();

  // Both rings are far larger than the caches.
  constexpr size_t kLine = 64;
  for (size_t at = 0; at < 8 * kLine; at += kLine)
    __builtin_prefetch(&bytes_[(next_byte_ + at) % kBytes], 1);
  for (const size_t ahead : {1, 2})
    __builtin_prefetch(&entries_[(count_ + ahead) % kLaunches].bytes, 1);
  return count_++;
}

uint64_t History::Keep(LaunchRecord record, std::span<const std::byte> parameters) {
  const std::lock_guard lock(mutex_);
  record.id = next_kept_;
  record.parameters.assign(parameters.begin(), parameters.end());
  kept_.emplace(next_kept_, std::move(record));
  return next_kept_++;
}

void History::Release(uint64_t id) {
  const std::lock_guard lock(mutex_);
  released_.push_back(id);
  if (released_.size() <= kLaunches) return;
  kept_.erase(released_.front());
  released_.pop_front();
}

std::optional<LaunchRecord> History::Find(uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto kept = kept_.find(id); kept != kept_.end()) return kept->second;
  if (id >= count_) return std::nullopt;
  const Entry& entry = entries_[id % kLaunches];
  if (entry.record.id != id || next_byte_ - entry.first_byte > kBytes) return std::nullopt;
  LaunchRecord record = entry.record;
  const std::byte* first = &bytes_[entry.first_byte % kBytes];
  record.parameters.assign(first, first + entry.bytes);
  return record;
}

}  // namespace cushadow::launch
