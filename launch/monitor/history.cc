#include "launch/monitor/history.h"

#include <algorithm>

#include "report/channel.h"
#include "report/model.h"

namespace cushadow::launch {

uint64_t History::Add(LaunchFacts&& facts, std::span<const std::byte> parameters) {
  facts.scope = report::CurrentScope();
  facts.activity.step = report::finished_steps.load(std::memory_order_relaxed);
  const Lock lock(mutex_);
  if (const size_t left = kBytes - next_byte_ % kBytes; left < parameters.size())
    next_byte_ += left;
  std::copy_n(parameters.data(), parameters.size(), &bytes_.span()[next_byte_ % kBytes]);
  const uint64_t id = entries_.end();
  entries_.Emplace(std::move(facts), next_byte_, parameters.size());
  AllStamps().ClearAheadOf(id);
  next_byte_ += parameters.size();
  // The next entry lets go of its twin, whose count of references lies just before it.
  if (entries_.begin() != 0)
    __builtin_prefetch(reinterpret_cast<const char*>(entries_[id + 1].facts.twin.get()) - 8, 1);
  for (size_t at = 0; at < 16 * kCacheLineBytes; at += kCacheLineBytes)
    __builtin_prefetch(&bytes_.span()[(next_byte_ + at) % kBytes], 1);
  return id;
}

void History::Cancel(uint64_t id) {
  const Lock lock(mutex_);
  if (id >= entries_.begin()) entries_[id].facts.mark.tick = 0;  // As good as finished.
}

uint64_t History::NextId() {
  const Lock lock(mutex_);
  return entries_.end();
}

std::vector<std::byte> History::LatestArguments() {
  const Lock lock(mutex_);
  if (entries_.end() == 0) return {};
  const Entry& entry = entries_[entries_.end() - 1];
  if (!entry.facts.twin) return {};
  const std::byte* first = &bytes_.span()[entry.first_byte % kBytes];
  return {first, first + std::min<size_t>(entry.bytes, entry.facts.twin->layout().original_bytes)};
}

uint64_t History::Keep(PastLaunch launch, std::span<const std::byte> parameters) {
  const Lock lock(mutex_);
  launch.parameters.assign(parameters.begin(), parameters.end());
  kept_.emplace(next_kept_, std::move(launch));
  return next_kept_++;
}

void History::Release(uint64_t id) {
  const Lock lock(mutex_);
  released_.push_back(id);
  if (released_.size() <= kLaunches) return;
  kept_.erase(released_.front());
  released_.pop_front();
}

std::optional<PastLaunch> History::Find(const abi::Post& post) {
  std::optional<PastLaunch> launch = Find(post.launch);
  if (!launch || post.replay == post.launch) return launch;
  PastLaunch replay = Find(post.replay).value_or(PastLaunch{{.epoch = kPresentEpoch}});
  if (replay.epoch == kPresentEpoch) {
    replay.epoch = shadow::Allocations().Now();
    replay.scope = report::CurrentScope();
  }
  launch->captured_at = std::exchange(launch->launched_at, replay.launched_at);
  launch->epoch = replay.epoch;
  launch->scope = replay.scope;
  launch->activity.step = replay.activity.step;
  launch->mark = replay.mark;
  return launch;
}

std::optional<PastLaunch> History::Find(uint64_t id) {
  const Lock lock(mutex_);
  if (const auto kept = kept_.find(id); kept != kept_.end()) return kept->second;
  if (id < entries_.begin() || id >= entries_.end()) return std::nullopt;
  const Entry& entry = entries_[id];
  if (next_byte_ - entry.first_byte > kBytes) return std::nullopt;
  PastLaunch launch{entry.facts, entry.facts.stamped ? Stamps::OfLaunch(id) : StampSlot::kNone};
  const std::byte* first = &bytes_.span()[entry.first_byte % kBytes];
  launch.parameters.assign(first, first + entry.bytes);
  return launch;
}

}  // namespace cushadow::launch
