#pragma once

#include <cuda.h>

#include <array>

#include "absl/functional/function_ref.h"
#include "report/stack.h"

namespace cushadow::launch {

// The parts of a launch that are the same for all of the driver's launch functions.
struct LaunchRequest {
  CUfunction function = nullptr;
  CUstream stream = nullptr;  // Never null to mean the thread's own stream.
  uint32_t shared_bytes = 0;  // Dynamic.
  void** arguments = nullptr;
  void** extra = nullptr;
  report::StackId forward_at = report::StackId::kNone;
  int device = 0;                   // Set once the context is known.
  std::array<uint32_t, 6> sizes{};  // Of the grid and of a block.
  bool overlaps = false;            // It may begin before the one before it has finished.
};

// Calls the driver with everything else as the program gave it.
using Submit = absl::FunctionRef<CUresult(CUfunction function, void** arguments, void** extra)>;

// Whether work on this stream goes into a graph instead of running.
bool IsCapturing(CUstream stream);

// Launches a twin of the kernel or, failing that, the kernel itself, exactly once. Never throws.
CUresult Launch(const LaunchRequest& request, Submit submit);

}  // namespace cushadow::launch
