// The driver shows a conditional node's bodies only as the node is added. Thread-safe.
#pragma once

#include <cuda.h>

#include <optional>
#include <span>
#include <vector>

namespace cushadow::launch {

void NoteBodies(CUgraph graph, CUgraphNode node, std::span<const CUgraph> bodies);
std::optional<std::vector<CUgraph>> BodiesOf(CUgraphNode node);
// As the driver destroys the graph, with all bodies in it.
void ForgetBodiesIn(CUgraph graph);

}  // namespace cushadow::launch
