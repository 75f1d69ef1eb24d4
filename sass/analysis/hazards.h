#pragma once

#include "sass/analysis/block_events.h"
#include "sass/analysis/flow_graph.h"
#include "sass/analysis/kernel.h"

namespace cushadow::sass {

// What a kernel can do that its twin does not check.
struct Hazards {
  bool asserts = false;
  bool traps = false;
  bool others = false;  // The kernel indexes local memory, or calls through pointers.
  // Textures, barriers in memory, the shared side of TMA and wgmma, or indexed constants.
  bool special_memory = false;
  // The kernel can tell other work how far it has come through a word of memory, or wait for such a
  // word.
  bool signals = false;
  bool polls = false;
  // The kernel prints, allocates, writes surfaces or calls unknown code.
  bool acts_outside = false;
  bool launches_kernels = false;  // Those run as they are, and may do anything.
  bool has_barriers = false;
  bool has_masks = false;  // The kernel names the threads of a warp that are to meet.
  Unmodelled unmodelled = Unmodelled::kNo;
};

Hazards HazardsOf(const Kernel& kernel, const FlowGraph& graph);

// Whether the size of its stack is known only as it runs.
bool HasUnboundedStack(const Kernel& kernel, const FlowGraph& graph);

}  // namespace cushadow::sass
