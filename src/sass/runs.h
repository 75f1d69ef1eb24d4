#pragma once

#include <span>
#include <vector>

#include "sass/check_plan.h"

namespace cushadow::sass {

struct ClassChecks {
  size_t tiers = 0;  // None if it has no fast check.
  bool narrow = false;
};

// Groups the plan's sites into runs, and finds each run its registers. The terms come without
// tiers.
std::vector<Run> FormRuns(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                          const CheckPlan& plan, std::span<const ClassChecks> classes);

}  // namespace cushadow::sass
