#include "launch/races/use_log.h"

#include <algorithm>
#include <ranges>

#include "base/shared_pages.h"

namespace cushadow::launch {
namespace {

constexpr size_t kMostUses = 1 << 14;
constexpr size_t kMostReplays = 16;
constexpr size_t kMostVisited = 64;  // Of one allocation's uses, on one stream or in one graph.

}  // namespace

std::shared_ptr<Evidence> ReplayUses::Adopt(Evidence pattern) const {
  pattern.work.queued_at = replayed_at;
  pattern.work.activity.step = step;
  pattern.scope = scope;
  pattern.mark = mark;
  return std::make_shared<Evidence>(std::move(pattern));
}

Use ReplayUses::UseOf(const Use& node) const {
  Use use = node;
  use.tick = mark.tick;
  use.epoch = epoch;
  if (node.evidence) use.evidence = Adopt(*node.evidence);
  if (const auto known = measured.find(node.place); known != measured.end())
    use.evidence = known->second;
  return use;
}

void ReplayUses::EachUse(Address begin, absl::FunctionRef<void(const Use&)> visit) const {
  for (const Use& node : std::ranges::equal_range(*nodes, begin, {}, &Use::begin) |
                             std::views::reverse | std::views::take(kMostVisited))
    visit(UseOf(node));
}

std::span<const Use> UseLog::Log::After(Order::Tick tick) const {
  return {std::ranges::upper_bound(uses, tick, {}, &Use::tick), uses.end()};
}

void UseLog::Log::EachUse(Address begin, Order::Tick after,
                          absl::FunctionRef<void(const Use&)> visit) {
  for (const auto& replay : replays) {
    if (replay->mark.tick > after) replay->EachUse(begin, visit);
  }
  if (const std::span<const Use> few = After(after); few.size() <= kMostVisited) {
    for (const Use& use : few | std::views::reverse) {
      if (use.begin == begin) visit(use);
    }
    return;
  }
  for (; indexed < uses.size(); ++indexed) index[uses[indexed].begin].push_back(indexed);
  const auto found = index.find(begin);
  if (found == index.end()) return;
  for (const uint32_t at : found->second | std::views::reverse | std::views::take(kMostVisited)) {
    if (uses[at].tick > after) visit(uses[at]);
  }
}

UseLog::Log& UseLog::LogOf(const Order::Mark& mark) {
  auto log = std::ranges::find(
      logs_, mark.timeline, [](const Log& each) -> auto& { return each.last.timeline; });
  if (log == logs_.end()) return logs_.emplace_back(Log{mark, std::exchange(spare_, {})});
  log->last.tick = std::max(log->last.tick, mark.tick);
  return *log;
}

void UseLog::Add(const Order::Mark& mark, std::span<Use> uses) {
  if (uses.empty()) return;
  Log& log = LogOf(mark);
  // Two threads that share a stream may come here out of turn.
  if (!log.uses.empty() && log.uses.back().tick > mark.tick) return;
  if (log.uses.size() >= kMostUses) {
    log.uses.erase(log.uses.begin(), log.uses.begin() + kMostUses / 2);
    log.index.clear();
    log.indexed = 0;
  }
  for (Use& use : uses) {
    if (use.flag) log.last_flag = use.tick;
    log.uses.push_back(std::move(use));
  }
  const auto* next = reinterpret_cast<const char*>(log.uses.data() + log.uses.size());
  for (size_t at = 0; at < 4 * sizeof(Use); at += kCacheLineBytes) __builtin_prefetch(next + at, 1);
}

void UseLog::Add(std::shared_ptr<const ReplayUses> replay) {
  Log& log = LogOf(replay->mark);
  if (log.replays.size() == kMostReplays) log.replays.erase(log.replays.begin());
  if (replay->has_flags) log.last_flag = replay->mark.tick;
  log.replays.push_back(std::move(replay));
}

void UseLog::EachOtherLog(const Order::Stream& stream, const Order::Mark& mark,
                          absl::FunctionRef<void(Log&, Order::Tick)> visit) {
  constexpr size_t kMostLogs = 256;
  if (logs_.size() > kMostLogs) logs_.erase(logs_.begin());
  for (Log& log : logs_) {
    if (log.last.timeline == mark.timeline) continue;
    const Order::Tick followed = shadow::Order().Followed(stream, *log.last.timeline);
    if (followed < log.last.tick) visit(log, followed);
  }
}

void UseLog::EachConflict(const Order::Stream& stream, const Order::Mark& mark,
                          std::span<const Use> uses, Visit visit) {
  EachOtherLog(stream, mark, [&](Log& log, Order::Tick followed) {
    for (const Use& later : uses) {
      log.EachUse(later.begin, followed, [&](const Use& earlier) {
        if (earlier.tick < mark.tick && earlier.ConflictsWith(later)) visit(earlier, later);
      });
    }
  });
}

void UseLog::EachConflict(const Order::Stream& stream, const ReplayUses& replay, Visit visit) {
  constexpr size_t kMostCompared = 1 << 10;
  const auto compare = [&](const Use& earlier) {
    replay.EachUse(earlier.begin, [&](const Use& later) {
      if (earlier.tick < later.tick && earlier.ConflictsWith(later)) visit(earlier, later);
    });
  };
  EachOtherLog(stream, replay.mark, [&](Log& log, Order::Tick followed) {
    for (const Use& use :
         log.After(followed) | std::views::reverse | std::views::take(kMostCompared))
      compare(use);
    if (log.replays.empty() || log.replays.back()->mark.tick <= followed) return;
    const ReplayUses& other = *log.replays.back();
    for (const Use& node : *other.nodes | std::views::take(kMostCompared)) {
      if (std::ranges::binary_search(*replay.nodes, node.begin, {}, &Use::begin))
        compare(other.UseOf(node));
    }
  });
}

bool UseLog::HasUnfollowed(const Order::Stream& stream, const Order::Mark& mark) {
  // A library may leave work on a stream of its own, and never wait for it.
  constexpr Order::Tick kRecent = 256;
  bool any = false;
  EachOtherLog(stream, mark, [&](Log& log, Order::Tick /*followed*/) {
    any |= mark.tick < log.last.tick + kRecent;
  });
  return any;
}

std::span<const Use> UseLog::LastUses(const Order::Timeline& timeline, Order::Tick tick) {
  const auto log =
      std::ranges::find(logs_, &timeline, [](const Log& each) { return each.last.timeline.get(); });
  if (log == logs_.end() || log->last.tick != tick || shadow::Order().IsFinished(log->last))
    return {};
  return log->After(tick - 1);
}

const Use* UseLog::Find(const Order::Mark& mark, Address begin) const {
  for (const Log& log : logs_) {
    if (log.last.timeline != mark.timeline) continue;
    for (const Use& use : std::ranges::equal_range(log.uses, mark.tick, {}, &Use::tick)) {
      if (use.begin == begin) return &use;
    }
  }
  return nullptr;
}

bool UseLog::HasFlags() const {
  return std::ranges::any_of(logs_, [](const Log& log) {
    return !shadow::Order().IsFinished({log.last.timeline, log.last_flag});
  });
}

void UseLog::Forget(const Order::Clock& point) {
  std::erase_if(logs_, [&](const Log& log) {
    const auto mark = std::ranges::find(point, log.last.timeline, &Order::Mark::timeline);
    return mark != point.end() && log.last.tick <= mark->tick;
  });
}

void UseLog::DropFinished() {
  std::erase_if(logs_, [&](Log& log) {
    if (!shadow::Order().IsFinished(log.last)) return false;
    log.uses.clear();
    if (log.uses.capacity() > spare_.capacity()) spare_.swap(log.uses);
    return true;
  });
}

}  // namespace cushadow::launch
