// Initialisation, and the making, switching and ending of contexts.
#pragma once

#include "interpose/free_hooks.h"
#include "interpose/hook.h"
#include "interpose/lifetime.h"
#include "interpose/virtual_devices.h"
#include "launch/driver/context.h"
#include "launch/twins/self_test_gate.h"

namespace cushadow::interpose {

// Null if the device has no active primary context.
CUcontext ActivePrimaryContext(CUdevice device);
CUcontext AsContext(CUgreenCtx green);
// What we have added to a limit of the current context's.
size_t ReservedOf(CUlimit limit);
void BeforeContextEnds(CUcontext context);
void BeforeGreenContextEnds(CUcontext green);
void AfterContextEnded(CUcontext context, shadow::Epoch seen);

inline constexpr auto kInitialize = [](auto real, unsigned flags) {
  if (launch::HasVirtualDevices()) Guarded(HideOtherGpus);
  return IfSucceeded(real(flags), NoteCudaInUse);
};

// Learns the new context's device, which then owns what the thread allocates.
inline constexpr auto kSwitchContext = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), [] {
    const std::shared_ptr<launch::Context> context = launch::AllContexts().Current();
    if (context && !launch::HasVirtualDevices()) launch::SwitchDevice(context->device());
  });
};

inline void BeforeNewContext(CUdevice device) {
  Guarded([&] {
    launch::TestFirstIfExclusive(device);
    launch::Context::PrepareAhead(device);
  });
}

// The device is the last argument of each version.
inline constexpr auto kCreateContext = [](auto real, auto... arguments) {
  BeforeNewContext(std::get<sizeof...(arguments) - 1>(std::tuple(arguments...)));
  return kSwitchContext(real, arguments...);
};

inline constexpr auto kRetainPrimaryContext = [](auto real, CUcontext* out, CUdevice given) {
  const CUdevice device = launch::RealOrdinal(given);
  BeforeNewContext(device);
  return real(out, device);
};

inline constexpr auto kDestroyContext = [](auto real, CUcontext context) {
  Guarded([&] { BeforeContextEnds(context); });
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(context), [&] { AfterContextEnded(context, seen); });
};

// A release ends the context only if it was the last reference.
inline constexpr auto kEndPrimaryContext = [](auto real, CUdevice given) {
  const CUdevice device = launch::RealOrdinal(given);
  CUcontext context = ActivePrimaryContext(device);
  Guarded([&] { BeforeContextEnds(context); });
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(device), [&] {
    if (context != nullptr && ActivePrimaryContext(device) == nullptr)
      AfterContextEnded(context, seen);
  });
};

inline constexpr auto kCreateGreenContext = [](auto real, CUgreenCtx* out, auto resources,
                                               CUdevice given, unsigned flags) {
  const CUdevice device = launch::RealOrdinal(given);
  BeforeNewContext(device);
  return IfSucceeded(real(out, resources, device, flags), [&] {
    launch::AllContexts().AddGreen(AsContext(*out), ActivePrimaryContext(device));
  });
};

// A green context holds a reference to its primary context, which may be the last.
inline constexpr auto kDestroyGreenContext = [](auto real, CUgreenCtx green) {
  CUcontext handle = AsContext(green);
  std::shared_ptr<launch::Context> primary;
  Guarded([&] {
    primary = launch::AllContexts().Find(handle);
    BeforeGreenContextEnds(handle);
  });
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(green), [&] {
    launch::AllContexts().RemoveGreen(handle);
    if (primary && ActivePrimaryContext(primary->device()) == nullptr)
      AfterContextEnded(primary->handle(), seen);
  });
};

// Twins that recurse get a larger stack than the program has asked for.
inline constexpr auto kGetLimit = [](auto real, size_t* out, CUlimit limit) {
  return IfSucceeded(real(out, limit), [&] { *out -= std::min(*out, ReservedOf(limit)); });
};

inline constexpr auto kSetLimit = [](auto real, CUlimit limit, size_t value) {
  size_t reserved = 0;
  Guarded([&] { reserved = ReservedOf(limit); });
  const bool larger = value + reserved > value && real(limit, value + reserved) == CUDA_SUCCESS;
  return larger ? CUDA_SUCCESS : real(limit, value);
};

}  // namespace cushadow::interpose
