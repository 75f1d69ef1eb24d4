#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <functional>
#include <numeric>

#include "report/facts.h"
#include "shadow/call_views.h"

namespace cushadow::launch {

// The parts of a launch that are the same for all of the driver's launch functions.
struct LaunchRequest {
  CUfunction function = nullptr;
  CUstream stream = nullptr;  // Never null to mean the thread's own stream.
  uint32_t shared_bytes = 0;  // Dynamic.
  void** arguments = nullptr;
  void** extra = nullptr;
  report::Activity activity;
  int device = 0;                   // Set once the context is known.
  std::array<uint32_t, 6> sizes{};  // Of the grid and of a block.
  bool overlaps = false;            // The launch may begin before the one before it has finished.
  shadow::SharedCall call;

  uint64_t Threads() const {
    return std::accumulate(sizes.begin(), sizes.end(), uint64_t{1}, std::multiplies());
  }
};

}  // namespace cushadow::launch
