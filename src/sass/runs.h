#pragma once

#include <span>
#include <vector>

#include "sass/check_plan.h"

namespace cushadow::sass {

// Groups the plan's sites into runs, and finds each run its registers. The terms come without
// tiers; `tier_counts` says how many each class will have.
std::vector<Run> FormRuns(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                          const CheckPlan& plan, std::span<const size_t> tier_counts);

}  // namespace cushadow::sass
