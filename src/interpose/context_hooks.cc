#include "interpose/context_hooks.h"

namespace cushadow::interpose {

CUcontext ActivePrimaryContext(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  CUcontext context = nullptr;
  CUSHADOW_DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active);
  if (active != 0 && CUSHADOW_DRIVER(cuDevicePrimaryCtxRetain)(&context, device) == CUDA_SUCCESS) {
    CUSHADOW_DRIVER(cuDevicePrimaryCtxRelease)(device);
  }
  return context;
}

void BeforeContextEnds(CUcontext context) {
  if (const auto known = launch::AllContexts().Find(context)) launch::TheMonitor().Settle(*known);
}

void AfterContextEnded(CUcontext context, shadow::Epoch seen) {
  launch::TheMonitor().Drain();
  launch::AllContexts().Remove(context);
  shadow::Allocations().RemoveOwnedBy(context, seen,
                                      report::CaptureStack(report::NativeDepth::kDeep));
}

}  // namespace cushadow::interpose
