// What each stream's unfinished work does with which allocations.
#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "launch/races/evidence.h"

namespace cushadow::launch {

struct Use {
  Address begin;  // Of the allocation.
  sass::AccessKinds kinds;
  bool flag = false;        // Its kernel may order itself with other work through this allocation.
  bool collective = false;  // It is of a buffer that the program gave to NCCL.
  uint64_t place = 0;       // Equal for work of one kernel or call from one stack.
  shadow::StreamOrder::Tick tick = 0;
  shadow::Epoch epoch = 0;
  std::shared_ptr<Evidence> evidence;  // Null for a launch that is not measured.

  bool ConflictsWith(const Use& other) const {
    const auto changes = [](sass::AccessKinds one, sass::AccessKinds another) {
      return one.writes || (one.atomic && another.reads);
    };
    return changes(kinds, other.kinds) || changes(other.kinds, kinds) ||
           ((flag || other.flag) && kinds.atomic && other.kinds.atomic);
  }
  // For a dependent launch, and a use by its predecessor.
  bool MayOvertake(const Use& earlier) const {
    return earlier.begin == begin && earlier.kinds.late && kinds.early && !earlier.flag &&
           ConflictsWith(earlier);
  }
};

// The uses of a graph's nodes, sorted by allocation, with no tick or epoch. A copy's evidence is a
// pattern for each replay's.
using NodeUses = std::vector<Use>;

struct ReplayUses {
  std::shared_ptr<const NodeUses> nodes;
  shadow::StreamOrder::Mark mark;
  shadow::Epoch epoch = 0;
  report::StackId replayed_at = report::StackId::kNone;
  report::ScopeId scope = report::ScopeId::kNone;
  bool has_flags = false;
  uint32_t step = report::Activity::kNoStep;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Evidence>> measured;  // By place.

  // Makes a pattern this replay's.
  std::shared_ptr<Evidence> Adopt(Evidence pattern) const;
  Use UseOf(const Use& node) const;
  void EachUse(Address begin, absl::FunctionRef<void(const Use&)> visit) const;
};

// Adding is cheap. Uses are sorted only once another stream's work is not ordered after many of
// them. One thread at a time.
class UseLog {
 public:
  using Order = shadow::StreamOrder;
  using Visit = absl::FunctionRef<void(const Use& earlier, const Use& later)>;

  void Add(const Order::Mark& mark, std::span<Use> uses);  // Moves them.
  void Add(std::shared_ptr<const ReplayUses> replay);

  // Visits the conflicts of work at `mark` on `stream` with earlier work that it does not follow.
  void EachConflict(const Order::Stream& stream, const Order::Mark& mark, std::span<const Use> uses,
                    Visit visit);
  void EachConflict(const Order::Stream& stream, const ReplayUses& replay, Visit visit);

  // Whether another stream has recent work that the work at `mark` does not follow.
  bool HasUnfollowed(const Order::Stream& stream, const Order::Mark& mark);

  // Of the work at that tick, if it is the last on its stream that has any.
  std::span<const Use> LastUses(const Order::Timeline& timeline, Order::Tick tick);

  // Of one allocation, by the launch at `mark`.
  const Use* Find(const Order::Mark& mark, Address begin) const;

  void DropFinished();
  void Forget(const Order::Clock& point);
  // Whether a use as a flag may be unfinished.
  bool HasFlags() const;

 private:
  struct Log {
    Order::Mark last;
    std::vector<Use> uses;
    std::vector<std::shared_ptr<const ReplayUses>> replays;
    // Places in `uses`, up to `indexed`.
    absl::flat_hash_map<Address, absl::InlinedVector<uint32_t, 2>> index;
    uint32_t indexed = 0;
    Order::Tick last_flag = 0;

    std::span<const Use> After(Order::Tick tick) const;
    void EachUse(Address begin, Order::Tick after, absl::FunctionRef<void(const Use&)> visit);
  };

  Log& LogOf(const Order::Mark& mark);
  void EachOtherLog(const Order::Stream& stream, const Order::Mark& mark,
                    absl::FunctionRef<void(Log&, Order::Tick followed)> visit);

  std::vector<Log> logs_;
  std::vector<Use> spare_;  // Empty. Its memory saves the next log from growing again.
};

}  // namespace cushadow::launch
