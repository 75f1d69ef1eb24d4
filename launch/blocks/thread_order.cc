#include "launch/blocks/thread_order.h"

#include <algorithm>
#include <bit>

namespace cushadow::launch {

ThreadOrder::ThreadOrder(const BlockTrace& trace)
    : trace_(trace),
      threads_(trace.threads()),
      warps_(trace.threads() / kWarpThreads + 1, {.blurred = true}),
      warpgroups_(warps_),
      bulk_stores_(warps_.size()) {}

bool ThreadOrder::IsBefore(Moment earlier, uint32_t thread) const {
  if (IsBeforeAll(earlier) || IsUnfinished(earlier)) return !IsUnfinished(earlier);
  const uint32_t other = trace_.ThreadAt(earlier);
  const std::shared_ptr<const Clock>& knows = threads_[thread].knows;
  return other == thread || (knows && ended_at_[earlier] < (*knows)[other]);
}

void ThreadOrder::Arrive(Place& place, uint32_t thread, Moment now) {
  const std::shared_ptr<const Clock>& knows = threads_[thread].knows;
  place.clock.resize(threads_.size());
  if (knows && knows != place.merged && knows != place.copy) {
    std::ranges::transform(place.clock, *knows, place.clock.begin(), std::ranges::max);
    place.merged = knows;
  }
  place.clock[thread] = now + 1;
  place.copy = place.after = nullptr;
}

void ThreadOrder::ArriveAtBarrier(uint32_t thread, Moment now) {
  const BlockTrace::Barrier barrier = trace_.BarrierAt(now);
  Place& place = barriers_[barrier.number];
  Arrive(place, thread, now);
  place.blurred |= !place.arrived.empty() && place.expected != barrier.threads;
  place.expected = barrier.threads;
  place.arrived.push_back(thread);
  if (trace_.EventAt(now).kind != sass::BlockEvent::Kind::kBarrier) return;
  threads_[thread].waits_at = &place;
  threads_[thread].waits_for_all = barrier.threads == 0;
}

// Whether those that have arrived can only be one meeting.
bool ThreadOrder::IsComplete(Place& barrier) {
  uint32_t warps = 0;
  for (const uint32_t thread : barrier.arrived) warps |= 1U << thread / kWarpThreads;
  std::ranges::sort(barrier.arrived);
  return barrier.expected == std::popcount(warps) * kWarpThreads &&
         std::ranges::adjacent_find(barrier.arrived) == barrier.arrived.end();
}

void ThreadOrder::Leave(Thread& thread) {
  Place& place = *std::exchange(thread.waits_at, nullptr);
  if (!place.copy) place.copy = std::make_shared<Clock>(place.clock);
  thread.knows = place.copy;
}

// Only a thread's next event shows that its barrier has let it go.
void ThreadOrder::GoOn(Thread& thread, Moment now) {
  Place& place = *thread.waits_at;
  if (thread.waits_for_all) {
    last_meeting_ = now;
    for (Thread& each : threads_) {
      if (std::exchange(each.waits_for_all, false)) each.waits_at = nullptr;
    }
  } else if (place.blurred || !IsComplete(place)) {
    place.blurred = true;
    Leave(thread);
  } else {
    for (const uint32_t each : place.arrived) {
      if (threads_[each].waits_at == &place) Leave(threads_[each]);
    }
  }
  place.arrived.clear();
}

void ThreadOrder::Meet(Place& place, uint32_t thread, Moment now) {
  Arrive(place, thread, now);
  threads_[thread].waits_at = &place;
}

std::vector<Moment> ThreadOrder::Copies::TakeAllBut(size_t newest_groups) {
  std::vector<Moment> taken;
  for (; groups.size() > newest_groups; groups.pop_front())
    taken.insert(taken.end(), groups.front().begin(), groups.front().end());
  return taken;
}

// Whoever leaves `told` from now on is after the copies, and after their threads' other events too.
void ThreadOrder::End(const std::vector<Moment>& copies, Place* told, Moment now) {
  for (const Moment copy : copies) {
    ended_at_[copy] = std::min(ended_at_[copy], now);
    if (told == nullptr) continue;
    told->clock[trace_.ThreadAt(copy)] = now + 1;
    told->copy = told->after = nullptr;
  }
}

ThreadOrder::Mbarrier& ThreadOrder::MbarrierAt(Moment now, uint32_t address) {
  const std::optional<uint32_t> own = trace_.OwnPart(now, address);
  return own ? mbarriers_[*own] : remote_;
}

// The threads of a warp mostly know the same, and share the result.
void ThreadOrder::SeePhase(Mbarrier& mbarrier, Thread& thread, Moment now) {
  Place& place = mbarrier.place;
  if (place.clock.empty()) return;
  End(std::exchange(mbarrier.copies, {}), &place, now);
  if (!place.after || place.before != thread.knows) {
    Clock both = place.clock;
    if (thread.knows) std::ranges::transform(both, *thread.knows, both.begin(), std::ranges::max);
    place.before = thread.knows;
    place.after = std::make_shared<Clock>(std::move(both));
  }
  thread.knows = place.after;
}

void ThreadOrder::AdvanceCopies(uint32_t thread, Moment now) {
  using enum sass::BlockEvent::Kind;
  const sass::BlockEvent& event = trace_.EventAt(now);
  Copies& own = threads_[thread].copies;
  Copies& stores = bulk_stores_[thread / kWarpThreads];
  if (event.kind == kCopy) own.open.push_back(now);
  if (event.kind == kCommit) own.Commit();
  if (event.kind == kAwaitCopies) End(own.TakeAllBut(event.count), nullptr, now);
  if (event.kind == kBulkStore) stores.open.push_back(now);
  if (event.kind == kBulkCommit) stores.Commit();
  if (event.kind != kAwaitBulk) return;
  Place& warp = warps_[thread / kWarpThreads];
  Meet(warp, thread, now);
  End(stores.TakeAllBut(event.count), &warp, now);
}

void ThreadOrder::AdvanceMbarriers(uint32_t thread, Moment now) {
  using enum sass::BlockEvent::Kind;
  const sass::BlockEvent::Kind kind = trace_.EventAt(now).kind;
  if (kind == kRemoteArrival) Arrive(remote_.place, thread, now);
  if (kind == kPhaseSeen) {
    SeePhase(mbarriers_[trace_.AddressAt(now)], threads_[thread], now);
    SeePhase(remote_, threads_[thread], now);
  }
  if (kind != kMbarrierArrival && kind != kCopiesArrive && kind != kBulkLoad) return;
  Mbarrier& mbarrier =
      MbarrierAt(now, kind == kBulkLoad ? trace_.DataWordAt(now, 0) : trace_.records[now].operand);
  Arrive(mbarrier.place, thread, now);
  if (kind == kBulkLoad) mbarrier.copies.push_back(now);
  if (kind != kCopiesArrive) return;
  Copies& own = threads_[thread].copies;
  const auto add = [&](std::vector<Moment>& copies) {
    constexpr size_t kNewest = 64;  // Older ones have mostly ended, and would be added ever again.
    const auto old = copies.end() - static_cast<ptrdiff_t>(std::min(kNewest, copies.size()));
    copies.erase(
        std::remove_if(copies.begin(), old, [&](Moment each) { return !IsUnfinished(each); }), old);
    mbarrier.copies.insert(mbarrier.copies.end(), copies.begin(), copies.end());
  };
  add(own.open);
  std::ranges::for_each(own.groups, add);
}

void ThreadOrder::Advance(Moment now) {
  using enum sass::BlockEvent::Kind;
  constexpr uint32_t kGroupThreads = 4 * kWarpThreads;
  const uint32_t index = trace_.ThreadAt(now);
  const sass::BlockEvent& event = trace_.EventAt(now);
  Thread& thread = threads_[index];
  if (thread.waits_at != nullptr) GoOn(thread, now);
  ended_at_.push_back(event.kind == kCopy || event.IsBulk() ? kUnfinished : now);
  AdvanceCopies(index, now);
  AdvanceMbarriers(index, now);
  if (event.kind == kBarrier || event.kind == kArrival) ArriveAtBarrier(index, now);
  if (event.kind == kWarpSync || event.matrix_rows != 0)
    Meet(warps_[index / kWarpThreads], index, now);
  if (event.kind == kGroupSync) Meet(warpgroups_[index / kGroupThreads], index, now);
  if (event.kind == kClusterWait && ++thread.cluster_waits > cluster_waits_) {
    ++cluster_waits_;
    last_meeting_ = now;
  }
}

}  // namespace cushadow::launch
