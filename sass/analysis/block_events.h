// The instructions by which the threads of a block share memory, and order their uses of it.
#pragma once

#include <array>
#include <vector>

#include "sass/analysis/flow_graph.h"

namespace cushadow::sass {

struct BlockEvent {
  enum class Kind : uint8_t {
    kLoad,
    kStore,
    kAtomic,
    kBulkLoad,
    kBulkStore,
    kCopy,  // Asynchronous, from global memory.
    kCommit,
    kAwaitCopies,
    kBarrier,
    kArrival,  // At a barrier, without waiting there.
    kWarpSync,
    kFence,
    kMbarrierArrival,
    kCopiesArrive,   // The thread's copies so far end at an mbarrier.
    kRemoteArrival,  // At an mbarrier that may be another block's.
    kPhaseSeen,
    kBulkCommit,
    kAwaitBulk,
    kGroupSync,  // Of the four warps of a warpgroup.
    kClusterWait,
  };
  // What a barrier's register holds.
  enum class Operand : uint8_t { kNothing, kBarrier, kThreads, kBoth };

  Kind kind = Kind::kLoad;
  uint8_t bytes = 0;
  uint8_t unused_words = 0;  // A bit for each word of a load that nothing reads.
  uint8_t matrix_rows = 0;   // As in MemoryAccess.
  bool generic = false;      // Its address may be in another block of the cluster.
  bool may_poll = false;     // A load in a loop that may be waiting for another thread's store.
  Operand operand = Operand::kNothing;
  uint8_t barrier = 0;
  uint16_t count = 0;  // A barrier's threads, or 0 for all. For a wait, the groups that may go on.
  bool has_size = false;  // The record has a bulk copy's size, in the place of `bytes`.

  bool IsAccess() const { return kind <= Kind::kCopy; }
  bool IsBulk() const { return kind == Kind::kBulkLoad || kind == Kind::kBulkStore; }
  // One thread records it for its warp.
  bool IsOfWarp() const { return IsBulk() || kind == Kind::kBulkCommit; }
  // It is recorded once its instruction has run.
  bool ComesAfter() const { return kind == Kind::kPhaseSeen || kind == Kind::kClusterWait; }
  bool HasData() const { return kind == Kind::kStore && matrix_rows == 0; }
};

struct EventSite {
  Index index;
  BlockEvent event;
  Pred guard = kPT;
  MemoryAccess access;  // For a barrier, only its base counts.
  Reg data = kRZ;
  bool uniform_guard = false;
  std::array<UReg, 2> uniform_data{kURZ, kURZ};  // A bulk copy's mbarrier and size.
};

// Why a kernel's events do not show how its threads are ordered.
enum class Unmodelled : uint8_t { kNo, kAsyncOrCluster, kUnusualBarrier };

Unmodelled UnmodelledIn(const Kernel& kernel);
bool IsBarrier(const Instruction& instruction);

// Whether nothing may be put before each instruction: a warp is in the midst of a collective
// operation or of working out a return address, or the stack pointer is parked.
std::vector<bool> Unbreakable(const Kernel& kernel);

// In the order of the code. Needs a kernel with sites, whose instructions are still the original's.
std::vector<EventSite> FindBlockEvents(const Kernel& kernel, const FlowGraph& graph);

}  // namespace cushadow::sass
