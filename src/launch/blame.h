#pragma once

#include <optional>

#include "launch/history.h"
#include "report/finding.h"
#include "sass/twin_abi.h"

namespace cushadow::launch {

// Makes a finding of a post, with its launch's record if that is still known.
report::Finding Blame(const abi::Post& post, int device, const std::optional<LaunchRecord>& launch);

// The allocations that its arguments point into. Those that were freed by then say where.
std::vector<std::pair<report::Argument, report::Allocation>> TensorsOf(const LaunchRecord& launch);

// Those just before it and just after it, as the map then stood.
std::vector<report::Allocation> AdjacentTo(const report::Allocation& allocation,
                                           shadow::Epoch epoch);

}  // namespace cushadow::launch
