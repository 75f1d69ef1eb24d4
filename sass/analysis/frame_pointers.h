// Which accesses go through a pointer that their function formed from its own stack pointer.
#pragma once

#include <span>

#include "absl/container/flat_hash_map.h"
#include "sass/analysis/frames.h"

namespace cushadow::sass {

struct FramePointer {
  const Frame* frame = nullptr;
  std::optional<int64_t> variable;  // The offset of the one that it was formed from.
  bool generic = false;             // It is the lower word of a generic address.

  bool operator==(const FramePointer&) const = default;
};

// For those of the sites whose address is certainly such a pointer plus numbers, and at which the
// stack pointer is at the start of that frame.
absl::flat_hash_map<Index, FramePointer> TraceFramePointers(const Kernel& kernel,
                                                            const FlowGraph& graph,
                                                            const Frames& frames,
                                                            std::span<const Site> sites);

}  // namespace cushadow::sass
