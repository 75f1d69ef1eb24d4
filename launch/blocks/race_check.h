// Finds two uses of a byte of shared memory, one of which changes it, that nothing orders.
#pragma once

#include <optional>

#include "launch/blocks/block_trace.h"

namespace cushadow::launch {

struct Conflict {
  Moment later;
  Moment earlier;
  uint32_t address;
  bool unfinished_copy = false;  // The earlier one is a copy that no thread had waited for.
};

struct RaceVerdict {
  std::optional<Conflict> race;  // The first.
  bool by_flags = false;  // Threads may have ordered a conflict through words of shared memory.
};

// `limit` is the end of the block's shared memory. With `lockstep`, the threads of a warp are
// always ordered among themselves.
RaceVerdict FindSharedRace(const BlockTrace& trace, uint32_t limit, bool lockstep);

}  // namespace cushadow::launch
