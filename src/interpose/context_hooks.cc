#include "interpose/context_hooks.h"

#include <algorithm>

#include "cupti/subscription.h"
#include "launch/graphs/graphs.h"
#include "launch/kernels.h"
#include "launch/leaks.h"
#include "launch/streams.h"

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
  const std::shared_ptr<launch::Context> known = launch::AllContexts().Find(context);
  if (!known) return;
  launch::TheMonitor().Settle(*known);
  ReleaseHeld();
}

void AfterContextEnded(CUcontext context, shadow::Epoch seen) {
  launch::TheMonitor().Drain();
  launch::ReportLeaks(context);
  launch::AllStreams().Forget(context);
  const std::shared_ptr<launch::Context> gone = launch::AllContexts().Find(context);
  launch::AllContexts().Remove(context);
  launch::AllGraphs().ForgetEndedContexts();
  launch::AllKernels().RemoveContext(context, seen);
  if (gone && std::ranges::count(launch::AllContexts().All(), gone->device(),
                                 &launch::Context::device) == 0) {
    shadow::Allocations().ChangeGrants(
        [&](shadow::Grants& grants) { grants.EndPeerAccess(gone->device()); });
  }
  shadow::Allocations().RemoveOwnedBy(context, seen, report::CaptureStack());
  if (!Exiting()) cupti::NoteContextEnded();
}

}  // namespace cushadow::interpose
