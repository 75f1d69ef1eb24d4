// Races on live memory between streams, between a graph's branches and across a dependent launch.
// Two unordered uses of one allocation are a suspicion. That becomes a finding only once the
// evidence of both shows the same byte.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/locks.h"
#include "base/options.h"
#include "launch/races/footprint.h"
#include "launch/races/hidden_order.h"
#include "launch/races/use_log.h"
#include "launch/races/witness_tables.h"

namespace cushadow::launch {

// Whether the kernel can tell other work how far it has come, or wait for other work, through
// memory.
inline bool OrdersItself(const sass::Hazards& hazards) { return hazards.signals || hazards.polls; }

// Without their ticks, epochs and evidence.
void AddUses(const Footprint& footprint, bool orders_itself, uint64_t place, auto& uses) {
  for (const Operand& each : footprint)
    uses.push_back({each.begin, each.kinds, orders_itself && each.kinds.strong, false, place});
}

// Adds all that the parameters point into, with the kinds of the accesses that pick among them. The
// kernel may use none of it, which is enough for a suspicion.
Footprint WithPicked(Footprint footprint, std::span<const std::byte> parameters);

// Two uses by one graph's nodes that nothing orders.
struct NodeConflict {
  Use earlier, later;
  report::StreamRace::Between between;
};

// A kernel that may be measured.
struct Measurable {
  const std::shared_ptr<Context>& context;
  const Footprint& footprint;
  absl::FunctionRef<Evidence()> describe;  // With its work and twin.
};

// Thread-safe.
class StreamRaces {
 public:
  using Order = shadow::StreamOrder;

  // Until then, only dependent launches can race. Deep mode expects a second stream from the start.
  void NoteSecondStream() { several_streams_.store(true, std::memory_order_relaxed); }
  bool HasSeveralStreams() const {
    return several_streams_.load(std::memory_order_relaxed) || shadow::Order().HasSeveralStreams();
  }
  // Work from `point` on may follow other work in a way that is not known.
  void NoteHiddenOrder(const Order::Clock& point);
  // In place of that, for a kernel of NCCL's at `mark`.
  void NoteCollective(const Order::Stream& stream, const Order::Mark& mark);

  // Before a stream begins to capture at `point`. What it did to prepare the graph is taken to end
  // before the graph is ready; PyTorch seeds its generators so, and never waits for that.
  void NoteCapture(const Order::Clock& point);

  struct Launch {
    const Order::Stream& stream;
    Order::Mark mark;
    uint64_t place;
    shadow::Epoch epoch;
    bool orders_itself;
    bool overlaps;
  };
  Measurement Note(const Launch& launch, const Measurable& kernel);
  void NoteStamp(const Evidence& evidence, StampSlot stamp);

  // For a copy, or for the buffers of collectives.
  void Note(const Order::Stream& stream, const Footprint& footprint, Evidence copy,
            bool collective = false);

  // The host has changed pinned memory that the launch at `mark` may read.
  void NoteHostWrite(const Order::Mark& mark, const report::Allocation& pinned, Evidence write);
  // Memory that the launch at `mark` may use was handed out again.
  void NoteReissue(const Order::Mark& mark, const report::Allocation& freed, shadow::Range range,
                   report::StackId at);

  // A replay is noted in three steps. The first takes the places that earlier suspicions want
  // measured, and then the caller has each of those measured.
  std::vector<std::pair<uint64_t, Reach>> TakeWishes(const std::vector<uint64_t>& places);
  Measurement Measure(ReplayUses& replay, uint64_t place, Reach reach, const Measurable& kernel);
  void Note(const Order::Stream& stream, std::shared_ptr<const ReplayUses> replay,
            std::span<const NodeConflict> conflicts);
  // Changes whenever a wish is made.
  uint64_t wishes_made() const { return wishes_made_.load(std::memory_order_relaxed); }

  // Of the suspicions whose evidence has come. Nothing is running in `idle`.
  std::vector<report::Finding> TakeFindings(const Context* idle);

 private:
  using Between = report::StreamRace::Between;
  struct Wish {
    Reach reach = Reach::kPrefix;
    int launches = 1;
    bool suspected = false;
  };
  // Of two places.
  struct Pair {
    uint64_t suspicions = 0;
    int wishes = 0;
    bool judged = false;
  };
  struct Case {
    std::shared_ptr<Evidence> earlier, later;
    report::Allocation allocation;
    Between between;
    report::StackId ordered_at;
    bool collective;

    report::Finding FindingOf(const Clash& clash) const;
  };

  Measurement Lend(const Measurable& kernel, Evidence evidence, Reach reach)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MaySuspect(const Use& earlier, const Use& later) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Suspect(const Use& earlier, const Use& later, Between between, const Order::Stream& stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SuspectHost(const Order::Mark& mark, const report::Allocation& allocation, Evidence host,
                   Between between);
  void AddCase(Case added) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WishFor(const Use& earlier, const Use& later) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsExcused(const Use& earlier, const Use& later) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PassHiddenOrder(Order::Tick now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<bool> several_streams_{ProcessOptions().deep()};
  std::atomic<bool> used_{false};
  std::atomic<uint64_t> wishes_made_{0};
  Mutex<rank::kTable> mutex_;
  UseLog log_ ABSL_GUARDED_BY(mutex_);
  WitnessTables tables_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, Wish> wishes_ ABSL_GUARDED_BY(mutex_);  // By place.
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, Pair> pairs_ ABSL_GUARDED_BY(mutex_);
  std::vector<Case> cases_ ABSL_GUARDED_BY(mutex_);
  HiddenOrder hidden_ ABSL_GUARDED_BY(mutex_);
  // Without NCCL's kernels, as long as each follows the one before.
  HiddenOrder hidden_from_collectives_ ABSL_GUARDED_BY(mutex_);
  Order::Clock collectives_ ABSL_GUARDED_BY(mutex_);
};

inline StreamRaces& TheStreamRaces() { return PerProcess<StreamRaces>(); }

}  // namespace cushadow::launch
