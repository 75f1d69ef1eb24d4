// Captures and graphs.
#pragma once

#include <cstring>

#include "cupti/subscription.h"
#include "interpose/hook.h"
#include "launch/coverage/fallbacks.h"
#include "launch/driver/captures.h"
#include "launch/driver/context.h"
#include "launch/driver/streams.h"
#include "launch/eager/launcher.h"
#include "launch/graphs/captured_tensors.h"
#include "launch/graphs/conditional_bodies.h"
#include "launch/graphs/graphs.h"
#include "launch/races/stream_races.h"
#include "launch/values/values.h"

namespace cushadow::interpose {

inline constexpr auto kBeginCapture = [](auto real, CUstream stream, auto... rest) {
  CUstream named = ExplicitStream(real, stream);
  bool fresh = false;
  Guarded([&] {
    if (!launch::IsCapturing(named))
      launch::TheStreamRaces().NoteCapture(launch::AllStreams().PointOf(named));
    fresh = launch::AllCaptures().Begin(named);
  });
  const CUresult result = real(stream, rest...);
  Guarded([&] {
    constexpr bool kIntoGivenGraph = (std::is_same_v<decltype(rest), CUgraph> || ...);
    if (result != CUDA_SUCCESS && fresh) launch::AllCaptures().End(named);
    if (result == CUDA_SUCCESS && launch::FollowsValues())
      launch::ForgetCapturedTensors(launch::CapturedGraph(named));
    if (result == CUDA_SUCCESS && !kIntoGivenGraph)
      launch::AllCapturedNodes().Forget(launch::CapturedGraph(named));
  });
  return result;
};

// A capture that went wrong ends too, with an error.
inline constexpr auto kEndCapture = [](auto real, CUstream stream, CUgraph* graph) {
  CUstream named = ExplicitStream(real, stream);
  CUgraph captured = nullptr;
  if (launch::FollowsValues()) Guarded([&] { captured = launch::CapturedGraph(named); });
  const CUresult result = real(stream, graph);
  Guarded([&] {
    if (result == CUDA_SUCCESS || !launch::IsCapturing(named)) launch::AllCaptures().End(named);
    if (captured != nullptr) launch::NoteEndOfCapture(captured, result == CUDA_SUCCESS);
  });
  return result;
};

// The work goes into a command buffer of Vulkan's, which may run it at any time and unseen.
inline constexpr auto kBeginGraphicsCapture = [](auto real, CUstream stream, void* settings) {
  return IfSucceeded(real(stream, settings), [&] {
    launch::AllCaptures().Begin(ExplicitStream(real, stream), launch::Captures::Into::kGraphics);
    launch::NoteFallback("kernels that are captured for a graphics API run unchecked");
  });
};

inline constexpr auto kEndGraphicsCapture = [](auto real, CUstream stream) {
  return IfSucceeded(real(stream),
                     [&] { launch::AllCaptures().End(ExplicitStream(real, stream)); });
};

inline constexpr auto kCreateGraph = [](auto real, CUgraph* out, unsigned flags) {
  return IfSucceeded(real(out, flags), [&] { launch::AllCapturedNodes().Forget(*out); });
};

inline constexpr auto kCloneGraph = [](auto real, CUgraph* out, CUgraph source) {
  return IfSucceeded(real(out, source), [&] {
    launch::AllCapturedNodes().Forget(*out);
    launch::AllCapturedNodes().Inherit(*out, source);
  });
};

inline constexpr auto kAddChildGraph = [](auto real, CUgraphNode* out, CUgraph graph,
                                          const CUgraphNode* after, size_t count, CUgraph child) {
  return IfSucceeded(real(out, graph, after, count, child),
                     [&] { launch::AllCapturedNodes().Inherit(graph, child); });
};

// From what follows the graph, in each version of the call.
inline uint64_t InstantiationFlags(unsigned long long flags) { return flags; }
inline uint64_t InstantiationFlags(CUDA_GRAPH_INSTANTIATE_PARAMS* given) {
  return given != nullptr ? given->flags : 0;
}
inline uint64_t InstantiationFlags(CUgraphNode* /*failed*/, char* /*log*/, size_t /*bytes*/) {
  return 0;
}

inline constexpr auto kInstantiate = [](auto real, CUgraphExec* out, CUgraph graph, auto... rest) {
  return launch::AllGraphs().Instantiate(out, graph, InstantiationFlags(rest...),
                                         [&] { return real(out, graph, rest...); });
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
      graphs.SetTransfer(executable, node, launch::TransferOf(content->memcpy.copyParams),
                         content->memcpy.copyParams);
    if (type == CU_GRAPH_NODE_TYPE_MEMSET)
      graphs.SetTransfer(executable, node, launch::TransferOf(content->memset), {});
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
  Guarded([&] {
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
    launch::AllGraphs().SetTransfer(executable, node, launch::TransferOf(*content), *content);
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
  Guarded(cupti::StopCountingIfQuiet);
  return launch::AllGraphs().Launch(executable, ExplicitStream(real, stream),
                                    [&](CUgraphExec chosen) { return real(chosen, stream); });
};

inline constexpr auto kDestroyExecutable = [](auto real, CUgraphExec executable) {
  Guarded([&] { launch::AllGraphs().ForgetExecutable(executable); });
  return real(executable);
};

inline constexpr auto kDestroyGraph = [](auto real, CUgraph graph) {
  bool adopted = false;
  Guarded([&] {
    launch::AllCapturedNodes().Forget(graph);
    launch::ForgetCapturedTensors(graph);
    adopted = launch::AllGraphs().AdoptGraph(graph);
    launch::ForgetBodiesIn(graph);
  });
  return adopted ? CUDA_SUCCESS : real(graph);
};

inline constexpr auto kDestroyGraphNode = [](auto real, CUgraphNode node) {
  return IfSucceeded(real(node), [&] { launch::AllGraphs().ForgetNode(node); });
};

}  // namespace cushadow::interpose
