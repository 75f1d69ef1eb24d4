// The life of pooled memory: which streams use it, and when it may be handed out again.
#pragma once

#include <cuda.h>

#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

// A pointer that a kernel or a copy goes by, and where its legal range begins.
struct Operand {
  uint64_t pointer;
  uint64_t begin;
};
using Operands = absl::InlinedVector<Operand, 8>;

struct Survey {
  absl::InlinedVector<uint64_t, 4> abroad;  // Those that their pool does not order after this use.
  std::optional<report::Allocation> divided;  // A block that seems to be an unknown pool.
};

Survey SurveyOperands(std::span<const Operand> operands, CUstream stream, int device);

// After a free in the order of `stream`, or by the host without one. Returns whether other work
// may still be using the memory: then it must not go into quarantine before it is reissued.
bool NoteFreed(const shadow::Record& freed, std::optional<CUstream> stream);

// Reports a race if memory that is handed out for `stream`, or to the host, may still be in use.
void CheckReissue(shadow::Range range, std::optional<CUstream> stream);

// For memory that is handed out in an order that we do not know.
void ForgetUses(shadow::Range range);

}  // namespace cushadow::launch
