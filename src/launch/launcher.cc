#include "launch/launcher.h"

#include "base/options.h"
#include "base/status.h"
#include "launch/binding.h"
#include "launch/devices.h"
#include "launch/driver.h"
#include "launch/guarded.h"
#include "launch/pins.h"
#include "launch/streams.h"
#include "launch/suspects.h"

namespace cushadow::launch {
namespace {

// Notes what a captured launch points at. Its twin is chosen when the graph is instantiated.
absl::Status NoteCaptured(const LaunchRequest& request) {
  const std::shared_ptr<Context> context = ContextOf(request.stream);
  if (!context) return absl::OkStatus();
  const std::shared_ptr<Kernel> kernel = AllKernels().Get(request.function);
  CUSHADOW_ASSIGN_OR_RETURN(const std::shared_ptr<Twin> twin,
                            kernel->TwinIn(context, std::nullopt));
  if (twin->function() == nullptr) return absl::OkStatus();
  Parameters parameters(twin->layout());
  CUSHADOW_RETURN_IF_ERROR(parameters.Take(request.arguments, request.extra));
  AllCaptures().Add(kernel.get(), parameters.original(),
                    {PinPointers(parameters.original(), twin->variable_roots()),
                     report::CaptureStack(report::NativeDepth::kDeep), request.forward_at,
                     DeviceOf(context.get()), LastSwitch()});
  return absl::OkStatus();
}

void NoteUses(const Binding& binding, const LaunchRequest& request, const Context& context,
              report::StackId launched_at) {
  const Survey survey = SurveyOperands(binding.operands(), request.stream, request.device);
  if (survey.divided) NoteBlockBounds(*survey.divided);
  const auto stream = AllStreams().Get(request.stream, &context);
  if (!stream) return;
  if (survey.abroad.empty()) return shadow::Order().Queue(*stream);
  shadow::Order().Queue(*stream, survey.abroad,
                        {.kernel = {binding.twin(), &binding.twin()->name()},
                         .queued_at = launched_at,
                         .forward_at = request.forward_at,
                         .stream = reinterpret_cast<uint64_t>(request.stream),
                         .device = request.device});
}

// Returns whether it launched a twin. If not, the kernel needs none.
absl::StatusOr<bool> LaunchTwin(Kernel& kernel, LaunchRequest request, Submit submit) {
  const std::shared_ptr<Context> context = ContextOf(request.stream);
  if (!context) return absl::FailedPreconditionError("its context is unknown");
  request.device = DeviceOf(context.get());
  if (ProcessOptions().debug_shrink != 0) {  // The slow path is slow, and once is enough.
    TheMonitor().Settle(*context);
    if (TheMonitor().coverage().Noticed(kernel.name()))
      return absl::CancelledError("it had noticed its smaller bounds");
  }
  Binding binding;
  CUSHADOW_RETURN_IF_ERROR(binding.Begin(kernel, context));
  const report::StackId launched_at = report::CaptureStack(report::NativeDepth::kDeep);
  CUSHADOW_RETURN_IF_ERROR(
      binding.Bind(kernel, context, request,
                   [](const auto& map, uint64_t pointer) { return map.Find(pointer); }));
  Twin& twin = *binding.twin();
  if (twin.function() == nullptr) return false;
  CUSHADOW_RETURN_IF_ERROR(kernel.Refresh(twin, request.function, request.stream));
  const uint64_t id = TheMonitor().history().Add(binding.Record(request, launched_at, LastSwitch()),
                                                 binding.RecordedBytes());
  NoteUses(binding, request, *context, launched_at);
  // Counted first: the monitor may end the process before the driver has returned.
  Coverage& coverage = TheMonitor().coverage();
  coverage.CountChecked(1);
  const CUresult result = submit(twin.function(), binding.Arguments(*context, id, 0), nullptr);
  context->NoteTwinLaunch();
  if (result == CUDA_SUCCESS) return true;
  coverage.CountChecked(-1);
  return DriverStatus(result, "launch its twin");
}

}  // namespace

bool IsCapturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return AllContexts().capturing() &&
         (CUSHADOW_DRIVER(cuStreamIsCapturing)(stream, &status) != CUDA_SUCCESS ||
          status != CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult Launch(const LaunchRequest& request, Submit submit) {
  const auto original = [&] { return submit(request.function, request.arguments, request.extra); };
  if (IsCapturing(request.stream)) {
    // Whatever fails here fails again when the graph is instantiated, and is counted at each
    // replay.
    Guarded([&] { NoteCaptured(request).IgnoreError(); });
    return original();
  }
  std::shared_ptr<Kernel> kernel;
  absl::StatusOr<bool> launched = false;
  try {
    kernel = AllKernels().Get(request.function);
    launched = LaunchTwin(*kernel, request, submit);
    if (launched.ok() && *launched) return CUDA_SUCCESS;
  } catch (const std::exception& error) {
    launched = absl::InternalError(error.what());
  }
  // If the twin was refused for a fault of the program's, this gives the program its own error.
  const CUresult result = original();
  if (result != CUDA_SUCCESS) return result;
  Guarded([&] { AllStreams().Wait(request.stream, {}); });  // It orders other work all the same.
  Coverage& coverage = TheMonitor().coverage();
  if (launched.ok()) {
    coverage.CountChecked(1);
  } else {
    coverage.CountUnchecked(kernel ? kernel->name() : "(unnamed)", launched.status().message());
    if (kernel) Guarded([&] { WarnOfSuspects(*kernel, request); });
  }
  return result;
}

}  // namespace cushadow::launch
