#include "launch/graphs/graph_kernel.h"

#include <algorithm>

#include "base/status.h"
#include "launch/binding.h"
#include "launch/devices.h"
#include "launch/driver.h"
#include "launch/guarded.h"
#include "launch/kernels.h"
#include "launch/monitor.h"
#include "launch/selection.h"

namespace cushadow::launch {

GraphKernel::GraphKernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& launch,
                         std::shared_ptr<Context> context, uint64_t replay)
    : node_(node),
      launch_(launch),
      context_(std::move(context)),
      replay_(replay),
      kernel_(AllKernels().Get(Function())) {
  status_ = Prepare();
  if (!needs_twin_) pinned_.recorded_at = report::CaptureStack();
}

GraphKernel::~GraphKernel() {
  for (const Installed& each : installed_) {
    if (each.record) TheMonitor().history().Release(*each.record);
  }
  AllStamps().Return(stamp_);
}

uint64_t GraphKernel::RecordId(Edition edition) {
  std::optional<uint64_t>& record = installed_[static_cast<int>(edition)].record;
  if (!record) {
    record = TheMonitor().history().Keep({{.name = shared_name(),
                                           .launched_at = pinned_.recorded_at,
                                           .device = DeviceOf(context_.get()),
                                           .checked = status_.ok()}},
                                         {});
  }
  return *record;
}

CUfunction GraphKernel::Function() const {
  return launch_.func != nullptr ? launch_.func : reinterpret_cast<CUfunction>(launch_.kern);
}

absl::Status GraphKernel::Prepare() {
  if (HasStoodDown()) return absl::AbortedError(kStoodDown);
  if (!context_ || replay_ == 0)
    return absl::FailedPreconditionError("its graph's context could not be prepared");
  if (launch_.ctx != nullptr && launch_.ctx != context_->handle()) {
    return absl::UnimplementedError("it belongs to another context than its graph");
  }
  CUSHADOW_ASSIGN_OR_RETURN(const std::shared_ptr<Twin> twin,
                            kernel_->TwinIn(context_, std::nullopt));
  if (twin->function() == nullptr) return absl::OkStatus();
  Parameters parameters(twin->layout());
  CUSHADOW_RETURN_IF_ERROR(parameters.Take(launch_.kernelParams, launch_.extra));
  bytes_.assign(parameters.original().begin(), parameters.original().end());
  for (const sass::Parameter& each : twin->layout().parameters)
    arguments_.push_back(bytes_.data() + each.offset);
  launch_.kernelParams = arguments_.data();
  launch_.extra = nullptr;
  std::optional<Pinned> captured = AllCaptures().Find(kernel_.get(), bytes_);
  pinned_ = captured ? *std::move(captured)
                     : PinNow(bytes_, twin->variable_roots(), DeviceOf(context_.get()));
  reads_constants_ = twin->has_constants();
  needs_twin_ = true;
  return absl::OkStatus();
}

absl::Status GraphKernel::Install(Apply apply, Edition edition) {
  std::vector<shadow::Range> reaches;
  std::vector<report::Allocation> departed;
  {
    shadow::AllocationMap::View map(shadow::Allocations());
    for (const Pin& pin : pinned_.pins) {
      const shadow::Range reach = reaches.emplace_back(pin.Reach(map));
      if (reach.begin == reach.end) departed.push_back(map.Departed(pin.target));
    }
  }
  const auto find = [&](const auto& /*map*/, uint64_t pointer) -> std::optional<shadow::Range> {
    const auto pin = std::ranges::find(pinned_.pins, pointer, &Pin::pointer);
    return pin == pinned_.pins.end() ? std::nullopt
                                     : std::optional(reaches[pin - pinned_.pins.begin()]);
  };
  const LaunchRequest request{Function(),           nullptr, launch_.sharedMemBytes,
                              launch_.kernelParams, nullptr, pinned_.forward_at,
                              pinned_.device};
  Binding binding;
  CUSHADOW_RETURN_IF_ERROR(binding.Bind(*kernel_, context_, request, pinned_.recorded_at, find));
  std::shared_ptr<Twin> twin = binding.twin();
  const bool left_out = !kernel_->selected() && TheSelection().otherwise() == Treatment::kSkip;
  const bool bare = (edition == Edition::kQuiet || left_out) && twin->layout().has_checks();
  if (bare) {
    CUSHADOW_ASSIGN_OR_RETURN(twin, kernel_->TwinIn(context_, kBare));
  }
  kernel_->CopyAttributes(*twin, Function());
  LaunchRecord record{binding.Facts(request, pinned_.switched_at), stamp_};
  record.checked = !bare;
  record.departed = std::move(departed);
  History& history = TheMonitor().history();
  std::optional<uint64_t> id = history.Keep(std::move(record), binding.RecordedBytes());

  CUDA_KERNEL_NODE_PARAMS launch = launch_;
  launch.func = twin->function();
  launch.kern = nullptr;
  launch.kernelParams = binding.Arguments(*context_, *id, stamp_, replay_);
  const CUresult result = apply(launch);
  if (result == CUDA_SUCCESS) {
    Installed& installed = installed_[static_cast<int>(edition)];
    std::swap(installed.record, id);
    installed.twin = std::move(twin);
    reaches_ = std::move(reaches);
    operands_ = binding.operands();
  }
  if (id) history.Release(*id);
  return DriverStatus(result, "put its twin in a graph");
}

void GraphKernel::InstallTwin(Apply apply) {
  if (needs_twin_) status_ = Install(apply, Edition::kOwn);
}

bool GraphKernel::InstallQuiet(Apply apply) {
  return !installed() || Install(apply, Edition::kQuiet).ok();
}

CUresult GraphKernel::InstallOriginal(Apply apply) { return apply(launch_); }

void GraphKernel::Withdraw(Apply apply, const absl::Status& reason) {
  if (!installed()) return;
  status_ = reason;
  if (InstallOriginal(apply) == CUDA_SUCCESS) NoteWithdrawn(reason);
}

void GraphKernel::NoteWithdrawn(const absl::Status& reason) {
  if (!installed()) return;
  status_ = reason;
  needs_twin_ = reads_constants_ = false;
  reaches_.clear();
  for (Installed& each : installed_) each.twin = nullptr;
}

bool GraphKernel::Outdated(shadow::AllocationMap::View& map) const {
  return installed() && !std::ranges::equal(pinned_.pins, reaches_, {},
                                            [&](const Pin& pin) { return pin.Reach(map); });
}

bool GraphKernel::Dangling() const {
  return std::ranges::any_of(reaches_,
                             [](shadow::Range range) { return range.begin == range.end; });
}

}  // namespace cushadow::launch
