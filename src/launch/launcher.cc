#include "launch/launcher.h"

#include <cstring>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "launch/bounds.h"
#include "launch/driver.h"
#include "launch/kernels.h"
#include "launch/monitor.h"

namespace cushadow::launch {
namespace {

// A twin's parameters, in one buffer and as the list of pointers that the driver takes.
class Parameters {
 public:
  explicit Parameters(const sass::TwinLayout& layout)
      : layout_(layout), bytes_(layout.total_bytes) {
    for (const sass::Parameter& parameter : layout.parameters)
      pointers_.push_back(&bytes_[parameter.offset]);
    pointers_.push_back(&bytes_[layout.header_offset]);
  }

  std::span<std::byte> bytes() { return {bytes_.data(), bytes_.size()}; }
  void** pointers() { return pointers_.data(); }

  absl::Status Take(const LaunchRequest& request) {
    if (layout_.parameters.empty()) return absl::OkStatus();
    if ((request.arguments == nullptr) == (request.extra == nullptr)) return Malformed();
    if (request.extra != nullptr) return TakePacked(request.extra);
    for (size_t i = 0; i < layout_.parameters.size(); ++i) {
      if (request.arguments[i] == nullptr) return Malformed();
      std::memcpy(pointers_[i], request.arguments[i], layout_.parameters[i].bytes);
    }
    return absl::OkStatus();
  }

 private:
  static absl::Status Malformed() {
    return absl::InvalidArgumentError("its arguments are in an unknown form");
  }

  absl::Status TakePacked(void** extra) {
    const void* buffer = nullptr;
    const size_t* size = nullptr;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
      if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
        buffer = extra[1];
      } else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) {
        size = static_cast<const size_t*>(extra[1]);
      } else {
        return Malformed();
      }
    }
    if (buffer == nullptr || size == nullptr) return Malformed();
    std::memcpy(bytes_.data(), buffer, std::min<size_t>(*size, layout_.original_bytes));
    return absl::OkStatus();
  }

  const sass::TwinLayout& layout_;
  absl::InlinedVector<std::byte, 4096> bytes_;
  absl::InlinedVector<void*, 48> pointers_;
};

std::shared_ptr<Context> ContextOf(CUstream stream) {
  CUcontext handle = nullptr;
  if (stream != nullptr && CUSHADOW_DRIVER(cuStreamGetCtx)(stream, &handle) == CUDA_SUCCESS) {
    return AllContexts().Get(handle);
  }
  return AllContexts().Current();
}

// A launch's arguments, with the bounds that one twin needs for them.
class Binding {
 public:
  explicit Binding(std::shared_ptr<Twin> twin)
      : twin_(std::move(twin)), parameters_(twin_->layout()) {}

  const sass::Variant& fastest() const { return filled_.fastest; }
  void** arguments() { return parameters_.pointers(); }

  absl::Status Fill(const LaunchRequest& request) {
    CUSHADOW_RETURN_IF_ERROR(parameters_.Take(request));
    const sass::TwinLayout& layout = twin_->layout();
    shadow::AllocationMap::View map(shadow::Allocations());
    epoch_ = map.epoch();
    const auto find = [&](uint64_t pointer) { return map.Find(pointer); };
    filled_ = FillBounds(
        {layout, twin_->variable_roots(), twin_->Shared(request.shared_bytes).end(), map, find},
        parameters_.bytes(), header_);
    if (filled_.searches && Twin::DeviceHeapInUse()) {
      return absl::UnimplementedError("it may use memory from malloc in a kernel");
    }
    if (!filled_.searches && !layout.mirror_offset && !layout.has_tiles) return absl::OkStatus();
    const std::optional<abi::MapSnapshot> snapshot = map.Snapshot();
    if (!snapshot) return absl::ResourceExhaustedError("there were too many live allocations");
    header_.snapshot = *snapshot;
    return absl::OkStatus();
  }

  // Gives the launch its place in the history.
  void Record(const LaunchRequest& request, Context& context) {
    const sass::TwinLayout& layout = twin_->layout();
    abi::LaunchHeader header = header_;
    context.FillAddresses(header);
    header.launch =
        TheMonitor().history().Add({.twin = twin_,
                                    .launched_at = report::CaptureStack(report::NativeDepth::kDeep),
                                    .forward_at = request.forward_at,
                                    .epoch = epoch_,
                                    .shared = twin_->Shared(request.shared_bytes)},
                                   parameters_.bytes().first(layout.slots_offset));
    std::memcpy(&parameters_.bytes()[layout.header_offset], &header, sizeof header);
  }

 private:
  std::shared_ptr<Twin> twin_;
  Parameters parameters_;
  Filled filled_;
  shadow::Epoch epoch_ = 0;
  abi::LaunchHeader header_{};
};

// Returns whether it launched a twin. If not, the kernel needs none.
absl::StatusOr<bool> LaunchTwin(Kernel& kernel, const LaunchRequest& request, Submit submit) {
  const std::shared_ptr<Context> context = ContextOf(request.stream);
  if (!context) return absl::FailedPreconditionError("its context is unknown");
  CUSHADOW_ASSIGN_OR_RETURN(std::shared_ptr<Twin> twin, kernel.TwinIn(context, std::nullopt));
  if (twin->function() == nullptr) return false;
  CUSHADOW_RETURN_IF_ERROR(context->Prepare());
  std::optional<Binding> binding(twin);
  CUSHADOW_RETURN_IF_ERROR(binding->Fill(request));
  if (binding->fastest() != twin->layout().variant) {
    twin = kernel.TwinIn(context, binding->fastest()).value_or(twin);
    CUSHADOW_RETURN_IF_ERROR(binding.emplace(twin).Fill(request));
  }
  CUSHADOW_RETURN_IF_ERROR(kernel.Refresh(*twin, request.function, request.stream));
  binding->Record(request, *context);
  // Counted first: the monitor may end the process before the driver has returned.
  Coverage& coverage = TheMonitor().coverage();
  coverage.CountChecked(1);
  const CUresult result = submit(twin->function(), binding->arguments(), nullptr);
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
  // A captured kernel is counted when its graph is launched.
  if (IsCapturing(request.stream)) return original();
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
  Coverage& coverage = TheMonitor().coverage();
  if (launched.ok()) {
    coverage.CountChecked(1);
  } else {
    coverage.CountUnchecked(kernel ? kernel->name() : "(unnamed)", launched.status().message());
  }
  return result;
}

}  // namespace cushadow::launch
