// Graphs of kernels, copies, memsets and other graphs, which run in the order that they were added.

#include <algorithm>
#include <cstring>
#include <list>

#include "state.h"

using cushadow::fake::Locked;
using cushadow::fake::QueuedLaunch;

struct CUgraphNode_st {
  std::shared_ptr<CUgraph_st> child;
  QueuedLaunch launch;
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_KERNEL;
  CUDA_MEMCPY3D copy{};
  CUDA_MEMSET_NODE_PARAMS set{};
  CUDA_KERNEL_NODE_PARAMS given{};
  size_t bytes = 0;
  std::array<void*, 5> extra{};
  std::vector<CUgraphNode> after;
  CUgraph body = nullptr;  // Of a conditional node, which runs once if its handle is not 0.
  bool runs = true;
  bool overlaps = false;
};

struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  std::vector<std::pair<CUgraphNode, CUgraphNode_st>> launches;

  CUgraphNode_st* Find(CUgraphNode node) {
    const auto found =
        std::ranges::find_if(launches, [&](const auto& each) { return each.first == node; });
    return found == launches.end() ? nullptr : &found->second;
  }
};

namespace {

bool Fits(CUdeviceptr address, size_t bytes) {
  CUdeviceptr begin = 0;
  size_t whole = 0;
  return cuMemGetAddressRange(&begin, &whole, address) == CUDA_SUCCESS &&
         address + bytes <= begin + whole;
}

void Flatten(CUgraph_st& graph, CUgraphExec_st& executable, bool runs = true) {
  for (CUgraphNode_st& node : graph.nodes) {
    if (node.child) {
      Flatten(*node.child, executable, runs && node.runs);
    } else {
      executable.launches.emplace_back(&node, node).second.runs = runs;
    }
  }
}

}  // namespace

CUresult cuGraphCreate(CUgraph* out, unsigned /*flags*/) {
  *out = new CUgraph_st();
  return CUDA_SUCCESS;
}

void cushadow::fake::Empty(CUgraph graph) { graph->nodes.clear(); }

void cushadow::fake::OverlapLastNode(CUgraph graph) { graph->nodes.back().overlaps = true; }

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph* out, CUgraph graph) {
  *out = new CUgraph_st(*graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* launch) {
  node->launch = cushadow::fake::Prepare(*launch);
  node->given = *launch;
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* launch) {
  std::string& bank = node->launch.grid.parameter_bank;
  node->bytes = bank.size() - cushadow::fake::kParameterBase;
  node->extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, &bank[cushadow::fake::kParameterBase],
                 CU_LAUNCH_PARAM_BUFFER_SIZE, &node->bytes};
  *launch = node->given;
  launch->kernelParams = nullptr;
  launch->extra = node->extra.data();
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  *out = &graph->nodes.emplace_back(CUgraphNode_st{.after = {after, after + count}});
  return cuGraphKernelNodeSetParams(*out, launch);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* /*after*/,
                                  size_t /*count*/, CUgraph child) {
  *out = &graph->nodes.emplace_back(CUgraphNode_st{std::make_shared<CUgraph_st>(*child)});
  return CUDA_SUCCESS;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* out, CUgraph /*graph*/,
                                        CUcontext /*context*/, unsigned value, unsigned /*flags*/) {
  *out = value;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* /*after*/,
                        const CUgraphEdgeData* /*edges*/, size_t /*count*/,
                        CUgraphNodeParams* content) {
  if (content->type != CU_GRAPH_NODE_TYPE_CONDITIONAL) return CUDA_ERROR_NOT_SUPPORTED;
  CUgraphNode_st& node = graph->nodes.emplace_back(CUgraphNode_st{std::make_shared<CUgraph_st>()});
  node.type = content->type;
  node.body = node.child.get();
  node.runs = content->conditional.handle != 0;
  content->conditional.phGraph_out = &node.body;
  *out = &node;
  return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph* child) {
  *child = node->child.get();
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = graph->nodes.size();
  for (CUgraphNode_st& node : graph->nodes) {
    if (nodes != nullptr) *nodes++ = &node;
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphGetEdges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* kinds,
                         size_t* count) {
  *count = 0;
  std::vector<CUgraphNode> previous;
  for (CUgraphNode_st& node : graph->nodes) {
    const bool branches = getenv("FAKE_BRANCHES") != nullptr && !node.overlaps;
    for (CUgraphNode each : branches ? node.after : previous) {
      if (from != nullptr) {
        from[*count] = each;
        to[*count] = &node;
        if (node.overlaps) kinds[*count].type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
      }
      ++*count;
    }
    previous = {&node};
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  *type = node->child && node->body == nullptr ? CU_GRAPH_NODE_TYPE_GRAPH : node->type;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* out, CUgraph graph, unsigned long long /*flags*/) {
  *out = new CUgraphExec_st();
  Flatten(*graph, **out);
  for (const auto& [owner, node] : (*out)->launches) {
    if (node.type == CU_GRAPH_NODE_TYPE_MEMSET &&
        !Fits(node.set.dst, node.set.width * node.set.elementSize))
      return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
                           CUgraphExecUpdateResultInfo* /*info*/) {
  CUgraphExec_st fresh;
  Flatten(*graph, fresh);
  if (fresh.launches.size() != executable->launches.size())
    return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
  for (size_t i = 0; i < fresh.launches.size(); ++i)
    executable->launches[i].second = fresh.launches[i].second;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                            CUgraph child) {
  CUgraphExec_st old;
  CUgraphExec_st fresh;
  Flatten(*node->child, old);
  Flatten(*child, fresh);
  if (fresh.launches.size() != old.launches.size()) return CUDA_ERROR_INVALID_VALUE;
  for (size_t i = 0; i < fresh.launches.size(); ++i)
    *executable->Find(old.launches[i].first) = fresh.launches[i].second;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  if (executable->Find(node) == nullptr) return CUDA_ERROR_INVALID_VALUE;
  executable->Find(node)->launch = cushadow::fake::Prepare(*launch);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* /*after*/,
                              size_t /*count*/, const CUDA_MEMCPY3D* copy, CUcontext /*context*/) {
  *out =
      &graph->nodes.emplace_back(CUgraphNode_st{.type = CU_GRAPH_NODE_TYPE_MEMCPY, .copy = *copy});
  return CUDA_SUCCESS;
}

CUresult cuGraphAddMemsetNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after,
                              size_t count, const CUDA_MEMSET_NODE_PARAMS* set,
                              CUcontext /*context*/) {
  *out = &graph->nodes.emplace_back(CUgraphNode_st{
      .type = CU_GRAPH_NODE_TYPE_MEMSET, .set = *set, .after = {after, after + count}});
  return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* copy) {
  *copy = node->copy;
  return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* set) {
  *set = node->set;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMCPY3D* copy, CUcontext /*context*/) {
  if (!Fits(copy->dstDevice, copy->WidthInBytes)) return CUDA_ERROR_INVALID_VALUE;
  executable->Find(node)->copy = *copy;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_MEMSET_NODE_PARAMS* set, CUcontext /*context*/) {
  executable->Find(node)->set = *set;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream /*stream*/) {
  static const bool skips = getenv("FAKE_SKIPS_KERNELS") != nullptr;
  const Locked state;
  for (const auto& [owner, node] : executable->launches) {
    if (!node.runs) continue;
    if (node.type == CU_GRAPH_NODE_TYPE_MEMCPY) cushadow::fake::Copy(node.copy);
    if (node.type == CU_GRAPH_NODE_TYPE_MEMSET) cushadow::fake::Set(node.set);
    if (node.type == CU_GRAPH_NODE_TYPE_KERNEL && !skips) state->queue.push_back(node.launch);
  }
  return state->fault;
}

CUresult cuStreamBatchMemOp(CUstream /*stream*/, unsigned count, CUstreamBatchMemOpParams* writes,
                            unsigned /*flags*/) {
  for (unsigned i = 0; i < count; ++i) {
    if (writes[i].writeValue.flags != 0) return CUDA_ERROR_INVALID_VALUE;
    const auto write = [each = writes[i].writeValue] {
      std::memcpy(Locked()->memory.Translate(each.address, sizeof each.value64), &each.value64,
                  sizeof each.value64);
    };
    Locked()->queue.push_back({.write = write});
  }
  return CUDA_SUCCESS;
}
