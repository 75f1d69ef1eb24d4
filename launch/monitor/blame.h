#pragma once

#include <optional>

#include "launch/monitor/history.h"
#include "report/finding.h"
#include "sass/abi/twin_abi.h"
#include "shadow/heap_blocks.h"

namespace cushadow::launch {

// Makes a finding of a post, with its launch if that is still known.
report::Finding Blame(const abi::Post& post, int device, const std::optional<PastLaunch>& launch,
                      const std::optional<shadow::HeapBlocks::Block>& meant);

// The allocations that a launch's arguments point into. The ones that were freed by then say where.
std::vector<std::pair<report::Argument, report::Allocation>> TensorsOf(const PastLaunch& launch);

// The allocations just before and just after this one, as the map then stood.
std::vector<report::Allocation> AdjacentTo(const report::Allocation& allocation,
                                           shadow::Epoch epoch);

}  // namespace cushadow::launch
