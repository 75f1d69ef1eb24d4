// Launches.
#pragma once

#include "frameworks/torch_autograd.h"
#include "interpose/hook.h"
#include "launch/context.h"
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

}  // namespace cushadow::interpose
