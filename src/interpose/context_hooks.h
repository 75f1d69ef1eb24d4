// Initialisation, the making, switching and ending of contexts, and waits.
#pragma once

#include "interpose/hook.h"
#include "interpose/lifetime.h"
#include "interpose/memory_hooks.h"
#include "launch/context.h"

namespace cushadow::interpose {

// Null if the device has no active primary context.
CUcontext ActivePrimaryContext(CUdevice device);
void BeforeContextEnds(CUcontext context);
void AfterContextEnded(CUcontext context, shadow::Epoch seen);

inline constexpr auto kInitialize = [](auto real, unsigned flags) {
  return IfSucceeded(real(flags), NoteCudaInUse);
};

// Learns the new context's device, which then owns what the thread allocates.
inline constexpr auto kSwitchContext = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), [] { launch::AllContexts().Current(); });
};

inline constexpr auto kDestroyContext = [](auto real, CUcontext context) {
  launch::Guarded([&] { BeforeContextEnds(context); });
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(context), [&] { AfterContextEnded(context, seen); });
};

// A release ends the context only if it was the last reference.
inline constexpr auto kEndPrimaryContext = [](auto real, CUdevice device) {
  CUcontext context = ActivePrimaryContext(device);
  launch::Guarded([&] { BeforeContextEnds(context); });
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(device), [&] {
    if (context != nullptr && ActivePrimaryContext(device) == nullptr)
      AfterContextEnded(context, seen);
  });
};

// For whatever lets the host see a kernel's results: it must not act on those of a bad one.
inline constexpr auto kThenDrain = [](auto real, auto... arguments) {
  const CUresult result = real(arguments...);
  if (result != CUDA_ERROR_NOT_READY) launch::Guarded([] { launch::TheMonitor().Drain(); });
  return result;
};

}  // namespace cushadow::interpose
