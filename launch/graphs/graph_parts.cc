#include "launch/graphs/graph_parts.h"

#include <algorithm>
#include <array>

#include "launch/driver/devices.h"
#include "launch/driver/driver.h"
#include "launch/graphs/conditional_bodies.h"
#include "launch/graphs/graph_shape.h"
#include "launch/values/values.h"

namespace cushadow::launch {
namespace {

void ReadWithoutKernels(CUgraphNode node, CUgraphNodeType type, const GraphSetting& setting,
                        GraphPart& part) {
  const int device = DeviceOf(setting.context.get());
  CUDA_MEMCPY3D copy{};
  CUDA_MEMSET_NODE_PARAMS set{};
  CUevent event = nullptr;
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
      CUSHADOW_DRIVER(cuGraphMemcpyNodeGetParams)(node, &copy) == CUDA_SUCCESS) {
    part.transfers.try_emplace(node, TransferOf(copy), device, setting.source)
        .first->second.SetContent(copy);
  } else if (type == CU_GRAPH_NODE_TYPE_MEMSET &&
             CUSHADOW_DRIVER(cuGraphMemsetNodeGetParams)(node, &set) == CUDA_SUCCESS) {
    part.transfers.try_emplace(node, TransferOf(set), device, setting.source)
        .first->second.SetContent(set);
  } else if (type == CU_GRAPH_NODE_TYPE_WAIT_EVENT &&
             CUSHADOW_DRIVER(cuGraphEventWaitNodeGetEvent)(node, &event) == CUDA_SUCCESS) {
    part.awaited.push_back(event);
  } else if (type == CU_GRAPH_NODE_TYPE_EVENT_RECORD &&
             CUSHADOW_DRIVER(cuGraphEventRecordNodeGetEvent)(node, &event) == CUDA_SUCCESS) {
    part.recorded.push_back(event);
  }
}

}  // namespace

void GraphPart::Read(CUgraphNode node, const GraphSetting& setting) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  CUSHADOW_DRIVER(cuGraphNodeGetType)(node, &type);
  CUDA_KERNEL_NODE_PARAMS launch{};
  CUgraph child = nullptr;
  if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
      CUSHADOW_DRIVER_OR_FIRST(cuGraphKernelNodeGetParams, node, &launch) == CUDA_SUCCESS) {
    kernels.push_back(std::make_unique<GraphKernel>(node, launch, setting));
    plain &= kernels.back()->status().ok() || !kernels.back()->IsUpdatedByDevice();
  } else if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
             CUSHADOW_DRIVER(cuGraphChildGraphNodeGetGraph)(node, &child) == CUDA_SUCCESS) {
    ReadChild(child, setting);
  } else if (const auto bodies =
                 type == CU_GRAPH_NODE_TYPE_CONDITIONAL ? BodiesOf(node) : std::nullopt) {
    conditional = true;
    for (CUgraph body : *bodies) {
      GraphSetting inside = setting;
      inside.source = body;
      for (CUgraphNode inner : NodesOf(body)) Read(inner, inside);
    }
  } else if (type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_GRAPH ||
             type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    ++hidden;
  }
  constexpr std::array kPlain = {CU_GRAPH_NODE_TYPE_KERNEL,      CU_GRAPH_NODE_TYPE_MEMCPY,
                                 CU_GRAPH_NODE_TYPE_MEMSET,      CU_GRAPH_NODE_TYPE_GRAPH,
                                 CU_GRAPH_NODE_TYPE_EMPTY,       CU_GRAPH_NODE_TYPE_WAIT_EVENT,
                                 CU_GRAPH_NODE_TYPE_EVENT_RECORD};
  plain &= std::ranges::count(kPlain, type) != 0;
  may_wait |= std::ranges::count(kPlain, type) == 0 && type != CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
              type != CU_GRAPH_NODE_TYPE_MEM_FREE;
  copies |= type == CU_GRAPH_NODE_TYPE_MEMCPY;
  if (!conditional) ReadWithoutKernels(node, type, setting, *this);
  if (type == CU_GRAPH_NODE_TYPE_KERNEL || transfers.contains(node)) order.push_back(node);
}

void GraphPart::ReadChild(CUgraph child, const GraphSetting& setting) {
  // Only stepping needs the edges, and a program may update a child before each replay.
  const GraphShape shape = FollowsValues() ? GraphShape::Of(child) : GraphShape{NodesOf(child)};
  const std::vector<CUgraphNode> sorted = shape.InOrder();
  const bool known = shape.knows_edges && sorted.size() == shape.nodes.size();
  ordered &= known;
  for (CUgraphNode inner : known ? sorted : shape.nodes) Read(inner, setting);
}

CUresult SetInGraph(const GraphKernel& kernel, const CUDA_KERNEL_NODE_PARAMS& launch) {
  return CUSHADOW_DRIVER_OR_FIRST(cuGraphKernelNodeSetParams, kernel.node(), &launch);
}

bool ShunConstants(GraphKernel& kernel, const GraphParts& parts) {
  const bool shun = kernel.ReadsWrittenConstants() &&
                    std::ranges::any_of(parts, [](const auto& part) { return part.second.copies; });
  if (shun)
    kernel.GiveUp(absl::UnimplementedError("its graph may write the constants that it reads"));
  return shun;
}

void LinkKernels(std::span<const CUgraphNode> nodes, GraphParts& parts) {
  const GraphKernel* before = nullptr;
  for (CUgraphNode node : nodes) {
    for (const auto& kernel : parts.at(node).kernels) {
      if (before != nullptr) kernel->Follow(*before);
      before = kernel.get();
    }
  }
}

void PutTwinsIn(GraphParts& parts) {
  EachKernel(parts, [&](GraphKernel& kernel) {
    if (!ShunConstants(kernel, parts))
      kernel.InstallTwin([&](const auto& launch) { return SetInGraph(kernel, launch); });
  });
}

bool PutOriginalsIn(GraphParts& parts) {
  bool any = false;
  EachKernel(parts, [&](GraphKernel& kernel) {
    any |= kernel.installed();
    if (kernel.installed())
      kernel.InstallOriginal([&](const auto& launch) { return SetInGraph(kernel, launch); });
  });
  return any;
}

bool CheckTransfers(GraphParts& parts) {
  bool good = true;
  for (auto& [owner, part] : parts) {
    for (auto& [node, transfer] : part.transfers) good &= !part.enabled || transfer.Check();
  }
  return good;
}

}  // namespace cushadow::launch
