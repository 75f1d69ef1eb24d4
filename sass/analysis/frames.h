// How a kernel and its functions move the stack pointer.
#pragma once

#include <map>
#include <vector>

#include "sass/analysis/flow_graph.h"
#include "sass/analysis/resources.h"
#include "sass/image/frame_variables.h"

namespace cushadow::sass {

// It begins where the function's first instructions leave the stack pointer.
struct Frame {
  Index made_by = 0;       // The last of those.
  uint32_t bytes = 0;      // None if the function has no frame, or uses its caller's.
  uint32_t alignment = 8;  // Of its first byte.
  // By their offsets in it. Only unoptimised code has them.
  std::map<int64_t, FrameVariable> variables;
};

using Frames = std::map<Index, Frame>;  // By each function's first instruction.
Frames FindFrames(const Kernel& kernel, const FlowGraph& graph);

// No thread's frames together take more than this. Nothing if the code shows no such bound.
std::optional<uint32_t> StackBytes(const Kernel& kernel, const FlowGraph& graph,
                                   const Frames& frames);

inline constexpr uint32_t kMostLocalBytes = 512 << 10;  // That a thread can have.

}  // namespace cushadow::sass
