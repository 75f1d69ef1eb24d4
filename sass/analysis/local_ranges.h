// The bytes of local memory that each access must stay in.
#pragma once

#include "sass/analysis/flow_graph.h"
#include "sass/analysis/resources.h"

namespace cushadow::sass {

// Makes a site of each indexed local access, and notes for each generic one where it must stay if
// it turns out to be local. Each gets the least range that is certain: its variable, its function's
// frame, or the thread's stack.
void AddLocalRanges(Kernel& kernel, const FlowGraph& graph, const Resources& resources);

}  // namespace cushadow::sass
