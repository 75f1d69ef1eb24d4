// Initialisation, and the making, switching and ending of contexts.
#pragma once

#include "interpose/free_hooks.h"
#include "interpose/hook.h"
#include "interpose/lifetime.h"
#include "interpose/virtual_devices.h"
#include "launch/context.h"

namespace cushadow::interpose {

// Null if the device has no active primary context.
CUcontext ActivePrimaryContext(CUdevice device);
void BeforeContextEnds(CUcontext context);
void AfterContextEnded(CUcontext context, shadow::Epoch seen);

inline constexpr auto kInitialize = [](auto real, unsigned flags) {
  if (launch::HasVirtualDevices()) launch::Guarded(HideOtherGpus);
  return IfSucceeded(real(flags), NoteCudaInUse);
};

// Learns the new context's device, which then owns what the thread allocates.
inline constexpr auto kSwitchContext = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), [] {
    const std::shared_ptr<launch::Context> context = launch::AllContexts().Current();
    if (context && !launch::HasVirtualDevices()) launch::SwitchDevice(context->device());
  });
};

inline constexpr auto kDestroyContext = [](auto real, CUcontext context) {
  launch::Guarded([&] { BeforeContextEnds(context); });
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(context), [&] { AfterContextEnded(context, seen); });
};

// A release ends the context only if it was the last reference.
inline constexpr auto kEndPrimaryContext = [](auto real, CUdevice given) {
  const CUdevice device = launch::RealOrdinal(given);
  CUcontext context = ActivePrimaryContext(device);
  launch::Guarded([&] { BeforeContextEnds(context); });
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(device), [&] {
    if (context != nullptr && ActivePrimaryContext(device) == nullptr)
      AfterContextEnded(context, seen);
  });
};

}  // namespace cushadow::interpose
