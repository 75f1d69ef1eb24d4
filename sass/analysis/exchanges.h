// Unoptimised code exchanges two registers without a third, by three XORs.
#pragma once

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "sass/analysis/flow_graph.h"

namespace cushadow::sass {

// By instruction. The first of each three has the two registers, and the others R0 twice.
using Exchanges = absl::flat_hash_map<Index, std::pair<int, int>>;
Exchanges FindExchanges(const Kernel& kernel, const FlowGraph& graph);

}  // namespace cushadow::sass
