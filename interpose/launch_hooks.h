// Launches.
#pragma once

#include "cupti/subscription.h"
#include "frameworks/activity.h"
#include "frameworks/open_calls.h"
#include "interpose/hook.h"
#include "launch/coverage/coverage.h"
#include "launch/driver/captures.h"
#include "launch/driver/context.h"
#include "launch/driver/streams.h"
#include "launch/eager/launch_request.h"
#include "launch/eager/launcher.h"
#include "launch/twins/kernels.h"

namespace cushadow::interpose {

template <class Real>
CUresult CheckedLaunch(Real real, launch::LaunchRequest request, launch::Submit submit) {
  request.stream = ExplicitStream(real, request.stream);
  Guarded([&] {
    request.activity = frameworks::CurrentActivity();
    request.call = frameworks::CallBehindLaunch();
    frameworks::CountLaunchForOperators();
    cupti::StopCountingIfQuiet();
  });
  return launch::Launch(request, submit);
}

inline constexpr auto kLaunch = [](auto real, CUfunction kernel, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** arguments, auto... extra) {
  // A cooperative launch has no `extra`.
  launch::LaunchRequest request{kernel, stream, shared_bytes, arguments, extra...};
  request.sizes = {grid_x, grid_y, grid_z, block_x, block_y, block_z};
  return CheckedLaunch(
      real, request, [&](CUfunction chosen, void** list, [[maybe_unused]] void** packed) {
        return real(chosen, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream,
                    list, static_cast<decltype(extra)>(packed)...);
      });
};

// These events come before the kernel's end. A kernel that waits for one can wait for that end too.
inline void RecordEventsOf(const CUlaunchConfig& config, CUstream stream) {
  for (unsigned i = 0; config.attrs != nullptr && i < config.numAttrs; ++i) {
    const CUlaunchAttribute& each = config.attrs[i];
    CUevent event = nullptr;
    if (each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT)
      event = each.value.programmaticEvent.event;
    if (each.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
      event = each.value.launchCompletionEvent.event;
    if (event != nullptr && !launch::IsCapturing(stream))
      launch::AllStreams().SetEvent(event, launch::AllStreams().PointOf(stream));
  }
}

inline constexpr auto kLaunchWithConfig = [](auto real, const CUlaunchConfig* config,
                                             CUfunction kernel, void** arguments, void** extra) {
  if (config == nullptr) return real(config, kernel, arguments, extra);
  launch::LaunchRequest request{kernel, config->hStream, config->sharedMemBytes, arguments, extra};
  request.sizes = {config->gridDimX,  config->gridDimY,  config->gridDimZ,
                   config->blockDimX, config->blockDimY, config->blockDimZ};
  for (unsigned i = 0; config->attrs != nullptr && i < config->numAttrs; ++i) {
    const CUlaunchAttribute& each = config->attrs[i];
    request.overlaps |= each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                        each.value.programmaticStreamSerializationAllowed != 0;
  }
  const CUresult result =
      CheckedLaunch(real, request, [&](CUfunction chosen, void** list, void** packed) {
        return real(config, chosen, list, packed);
      });
  return IfSucceeded(result,
                     [&] { RecordEventsOf(*config, ExplicitStream(real, config->hStream)); });
};

inline void CountDeprecatedLaunch(CUfunction kernel) {
  launch::TheCoverage().CountUnchecked(launch::AllKernels().Get(kernel)->name(),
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
