// The events of mbarriers, bulk copies, warpgroups and clusters.
#pragma once

#include <optional>

#include "sass/analysis/block_events.h"

namespace cushadow::sass {

// Whether the instruction is one of theirs, or of Blackwell's tensor cores.
bool IsAsyncOrCluster(const Instruction& instruction);

// Whether AsyncEventOf tells all that such an instruction orders.
bool IsUnderstood(const Instruction& instruction);

std::optional<EventSite> AsyncEventOf(Index index, const Instruction& instruction);

}  // namespace cushadow::sass
