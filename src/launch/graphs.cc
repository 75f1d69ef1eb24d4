#include "launch/graphs.h"

#include <vector>

#include "base/per_process.h"
#include "launch/driver.h"
#include "launch/kernels.h"
#include "launch/monitor.h"

namespace cushadow::launch {
namespace {

constexpr std::string_view kReason = "it ran in a CUDA graph";
constexpr std::string_view kUnknownKernels = "(a graph's kernels)";

std::string KernelName(CUgraphNode node) {
  CUDA_KERNEL_NODE_PARAMS launch{};
  if (CUSHADOW_DRIVER(cuGraphKernelNodeGetParams)(node, &launch) != CUDA_SUCCESS)
    return std::string(kUnknownKernels);
  return AllKernels()
      .Get(launch.func != nullptr ? static_cast<void*>(launch.func) : launch.kern)
      ->name();
}

}  // namespace

void Graphs::Count(CUgraph graph, KernelCounts& counts) {
  size_t size = 0;
  CUSHADOW_DRIVER(cuGraphGetNodes)(graph, nullptr, &size);
  std::vector<CUgraphNode> nodes(size);
  if (size != 0) CUSHADOW_DRIVER(cuGraphGetNodes)(graph, nodes.data(), &size);
  for (CUgraphNode node : nodes) {
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
    CUSHADOW_DRIVER(cuGraphNodeGetType)(node, &type);
    CUgraph child = nullptr;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
      ++counts[KernelName(node)];
    } else if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
               CUSHADOW_DRIVER(cuGraphChildGraphNodeGetGraph)(node, &child) == CUDA_SUCCESS) {
      Count(child, counts);
    } else if (type == CU_GRAPH_NODE_TYPE_GRAPH || type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
      ++counts[kUnknownKernels];
    }
  }
}

void Graphs::Instantiated(CUgraphExec executable, CUgraph graph) {
  KernelCounts counts;
  Count(graph, counts);
  const std::lock_guard lock(mutex_);
  kernels_[executable] = std::move(counts);
}

void Graphs::Launched(CUgraphExec executable) {
  Coverage& coverage = TheMonitor().coverage();
  const std::lock_guard lock(mutex_);
  const auto known = kernels_.find(executable);
  if (known == kernels_.end()) return coverage.CountUnchecked(kUnknownKernels, kReason);
  for (const auto& [kernel, count] : known->second) coverage.CountUnchecked(kernel, kReason, count);
}

void Graphs::Destroyed(CUgraphExec executable) {
  const std::lock_guard lock(mutex_);
  kernels_.erase(executable);
}

Graphs& AllGraphs() { return PerProcess<Graphs>(); }

}  // namespace cushadow::launch
