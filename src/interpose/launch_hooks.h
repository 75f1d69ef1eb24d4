// Launches, captures and graphs.
#pragma once

#include "frameworks/torch_autograd.h"
#include "interpose/hook.h"
#include "launch/context.h"
#include "launch/graphs.h"
#include "launch/kernels.h"
#include "launch/launcher.h"

namespace cushadow::interpose {

template <class Real>
CUresult CheckedLaunch(Real real, launch::LaunchRequest request, launch::Submit submit) {
  request.stream = ExplicitStream(real, request.stream);
  launch::Guarded([&] { request.forward_at = frameworks::ForwardStack(); });
  return launch::Launch(request, submit);
}

inline constexpr auto kLaunch = [](auto real, CUfunction kernel, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** arguments, auto... extra) {
  // A cooperative launch has no `extra`.
  return CheckedLaunch(real, {kernel, stream, shared_bytes, arguments, extra...},
                       [&](CUfunction chosen, void** list, [[maybe_unused]] void** packed) {
                         return real(chosen, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                     shared_bytes, stream, list,
                                     static_cast<decltype(extra)>(packed)...);
                       });
};

inline constexpr auto kLaunchWithConfig = [](auto real, const CUlaunchConfig* config,
                                             CUfunction kernel, void** arguments, void** extra) {
  if (config == nullptr) return real(config, kernel, arguments, extra);
  return CheckedLaunch(real, {kernel, config->hStream, config->sharedMemBytes, arguments, extra},
                       [&](CUfunction chosen, void** list, void** packed) {
                         return real(config, chosen, list, packed);
                       });
};

inline void CountDeprecatedLaunch(CUfunction kernel) {
  launch::TheMonitor().coverage().CountUnchecked(launch::AllKernels().Get(kernel)->name(),
                                                 "it was launched by a deprecated call");
}

inline constexpr auto kLaunchDeprecated = [](auto real, CUfunction kernel, auto... rest) {
  return IfSucceeded(real(kernel, rest...), [&] { CountDeprecatedLaunch(kernel); });
};

inline constexpr auto kLaunchOnDevices = [](auto real, CUDA_LAUNCH_PARAMS* launches, unsigned count,
                                            unsigned flags) {
  return IfSucceeded(real(launches, count, flags), [&] {
    for (unsigned i = 0; i < count; ++i) CountDeprecatedLaunch(launches[i].function);
  });
};

inline constexpr auto kBeginCapture = [](auto real, auto... arguments) {
  launch::AllContexts().NoteCapture(1);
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
  return IfSucceeded(real(out, graph, rest...),
                     [&] { launch::AllGraphs().Instantiated(*out, graph); });
};

inline constexpr auto kUpdateGraph = [](auto real, CUgraphExec executable, CUgraph graph,
                                        auto... rest) {
  return IfSucceeded(real(executable, graph, rest...),
                     [&] { launch::AllGraphs().Instantiated(executable, graph); });
};

inline constexpr auto kLaunchGraph = [](auto real, CUgraphExec executable, CUstream stream) {
  return IfSucceeded(real(executable, stream), [&] { launch::AllGraphs().Launched(executable); });
};

inline constexpr auto kDestroyGraph = [](auto real, CUgraphExec executable) {
  launch::Guarded([&] { launch::AllGraphs().Destroyed(executable); });
  return real(executable);
};

}  // namespace cushadow::interpose
