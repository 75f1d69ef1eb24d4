#include "shadow/stream_order.h"

#include <algorithm>

#include "base/per_process.h"

namespace cushadow::shadow {
namespace {

template <class List, class Test>
void EraseIf(List& list, Test test) {
  list.erase(std::remove_if(list.begin(), list.end(), test), list.end());
}

}  // namespace

struct StreamOrder::Stream {
  Context& context;
  const Kind kind;
  Mark last;
  Clock after;  // What its next work follows on other streams.
  Tick before_last = 0;
  // The latest few.
  absl::InlinedVector<std::pair<std::shared_ptr<Timeline>, report::StackId>, 2> waits;
};

void StreamOrder::Join(Clock& clock, const Mark& mark) {
  if (mark.finished()) return;
  const auto known = std::ranges::find(clock, mark.timeline, &Mark::timeline);
  if (known != clock.end()) {
    known->tick = std::max(known->tick, mark.tick);
    return;
  }
  EraseIf(clock, [](const Mark& each) { return each.finished(); });
  clock.push_back(mark);
}

void StreamOrder::Join(Clock& clock, const Clock& other) {
  for (const Mark& mark : other) Join(clock, mark);
}

void StreamOrder::JoinStream(Clock& clock, const Stream& stream) {
  Join(clock, stream.last);
  Join(clock, stream.after);
}

// What new work on the stream follows without being told to.
void StreamOrder::JoinImplied(Clock& clock, const Stream& stream) {
  const Context& context = stream.context;
  if (stream.kind == Kind::kBlocking && context.legacy) JoinStream(clock, *context.legacy);
  if (stream.kind != Kind::kLegacy) return;
  for (const auto& other : context.blocking) JoinStream(clock, *other);
  Join(clock, context.blocking_orphans);
}

void StreamOrder::Advance(Stream& stream) {
  JoinImplied(stream.after, stream);
  stream.before_last = stream.last.tick;
  now_.store(stream.last.tick = Now() + 1, std::memory_order_relaxed);
}

std::shared_ptr<StreamOrder::Stream> StreamOrder::AddStream(const void* context, uint64_t handle,
                                                            Kind kind) {
  const Lock lock(mutex_);
  std::unique_ptr<Context>& owner = contexts_[context];
  if (!owner) owner = std::make_unique<Context>();
  if (kind == Kind::kLegacy && owner->legacy) return owner->legacy;
  auto stream = std::make_shared<Stream>(
      Stream{*owner, kind, {std::make_shared<Timeline>(Timeline{context, handle}), 0}});
  ++streams_added_;
  if (kind == Kind::kLegacy) owner->legacy = stream;
  (kind == Kind::kBlocking ? owner->blocking : owner->others).insert(stream);
  return stream;
}

void StreamOrder::RemoveStream(const std::shared_ptr<Stream>& stream) {
  constexpr size_t kMaxOrphans = 64;
  const Lock lock(mutex_);
  Context& context = stream->context;
  const bool blocking = stream->kind == Kind::kBlocking;
  (blocking ? context.blocking : context.others).erase(stream);
  Clock& orphans = blocking ? context.blocking_orphans : context.orphans;
  JoinStream(orphans, *stream);
  if (orphans.size() > kMaxOrphans) orphans.front().timeline->finished = orphans.front().tick;
}

StreamOrder::Mark StreamOrder::Queue(Stream& stream, std::span<const Address> allocations,
                                     const Work& work, std::span<const Address> picked) {
  const Lock lock(mutex_);
  Advance(stream);
  for (const bool is_picked : {false, true}) {
    for (const Address begin : is_picked ? picked : allocations) {
      Uses& uses = live_[begin];
      EraseIf(uses, [&](const Use& use) {
        return (use.mark.timeline == stream.last.timeline && (use.picked || !is_picked)) ||
               use.mark.finished();
      });
      uses.push_back({stream.last, work, is_picked});
    }
  }
  if (!allocations.empty() || !picked.empty()) Sweep();
  return stream.last;
}

StreamOrder::Clock StreamOrder::PointAfter(Stream& stream) {
  const Lock lock(mutex_);
  JoinImplied(stream.after, stream);
  Clock point;
  JoinStream(point, stream);
  return point;
}

StreamOrder::Clock StreamOrder::PointAfterAll(const void* context) {
  const Lock lock(mutex_);
  Clock point;
  for (const auto& [handle, each] : contexts_) {
    if (context != nullptr && handle != context) continue;
    for (const auto* streams : {&each->blocking, &each->others}) {
      for (const auto& stream : *streams) JoinStream(point, *stream);
    }
    Join(point, each->orphans);
    Join(point, each->blocking_orphans);
  }
  return point;
}

void StreamOrder::Wait(Stream& stream, const Clock& point, report::StackId at) {
  constexpr size_t kMaxWaits = 8;
  const Lock lock(mutex_);
  Advance(stream);
  Join(stream.after, point);
  if (at == report::StackId::kNone) return;
  for (const Mark& mark : point) {
    EraseIf(stream.waits, [&](const auto& wait) { return wait.first == mark.timeline; });
    if (stream.waits.size() == kMaxWaits) stream.waits.erase(stream.waits.begin());
    stream.waits.emplace_back(mark.timeline, at);
  }
}

StreamOrder::Tick StreamOrder::Followed(const Stream& stream, const Timeline& other) {
  const Lock lock(mutex_);
  Tick followed = std::max(other.finished, other.signalled);
  for (const Mark& mark : stream.after) {
    if (mark.timeline.get() == &other) followed = std::max(followed, mark.tick);
  }
  return followed;
}

StreamOrder::Tick StreamOrder::TickBefore(const Stream& stream, const Mark& mark) {
  const Lock lock(mutex_);
  return stream.last.tick == mark.tick ? stream.before_last : 0;
}

report::StackId StreamOrder::LastWait(const Stream& stream, const Timeline& other) {
  const Lock lock(mutex_);
  for (const auto& [timeline, at] : stream.waits) {
    if (timeline.get() == &other) return at;
  }
  return report::StackId::kNone;
}

bool StreamOrder::WasSignalled(const Mark& mark) {
  const Lock lock(mutex_);
  return mark.tick <= mark.timeline->signalled;
}

void StreamOrder::Add(Clock& clock, const Clock& point) {
  constexpr size_t kMaxMarks = 1024;
  const Lock lock(mutex_);
  for (const Mark& mark : point) {
    const auto known = std::ranges::find(clock, mark.timeline, &Mark::timeline);
    if (known != clock.end()) {
      known->tick = std::max(known->tick, mark.tick);
    } else {
      EraseIf(clock, [](const Mark& each) { return each.tick <= each.timeline->ended; });
      // Only streams that were destroyed long ago, and never waited for, come to so many.
      if (clock.size() == kMaxMarks) clock.erase(clock.begin());
      clock.push_back(mark);
    }
  }
}

void StreamOrder::DropFinished(Clock& clock) {
  const Lock lock(mutex_);
  EraseIf(clock, [](const Mark& mark) { return mark.finished(); });
}

void StreamOrder::DropEnded(Clock& clock) {
  const Lock lock(mutex_);
  EraseIf(clock, [](const Mark& mark) { return mark.tick <= mark.timeline->ended; });
}

void StreamOrder::Finished(const Clock& point, Tick asked) {
  const Lock lock(mutex_);
  for (const Mark& mark : point) {
    Timeline& timeline = *mark.timeline;
    timeline.ended = std::max(timeline.ended, std::min(mark.tick, asked));
    timeline.finished = std::max(timeline.finished, timeline.ended);
  }
}

void StreamOrder::Finished(Stream& stream, Tick asked) {
  Clock own;
  Clock implied;
  {
    const Lock lock(mutex_);
    JoinStream(own, stream);
    JoinImplied(stream.kind == Kind::kLegacy ? own : implied, stream);
  }
  Finished(own, asked);
  for (Mark& mark : implied) mark.tick = std::min(mark.tick, asked);
  CountAsFinished(implied);
}

void StreamOrder::CountAsFinished(const Clock& point) {
  const Lock lock(mutex_);
  for (const Mark& mark : point)
    mark.timeline->finished = std::max(mark.timeline->finished, mark.tick);
}

bool StreamOrder::HasEnded(const Mark& mark) {
  const Lock lock(mutex_);
  return mark.timeline && mark.tick <= mark.timeline->ended;
}

bool StreamOrder::IsFinished(const Mark& mark) {
  const Lock lock(mutex_);
  return mark.finished();
}

void StreamOrder::MarkSignalled(const Clock& point) {
  for (const Mark& mark : point)
    mark.timeline->signalled = std::max(mark.timeline->signalled, mark.tick);
}

void StreamOrder::Signal(const Clock& point) {
  const Lock lock(mutex_);
  MarkSignalled(point);
}

void StreamOrder::NoteFlags(Stream& stream, std::span<const Address> allocations, bool signals,
                            bool polls) {
  constexpr size_t kMaxFlags = 4096;
  const Lock lock(mutex_);
  const auto elsewhere = [&](const Mark& mark) {
    return mark.timeline && mark.timeline != stream.last.timeline && !mark.finished();
  };
  if (flags_.size() >= kMaxFlags) flags_.clear();
  for (const Address begin : allocations) {
    Flag& flag = flags_[begin];
    if (polls && elsewhere(flag.signaller)) MarkSignalled(flag.signal);
    if (signals) {
      JoinStream(flag.signal, stream);
      flag.signaller = stream.last;
      if (elsewhere(flag.poller)) MarkSignalled(flag.signal);
    }
    if (polls) flag.poller = stream.last;
  }
}

void StreamOrder::DropOrdered(Uses& uses, const Stream* stream) {
  Clock before;
  if (stream != nullptr) {
    JoinStream(before, *stream);
    JoinImplied(before, *stream);
  }
  EraseIf(uses, [&](const Use& use) {
    const auto known = std::ranges::find(before, use.mark.timeline, &Mark::timeline);
    return use.mark.finished() || use.mark.tick <= use.mark.timeline->signalled ||
           (known != before.end() && use.mark.tick <= known->tick);
  });
}

// Not all memory is freed where we see it, or ever handed out again.
void StreamOrder::Sweep() {
  if (live_.size() + freed_.size() < sweep_at_) return;
  const auto done = [](const Uses& uses) {
    return std::ranges::all_of(uses, [](const Use& use) { return use.mark.finished(); });
  };
  absl::erase_if(live_, [&](const auto& each) { return done(each.second); });
  absl::erase_if(freed_, [&](const auto& each) { return done(each.second.uses); });
  has_freed_uses_ = !freed_.empty();
  sweep_at_ = 2 * (live_.size() + freed_.size()) + 256;
}

bool StreamOrder::Free(const report::Allocation& freed, Stream* stream) {
  const Lock lock(mutex_);
  auto entry = live_.extract(freed.begin);
  if (!entry) return false;
  DropOrdered(entry.mapped(), stream);
  if (entry.mapped().empty()) return false;
  freed_[freed.begin] = {freed, freed.end(), std::move(entry.mapped())};
  has_freed_uses_ = true;
  return true;
}

std::optional<StreamOrder::Race> StreamOrder::Reissue(Range range, Stream* stream) {
  const Lock lock(mutex_);
  auto next = freed_.upper_bound(range.begin);
  if (next != freed_.begin() && std::prev(next)->second.end > range.begin) --next;
  std::optional<Race> race;
  absl::InlinedVector<std::pair<Address, Freed>, 2> rests;
  for (; next != freed_.end() && next->first < range.end; next = freed_.erase(next)) {
    auto& [allocation, end, uses] = next->second;
    DropOrdered(uses, nullptr);
    if (uses.empty()) continue;
    if (next->first < range.begin) rests.push_back({next->first, {allocation, range.begin, uses}});
    if (range.end < end) rests.push_back({range.end, {allocation, end, uses}});
    DropOrdered(uses, stream);
    for (const Use& use : uses) {
      if (!race || (race->if_picked && !use.picked))
        race = {use.work, allocation, use.picked ? std::optional(use.mark) : std::nullopt};
    }
  }
  freed_.insert(rests.begin(), rests.end());
  has_freed_uses_ = !freed_.empty();
  return race;
}

StreamOrder& Order() { return PerProcess<StreamOrder>(); }

}  // namespace cushadow::shadow
