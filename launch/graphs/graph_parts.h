// What the nodes of a program's graph run, and how twins stand in for their kernels.
#pragma once

#include <cuda.h>

#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "launch/graphs/graph_copy.h"
#include "launch/graphs/graph_kernel.h"

namespace cushadow::launch {

struct GraphPart {
  // Adds a node's work, and that of its children.
  void Read(CUgraphNode node, const GraphSetting& setting);
  void ReadChild(CUgraph child, const GraphSetting& setting);

  std::vector<std::unique_ptr<GraphKernel>> kernels;
  absl::flat_hash_map<CUgraphNode, GraphCopy> transfers;
  // The nodes of those two, each after all that it depends on. It is of no use unless `ordered`.
  std::vector<CUgraphNode> order;
  bool ordered = true;
  std::vector<CUevent> awaited, recorded;
  int hidden = 0;  // Nodes whose kernels the driver does not show.
  bool copies = false;
  bool may_wait = false;  // For the host or for a word, or tell either how far it has come.
  bool plain = true;      // We would hear of any change to it, and it can be instantiated twice.
  bool enabled = true;
  bool conditional = false;  // Some of its work may not run, so only what does run is judged.
};
using GraphParts = absl::flat_hash_map<CUgraphNode, GraphPart>;

template <class Visit>
void EachKernel(const GraphParts& parts, Visit visit) {
  for (const auto& [node, part] : parts) {
    for (const auto& kernel : part.kernels) visit(*kernel);
  }
}

CUresult SetInGraph(const GraphKernel& kernel, const CUDA_KERNEL_NODE_PARAMS& launch);

// A twin has its own copy of the constants, which a copy inside the graph would not reach. Returns
// whether the kernel gives up its twin for that.
bool ShunConstants(GraphKernel& kernel, const GraphParts& parts);

// Lets each kernel follow the one that was added before it.
void LinkKernels(std::span<const CUgraphNode> nodes, GraphParts& parts);

void PutTwinsIn(GraphParts& parts);
// Returns whether there were any twins.
bool PutOriginalsIn(GraphParts& parts);

// Returns whether all are good.
bool CheckTransfers(GraphParts& parts);

}  // namespace cushadow::launch
