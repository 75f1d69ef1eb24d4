// The life of pooled memory: which streams use it, and when it may be handed out again.
#pragma once

#include <cuda.h>

#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "launch/races/footprint.h"
#include "sass/analysis/hazards.h"
#include "shadow/allocation_map.h"
#include "shadow/stream_order.h"

namespace cushadow::launch {

// What a footprint means on one stream.
struct OperandUses {
  // Where the allocations begin that their pool does not order after this use.
  absl::InlinedVector<Address, 4> cross_stream;
  absl::InlinedVector<Address, 4> picked;     // The same, of those that it only may use.
  std::optional<report::Allocation> divided;  // A block that seems to be an unknown pool.
  bool reads_host = false;                    // Pinned memory, that is.
  bool writes_host = false;
};

// `parameters` are the original ones of a kernel, and empty for a copy.
OperandUses UsesOf(const Footprint& footprint, CUstream stream, int device,
                   std::span<const std::byte> parameters);

// Tells the StreamOrder of a launch, a copy or a node of a graph. `describe` gives a shadow::Work,
// and is called only if a report could need it.
template <class Describe>
shadow::StreamOrder::Mark QueueWork(shadow::StreamOrder::Stream& stream, const OperandUses& uses,
                                    Describe describe) {
  if (uses.cross_stream.empty() && uses.picked.empty()) return shadow::Order().Queue(stream);
  return shadow::Order().Queue(stream, uses.cross_stream, describe(), uses.picked);
}

// After a kernel was queued on `stream`, which may order itself with other work through its
// operands.
void NoteFlags(const sass::Hazards& hazards, const Footprint& footprint,
               shadow::StreamOrder::Stream& stream);

// After a free in the order of `stream`, or by the host without one. Returns whether other work
// may still be using the memory: then it must not go into quarantine before it is reissued.
bool NoteFreed(const shadow::Allocation& freed, std::optional<CUstream> stream);

// Reports a race if memory that is handed out for `stream`, or to the host, may still be in use.
void CheckReissue(shadow::Range range, std::optional<CUstream> stream);

// For memory that is handed out in an order that we do not know.
void ForgetUses(shadow::Range range);

}  // namespace cushadow::launch
