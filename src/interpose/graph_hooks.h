// Captures and graphs.
#pragma once

#include <cstring>

#include "interpose/hook.h"
#include "launch/context.h"
#include "launch/graphs/graphs.h"
#include "launch/launcher.h"

namespace cushadow::interpose {

inline constexpr auto kBeginCapture = [](auto real, auto... arguments) {
  launch::AllContexts().NoteCapture(1);
  launch::AllCaptures().Began();
  const CUresult result = real(arguments...);
  if (result != CUDA_SUCCESS) launch::AllContexts().NoteCapture(-1);
  return result;
};

// A capture that went wrong ends too, with an error.
inline constexpr auto kEndCapture = [](auto real, CUstream stream, CUgraph* graph) {
  const bool before = launch::IsCapturing(ExplicitStream(real, stream));
  const CUresult result = real(stream, graph);
  if (before && !launch::IsCapturing(ExplicitStream(real, stream)))
    launch::AllContexts().NoteCapture(-1);
  return result;
};

inline constexpr auto kInstantiate = [](auto real, CUgraphExec* out, CUgraph graph, auto... rest) {
  return launch::AllGraphs().Instantiate(out, graph, [&] { return real(out, graph, rest...); });
};

inline constexpr auto kUpdateGraph = [](auto real, CUgraphExec executable, CUgraph graph,
                                        auto... rest) {
  return launch::AllGraphs().Update(executable, graph,
                                    [&] { return real(executable, graph, rest...); });
};

inline constexpr auto kSetChildGraph = [](auto real, CUgraphExec executable, CUgraphNode node,
                                          CUgraph child) {
  return launch::AllGraphs().SetChild(executable, node, child,
                                      [&] { return real(executable, node, child); });
};

// Each version of the structure begins with the one before.
template <class Launch>
CUDA_KERNEL_NODE_PARAMS CurrentForm(const Launch& launch) {
  CUDA_KERNEL_NODE_PARAMS current{};
  std::memcpy(&current, &launch, std::min(sizeof current, sizeof launch));
  return current;
}

inline constexpr auto kSetGraphKernel = [](auto real, CUgraphExec executable, CUgraphNode node,
                                           const auto* launch) {
  const auto call = [&] { return real(executable, node, launch); };
  return launch == nullptr
             ? call()
             : launch::AllGraphs().SetKernel(executable, node, CurrentForm(*launch), call);
};

inline constexpr auto kSetGraphNode = [](auto real, CUgraphExec executable, CUgraphNode node,
                                         CUgraphNodeParams* content) {
  const auto call = [&] { return real(executable, node, content); };
  const CUgraphNodeType type = content != nullptr ? content->type : CU_GRAPH_NODE_TYPE_EMPTY;
  if (type == CU_GRAPH_NODE_TYPE_KERNEL)
    return launch::AllGraphs().SetKernel(executable, node, CurrentForm(content->kernel), call);
  if (type == CU_GRAPH_NODE_TYPE_GRAPH)
    return launch::AllGraphs().SetChild(executable, node, content->graph.graph, call);
  return IfSucceeded(call(), [&] {
    launch::Graphs& graphs = launch::AllGraphs();
    if (type == CU_GRAPH_NODE_TYPE_MEMCPY)
      graphs.SetTransfer(executable, node, launch::TransferOf(content->memcpy.copyParams));
    if (type == CU_GRAPH_NODE_TYPE_MEMSET)
      graphs.SetTransfer(executable, node, launch::TransferOf(content->memset));
    if (type == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
      graphs.SetEvent(executable, node, content->eventWait.event, false);
    if (type == CU_GRAPH_NODE_TYPE_EVENT_RECORD)
      graphs.SetEvent(executable, node, content->eventRecord.event, true);
  });
};

// The driver refuses a node that leaves its own block, and does not say why.
template <class Content>
CUresult ExplainRefusal(CUresult result, const Content* content) {
  if (result != CUDA_ERROR_INVALID_VALUE || content == nullptr) return result;
  launch::Guarded([&] {
    const int device = launch::DeviceOf(launch::AllContexts().Current().get());
    launch::GraphCopy(launch::TransferOf(*content), device).Check();
  });
  return result;
}

inline constexpr auto kAddGraphTransfer = [](auto real, CUgraphNode* out, CUgraph graph,
                                             const CUgraphNode* after, size_t count,
                                             const auto* content, CUcontext context) {
  return ExplainRefusal(real(out, graph, after, count, content, context), content);
};

inline constexpr auto kSetGraphTransfer = [](auto real, CUgraphExec executable, CUgraphNode node,
                                             const auto* content, CUcontext context) {
  return IfSucceeded(ExplainRefusal(real(executable, node, content, context), content), [&] {
    launch::AllGraphs().SetTransfer(executable, node, launch::TransferOf(*content));
  });
};

template <bool Recorded>
inline constexpr auto kSetGraphEvent =
    [](auto real, CUgraphExec executable, CUgraphNode node, CUevent event) {
      return IfSucceeded(real(executable, node, event),
                         [&] { launch::AllGraphs().SetEvent(executable, node, event, Recorded); });
    };

inline constexpr auto kEnableGraphNode = [](auto real, CUgraphExec executable, CUgraphNode node,
                                            unsigned enabled) {
  return IfSucceeded(real(executable, node, enabled),
                     [&] { launch::AllGraphs().SetEnabled(executable, node, enabled != 0); });
};

inline constexpr auto kLaunchGraph = [](auto real, CUgraphExec executable, CUstream stream) {
  return launch::AllGraphs().Launch(executable, ExplicitStream(real, stream),
                                    [&](CUgraphExec chosen) { return real(chosen, stream); });
};

inline constexpr auto kDestroyExecutable = [](auto real, CUgraphExec executable) {
  launch::Guarded([&] { launch::AllGraphs().ForgetExecutable(executable); });
  return real(executable);
};

inline constexpr auto kDestroyGraph = [](auto real, CUgraph graph) {
  bool adopted = false;
  launch::Guarded([&] { adopted = launch::AllGraphs().AdoptGraph(graph); });
  return adopted ? CUDA_SUCCESS : real(graph);
};

inline constexpr auto kDestroyGraphNode = [](auto real, CUgraphNode node) {
  return IfSucceeded(real(node), [&] { launch::AllGraphs().ForgetNode(node); });
};

}  // namespace cushadow::interpose
