#include "launch/races/stream_races.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "base/interned.h"
#include "base/options.h"
#include "base/schedule.h"
#include "launch/twins/parameters.h"
#include "report/channel.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

uint64_t WidestOf(const Footprint& footprint) {
  shadow::MapView map;
  uint64_t widest = 1;
  for (const Operand& each : footprint) {
    if (const std::optional<shadow::Range> range = map.Find(each.pointer))
      widest = std::max(widest, range->end - each.pointer);
  }
  return widest;
}

// Memory that was freed and handed out again is for the check of its reuse.
std::optional<report::Allocation> AllocationOfBoth(const Use& earlier) {
  shadow::MapView map;
  const shadow::Allocation* owner = map.Owner(earlier.begin);
  if (owner == nullptr || owner->born > earlier.epoch) return std::nullopt;
  return *owner;
}

}  // namespace

Footprint WithPicked(Footprint footprint, std::span<const std::byte> parameters) {
  shadow::MapView().EachPointer(parameters, [&](size_t /*at*/, Address word, shadow::Range range) {
    footprint.Append({word, range.begin, range.end, footprint.picked()});
  });
  return footprint;
}

void StreamRaces::NoteCapture(const Order::Clock& point) {
  const Lock lock(mutex_);
  log_.Forget(point);
}

void StreamRaces::NoteHiddenOrder(const Order::Clock& point) {
  const Lock lock(mutex_);
  hidden_.Add(point);
  hidden_from_collectives_.Add(point);
}

// It takes two collectives that run side by side for another rank to order two streams of this one.
void StreamRaces::NoteCollective(const Order::Stream& stream, const Order::Mark& mark) {
  const Lock lock(mutex_);
  hidden_.Add({mark});
  shadow::Order().DropFinished(collectives_);
  const bool side_by_side = std::ranges::any_of(collectives_, [&](const Order::Mark& other) {
    return other.timeline != mark.timeline &&
           shadow::Order().Followed(stream, *other.timeline) < other.tick;
  });
  shadow::Order().Add(collectives_, {mark});
  if (!side_by_side) return;
  hidden_from_collectives_.Add(collectives_);
  std::erase_if(cases_, [](const Case& each) { return each.collective; });
}

void StreamRaces::PassHiddenOrder(Order::Tick now) {
  if (!used_.load(std::memory_order_relaxed)) used_ = true;
  hidden_.Pass(now);
  hidden_from_collectives_.Pass(now);
}

bool StreamRaces::IsExcused(const Use& earlier, const Use& later) const {
  return (earlier.collective || later.collective ? hidden_from_collectives_ : hidden_)
      .Excuses(earlier.tick);
}

bool StreamRaces::MaySuspect(const Use& earlier, const Use& later) {
  if (earlier.flag || later.flag) {
    // They may be the two ends of a flag, which orders whatever is queued around them.
    hidden_.AddAll();
    hidden_from_collectives_.AddAll();
    cases_.clear();
  }
  return !IsExcused(earlier, later);
}

void StreamRaces::AddCase(Case added) {
  constexpr size_t kMostCases = 4096;
  if (cases_.size() >= kMostCases) return;
  added.earlier->wanted = added.later->wanted = true;
  cases_.push_back(std::move(added));
}

void StreamRaces::Suspect(const Use& earlier, const Use& later, Between between,
                          const Order::Stream& stream) {
  if (!MaySuspect(earlier, later)) return;
  const std::optional<report::Allocation> allocation =
      earlier.evidence && later.evidence ? AllocationOfBoth(earlier) : std::nullopt;
  if (allocation) {
    AddCase({earlier.evidence, later.evidence, *allocation, between,
             shadow::Order().LastWait(stream, *earlier.evidence->mark.timeline),
             earlier.collective || later.collective});
  }
  WishFor(earlier, later);
}

void StreamRaces::SuspectHost(const Order::Mark& mark, const report::Allocation& allocation,
                              Evidence host, Between between) {
  host.mark = mark;
  const Use earlier{.place = absl::HashOf(host.work.queued_at),
                    .tick = mark.tick,
                    .evidence = std::make_shared<Evidence>(std::move(host))};
  const Lock lock(mutex_);
  PassHiddenOrder(shadow::Order().Now() + 1);
  const Use* kernel = log_.Find(mark, allocation.begin);
  if (kernel == nullptr || kernel->flag || IsExcused(earlier, *kernel)) return;
  if (kernel->evidence)
    AddCase(
        {earlier.evidence, kernel->evidence, allocation, between, report::StackId::kNone, false});
  WishFor(earlier, *kernel);
}

void StreamRaces::NoteHostWrite(const Order::Mark& mark, const report::Allocation& pinned,
                                Evidence write) {
  SuspectHost(mark, pinned, std::move(write), Between::kHostAndCopy);
}

void StreamRaces::NoteReissue(const Order::Mark& mark, const report::Allocation& freed,
                              shadow::Range range, report::StackId at) {
  Evidence reissue{.work = {.queued_at = at}};
  reissue.AddSide(range, true);
  SuspectHost(mark, freed, std::move(reissue), Between::kUseAndReuse);
}

void StreamRaces::WishFor(const Use& earlier, const Use& later) {
  constexpr int kMostWishes = 4;
  constexpr int kLaunchesOfWish = 2;
  ClearIfLarge(pairs_);
  Pair& pair = pairs_[{earlier.place, later.place}];
  const bool known = earlier.evidence && later.evidence;
  // First the prefixes are compared, and then the whole. Bytes may follow from data, so a pair that
  // stays suspect is looked at again, ever more rarely.
  const bool first_verdict = known && !std::exchange(pair.judged, true);
  const bool again = ++pair.suspicions >= 256 && IsDueAgain(pair.suspicions);
  if (!first_verdict && !again && (pair.judged || pair.wishes == kMostWishes)) return;
  ++pair.wishes;
  for (const Use* use : {&earlier, &later}) {
    if (use->evidence && !use->evidence->twin) continue;
    wishes_[use->place] = {pair.judged ? Reach::kWhole : Reach::kPrefix, kLaunchesOfWish, true};
    wishes_made_.fetch_add(1, std::memory_order_relaxed);
  }
}

Measurement StreamRaces::Lend(const Measurable& kernel, Evidence evidence, Reach reach) {
  evidence.reach = reach;
  return tables_
      .Lend(kernel.context, std::make_shared<Evidence>(std::move(evidence)),
            reach == Reach::kWhole ? WidestOf(kernel.footprint) : 1)
      .value_or(Measurement());
}

Measurement StreamRaces::Note(const Launch& launch, const Measurable& kernel) {
  absl::InlinedVector<Use, 8> uses;
  AddUses(kernel.footprint, launch.orders_itself, launch.place, uses);
  for (Use& use : uses) {
    use.tick = launch.mark.tick;
    use.epoch = launch.epoch;
  }
  struct Conflict {
    Use earlier;
    const Use* later;
    Between between;
  };
  std::vector<Conflict> conflicts;
  const Lock lock(mutex_);
  PassHiddenOrder(launch.mark.tick);
  log_.EachConflict(launch.stream, launch.mark, uses, [&](const Use& earlier, const Use& later) {
    conflicts.push_back({earlier, &later, Between::kStreams});
  });
  // A kernel that polls may be doing so in the place of its wait.
  if (launch.overlaps && !launch.orders_itself) {
    const Order::Tick before = shadow::Order().TickBefore(launch.stream, launch.mark);
    for (const Use& earlier : log_.LastUses(*launch.mark.timeline, before)) {
      for (const Use& later : uses) {
        if (later.MayOvertake(earlier))
          conflicts.push_back({earlier, &later, Between::kDependents});
      }
    }
  }

  ClearIfLarge(wishes_);
  Wish& wish = wishes_[launch.place];
  Reach reach = wish.launches > 0 ? wish.reach : Reach::kNone;
  // A race may happen only once, so deep mode measures all that runs beside another stream's work.
  const bool always = ProcessOptions().deep() && log_.HasUnfollowed(launch.stream, launch.mark);
  if (reach == Reach::kNone && always) reach = Reach::kPrefix;
  for (const Conflict& each : conflicts) {
    const Use& earlier = each.earlier;
    if (!earlier.evidence || IsExcused(earlier, *each.later)) continue;
    const auto pair = pairs_.find(std::pair(earlier.place, launch.place));
    if (reach == Reach::kNone && (pair == pairs_.end() || !pair->second.judged))
      reach = std::max(earlier.evidence->reach, Reach::kPrefix);
  }
  Measurement measurement;
  if (reach != Reach::kNone) {
    Evidence evidence = kernel.describe();
    evidence.mark = launch.mark;
    evidence.scope = report::CurrentScope();
    measurement = Lend(kernel, std::move(evidence), reach);
    measurement.suspected =
        wish.suspected || !conflicts.empty() || (ProcessOptions().deep() && wish.launches > 0);
    if (measurement.evidence && wish.launches > 0) --wish.launches;
  }
  for (Use& use : uses) use.evidence = measurement.evidence;
  for (const Conflict& each : conflicts)
    Suspect(each.earlier, *each.later, each.between, launch.stream);
  log_.Add(launch.mark, {uses.data(), uses.size()});
  return measurement;
}

void StreamRaces::NoteStamp(const Evidence& evidence, StampSlot stamp) {
  const Lock lock(mutex_);
  tables_.NoteStamp(evidence, stamp);
}

void StreamRaces::Note(const Order::Stream& stream, const Footprint& footprint, Evidence copy,
                       bool collective) {
  const auto evidence = std::make_shared<Evidence>(std::move(copy));
  const Order::Mark& mark = evidence->mark;
  absl::InlinedVector<Use, 2> uses;
  AddUses(footprint, false, absl::HashOf(evidence->work.queued_at), uses);
  for (Use& use : uses) {
    use.tick = mark.tick;
    use.epoch = shadow::Allocations().Now();
    use.evidence = evidence;
    use.collective = collective;
  }
  const Lock lock(mutex_);
  PassHiddenOrder(mark.tick);
  log_.EachConflict(stream, mark, uses,
                    [&](const Use& earlier, const Use& later) ABSL_EXCLUSIVE_LOCKS_REQUIRED(
                        mutex_) { Suspect(earlier, later, Between::kStreams, stream); });
  log_.Add(mark, {uses.data(), uses.size()});
}

std::vector<std::pair<uint64_t, Reach>> StreamRaces::TakeWishes(
    const std::vector<uint64_t>& places) {
  std::vector<std::pair<uint64_t, Reach>> taken;
  const Lock lock(mutex_);
  for (const uint64_t place : places) {
    if (const auto wish = wishes_.extract(place)) taken.emplace_back(place, wish.mapped().reach);
  }
  return taken;
}

Measurement StreamRaces::Measure(ReplayUses& replay, uint64_t place, Reach reach,
                                 const Measurable& kernel) {
  const Lock lock(mutex_);
  Measurement measurement = Lend(kernel, *replay.Adopt(kernel.describe()), reach);
  if (measurement.evidence) replay.measured[place] = measurement.evidence;
  return measurement;
}

void StreamRaces::Note(const Order::Stream& stream, std::shared_ptr<const ReplayUses> replay,
                       std::span<const NodeConflict> conflicts) {
  const Lock lock(mutex_);
  PassHiddenOrder(replay->mark.tick);
  log_.EachConflict(stream, *replay,
                    [&](const Use& earlier, const Use& later) ABSL_EXCLUSIVE_LOCKS_REQUIRED(
                        mutex_) { Suspect(earlier, later, Between::kStreams, stream); });
  for (const NodeConflict& each : conflicts)
    Suspect(replay->UseOf(each.earlier), replay->UseOf(each.later), each.between, stream);
  log_.Add(std::move(replay));
}

report::Finding StreamRaces::Case::FindingOf(const Clash& clash) const {
  report::StreamRace race{.allocation = allocation,
                          .stream = report::StreamHandle{later->work.stream},
                          .between = between};
  if (between == Between::kUseAndReuse) {
    race.reissued_at = earlier->work.queued_at;
  } else {
    race.access = clash.later;
    race.other = {.actor = ActorOf(earlier->work), .access = clash.earlier};
    if (between != Between::kHostAndCopy)
      race.other->stream = report::StreamHandle{earlier->work.stream};
    race.address = clash.address;
    race.ordered_at = ordered_at;
  }
  return {ActorOf(later->work), std::move(race), later->scope};
}

std::vector<report::Finding> StreamRaces::TakeFindings(const Context* idle) {
  std::vector<report::Finding> findings;
  if (!used_.load(std::memory_order_relaxed)) return findings;
  const Lock lock(mutex_);
  tables_.TakeBack(idle);
  log_.DropFinished();
  // A kernel that is still running may be waiting for the other side, through a flag whose writer
  // has yet to be queued.
  const bool may_wait = idle == nullptr && log_.HasFlags();
  std::erase_if(cases_, [&](const Case& each) {
    const Evidence& earlier = *each.earlier;
    const Evidence& later = *each.later;
    if (earlier.awaits_witnesses || later.awaits_witnesses ||
        ((may_wait || (each.collective && idle == nullptr)) &&
         !(shadow::Order().HasEnded(earlier.mark) && shadow::Order().HasEnded(later.mark))))
      return false;
    const std::optional<Clash> clash =
        FindClash(earlier, later, {each.allocation.begin, each.allocation.end()},
                  each.between == Between::kDependents);
    if (clash) findings.push_back(each.FindingOf(*clash));
    return true;
  });
  return findings;
}

}  // namespace cushadow::launch
