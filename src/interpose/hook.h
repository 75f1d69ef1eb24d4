// A hook is an object that is called with the driver's function and then the program's arguments.
// api_table.h gives each entry point one; entry points that differ only in version share it.
#pragma once

#include <cuda.h>

#include "launch/driver.h"
#include "launch/guarded.h"

namespace cushadow::interpose {

template <class Body>
CUresult IfSucceeded(CUresult result, Body body) {
  if (result == CUDA_SUCCESS) launch::Guarded(body);
  return result;
}

// Names the null stream as the entry point means it, for calls of our own.
template <class Real>
CUstream ExplicitStream(Real /*real*/, CUstream stream) {
  return Real::kPerThread && stream == nullptr ? CU_STREAM_PER_THREAD : stream;
}

}  // namespace cushadow::interpose
