// Follows a trace, and tells which of its earlier events each thread is ordered after. Where the
// trace leaves a doubt, it takes them to be ordered.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "launch/blocks/block_trace.h"

namespace cushadow::launch {

class ThreadOrder {
 public:
  explicit ThreadOrder(const BlockTrace& trace);

  // For each moment in turn, before any question about it.
  void Advance(Moment now);

  bool IsBefore(Moment earlier, uint32_t thread) const;
  bool IsBeforeAll(Moment earlier) const { return ended_at_[earlier] < last_meeting_; }
  // Of a copy that no thread has yet waited for.
  bool IsUnfinished(Moment earlier) const { return ended_at_[earlier] == kUnfinished; }
  // When the whole block last went on from a barrier.
  Moment last_meeting() const { return last_meeting_; }

 private:
  static constexpr Moment kUnfinished = UINT32_MAX;

  // For each thread, the moment up to which its events are known to have happened.
  using Clock = std::vector<Moment>;

  // A named barrier, or a warp. It passes on all that was ever brought to it.
  struct Place {
    Clock clock;
    std::shared_ptr<const Clock> copy;    // Null once it is out of date.
    std::shared_ptr<const Clock> merged;  // The last that was brought.
    // What the last thread to wait here knew before, and after. Null once they are out of date.
    std::shared_ptr<const Clock> before, after;
    std::vector<uint32_t> arrived;
    std::optional<uint32_t> expected;
    bool blurred = false;  // Its meetings cannot be told apart.
  };

  // Its phases are not told apart: a wait follows all earlier arrivals and copies.
  struct Mbarrier {
    Place place;
    std::vector<Moment> copies;  // That end here, and that no wait has followed yet.
  };

  // The copies of a thread, or the bulk stores of a warp.
  struct Copies {
    std::vector<Moment> open;                // Not yet committed.
    std::deque<std::vector<Moment>> groups;  // Oldest first.

    void Commit() { groups.push_back(std::exchange(open, {})); }
    std::vector<Moment> TakeAllBut(size_t newest_groups);
  };

  struct Thread {
    std::shared_ptr<const Clock> knows;
    Place* waits_at = nullptr;
    bool waits_for_all = false;
    Copies copies;
    uint32_t cluster_waits = 0;
  };

  void Arrive(Place& place, uint32_t thread, Moment now);
  void ArriveAtBarrier(uint32_t thread, Moment now);
  void GoOn(Thread& thread, Moment now);
  void Meet(Place& place, uint32_t thread, Moment now);
  void End(const std::vector<Moment>& copies, Place* told, Moment now);
  Mbarrier& MbarrierAt(Moment now, uint32_t address);
  void SeePhase(Mbarrier& mbarrier, Thread& thread, Moment now);
  void AdvanceCopies(uint32_t thread, Moment now);
  void AdvanceMbarriers(uint32_t thread, Moment now);
  static void Leave(Thread& thread);
  static bool IsComplete(Place& barrier);

  const BlockTrace& trace_;
  std::vector<Moment> ended_at_;  // For each moment so far. Only a copy ends later than it begins.
  std::vector<Thread> threads_;
  std::array<Place, 16> barriers_;
  std::vector<Place> warps_;
  std::vector<Place> warpgroups_;
  std::vector<Copies> bulk_stores_;  // By warp.
  std::map<uint32_t, Mbarrier> mbarriers_;
  // All those of other blocks, which may pass an order on to any of this block's.
  Mbarrier remote_;
  uint32_t cluster_waits_ = 0;
  Moment last_meeting_ = 0;
};

}  // namespace cushadow::launch
