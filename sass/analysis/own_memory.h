// Where a kernel's own shared and local memory lie, as far as its code shows.
#pragma once

#include <span>

#include "sass/analysis/flow_graph.h"
#include "sass/analysis/resources.h"

namespace cushadow::sass {

inline constexpr uint32_t kReservedShared = 1024;  // The driver's, in each block.

// The first shared address that those sites may use. It is 0 unless the driver's memory comes
// first, and the compiler has put the kernel's after it and makes no use of the driver's.
uint32_t OwnSharedBegin(const Kernel& kernel, std::span<const Site> sites);

// No thread's frames together take more than this. It is 0 if the code shows no such bound.
uint32_t StackBytes(const Kernel& kernel, const FlowGraph& graph, const Resources& resources);

// Makes a site of each indexed access to local memory, if the stack has a bound.
void AddLocalSites(Kernel& kernel, const FlowGraph& graph, const Resources& resources);

}  // namespace cushadow::sass
