#include "interpose/context_hooks.h"

#include <algorithm>

#include "cupti/subscription.h"
#include "launch/driver/idle_point.h"
#include "launch/driver/streams.h"
#include "launch/graphs/graphs.h"
#include "launch/host_checks/leaks.h"
#include "launch/monitor/findings.h"
#include "launch/monitor/settle.h"
#include "launch/races/races.h"
#include "launch/twins/kernels.h"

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

CUcontext AsContext(CUgreenCtx green) {
  CUcontext context = nullptr;
  CUSHADOW_DRIVER(cuCtxFromGreenCtx)(&context, green);
  return context;
}

size_t ReservedOf(CUlimit limit) {
  const auto context = limit == CU_LIMIT_STACK_SIZE ? launch::AllContexts().Current() : nullptr;
  return context ? context->reserved_stack() : 0;
}

void BeforeContextEnds(CUcontext context) {
  const std::shared_ptr<launch::Context> known = launch::AllContexts().Find(context);
  if (!known) return;
  launch::Settle(*known);
  launch::NoteHostFree({Address(), Address::Highest()});
  ReleaseQuarantined();
}

// Work in other contexts may run for ever, so only this one's is waited for.
void BeforeGreenContextEnds(CUcontext green) {
  if (const std::optional<launch::IdlePoint> idle = launch::IdlePoint::Of(green)) idle->Await();
  launch::DrainPosts();
}

void AfterContextEnded(CUcontext context, shadow::Epoch seen) {
  launch::DrainPosts();
  launch::ReportLeaks(context);
  ForgetQuarantinedOf(context);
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
