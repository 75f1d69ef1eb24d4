#include "launch/graphs/graph_kernel.h"

#include <algorithm>

#include "base/guarded.h"
#include "base/status.h"
#include "launch/coverage/selection.h"
#include "launch/driver/devices.h"
#include "launch/driver/driver.h"
#include "launch/eager/launch_request.h"
#include "launch/monitor/history.h"
#include "launch/monitor/progress.h"
#include "launch/twins/kernels.h"
#include "launch/values/values.h"
#include "shadow/map_view.h"

namespace cushadow::launch {

GraphKernel::GraphKernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& launch,
                         const GraphSetting& setting)
    : node_(node),
      launch_(launch),
      context_(setting.context),
      replay_(setting.replay),
      kernel_(AllKernels().Get(Function())) {
  status_ = Prepare(setting);
  if (!needs_twin_) captured_.recorded_at = report::CaptureStack();
}

GraphKernel::~GraphKernel() {
  for (const Installed& each : installed_) {
    if (each.history_id) TheHistory().Release(*each.history_id);
  }
  AllStamps().Return(stamp_);
}

uint64_t GraphKernel::HistoryId(Edition edition) {
  std::optional<uint64_t>& id = installed_[static_cast<int>(edition)].history_id;
  if (!id) {
    id = TheHistory().Keep({{.name = shared_name(),
                             .launched_at = captured_.recorded_at,
                             .device = DeviceOf(context_.get()),
                             .checked = status_.ok()}},
                           {});
  }
  return *id;
}

CUfunction GraphKernel::Function() const {
  return launch_.func != nullptr ? launch_.func : reinterpret_cast<CUfunction>(launch_.kern);
}

bool GraphKernel::IsUpdatedByDevice() const {
  CUkernelNodeAttrValue value{};
  return CUSHADOW_DRIVER(cuGraphKernelNodeGetAttribute)(
             node_, CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE, &value) == CUDA_SUCCESS &&
         value.deviceUpdatableKernelNode.deviceUpdatable != 0;
}

// The driver gives a node to the current context, which decides a green one's share of the GPU.
CUresult GraphKernel::InOwnContext(Apply apply, const CUDA_KERNEL_NODE_PARAMS& launch) const {
  if (launch_.ctx == nullptr || launch_.ctx == CurrentContext()) return apply(launch);
  const ScopedContext scope(launch_.ctx);
  return apply(launch);
}

absl::Status GraphKernel::Prepare(const GraphSetting& setting) {
  if (IsCheckingDisabled()) return absl::AbortedError(kCheckingDisabled);
  if (!context_ || replay_ == 0)
    return absl::FailedPreconditionError("its graph's context could not be prepared");
  if (launch_.ctx != nullptr && AllContexts().WithoutGreen(launch_.ctx) != context_->handle()) {
    return absl::UnimplementedError("it belongs to another context than its graph");
  }
  if (IsUpdatedByDevice()) return absl::UnimplementedError("the device may change its arguments");
  CUSHADOW_ASSIGN_OR_RETURN(const std::shared_ptr<Twin> twin,
                            kernel_->TwinIn(context_, std::nullopt, MayLoadInto));
  if (twin->function() == nullptr) return absl::OkStatus();
  if (setting.device_launches && twin->has_constants())
    return absl::UnimplementedError("it reads constants, and the device may launch its graph");
  Parameters parameters(twin->layout());
  CUSHADOW_RETURN_IF_ERROR(parameters.Take(launch_.kernelParams, launch_.extra));
  bytes_.assign(parameters.original().begin(), parameters.original().end());
  for (const sass::Parameter& each : twin->layout().parameters)
    arguments_.push_back(bytes_.data() + each.offset);
  launch_.kernelParams = arguments_.data();
  launch_.extra = nullptr;
  std::optional<CapturedNode> captured =
      AllCapturedNodes().Find(setting.source, kernel_.get(), bytes_);
  captured_ = captured ? *std::move(captured)
                       : CaptureNow(bytes_, twin->variable_roots(), DeviceOf(context_.get()));
  reads_constants_ = twin->has_constants();
  takes_tile_hints_ = twin->layout().has_tiles && !setting.device_launches;
  needs_twin_ = true;
  if (setting.device_launches && ProcessOptions().deep()) TracedLaunch::NoteInGraph(*twin, Shape());
  for (const CUlaunchAttributeID id :
       {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION}) {
    // The first word of each is 0 unless it is set.
    if (CUlaunchAttribute each{.id = id};
        FollowsValues() &&
        CUSHADOW_DRIVER(cuGraphKernelNodeGetAttribute)(node_, id, &each.value) == CUDA_SUCCESS &&
        each.value.clusterDim.x != 0)
      attributes_.push_back(each);
  }
  return absl::OkStatus();
}

void GraphKernel::Follow(const GraphKernel& before) {
  if (takes_tile_hints_) hinted_ = before.captured_.pointers;
}

bool GraphKernel::HintsHold() const {
  shadow::MapView map;
  for (size_t i = 0; i < hints_.size(); ++i) {
    if (!hints_[i].empty() && hinted_[i].Reach(map) != hints_[i]) return false;
  }
  return true;
}

LaunchShape GraphKernel::Shape() const {
  return {kernel_.get(),
          {launch_.gridDimX, launch_.gridDimY, launch_.gridDimZ, launch_.blockDimX,
           launch_.blockDimY, launch_.blockDimZ},
          launch_.sharedMemBytes};
}

void GraphKernel::NoteUntraced() const {
  if (installed()) TracedLaunch::NoteInGraph(*twin(), Shape());
}

CUresult GraphKernel::Launch(const Twin& twin, void** arguments, CUstream stream) {
  const CUlaunchConfig config{launch_.gridDimX,       launch_.gridDimY,
                              launch_.gridDimZ,       launch_.blockDimX,
                              launch_.blockDimY,      launch_.blockDimZ,
                              launch_.sharedMemBytes, stream,
                              attributes_.data(),     static_cast<unsigned>(attributes_.size())};
  return CUSHADOW_DRIVER(cuLaunchKernelEx)(&config, twin.function(), arguments, nullptr);
}

std::optional<GraphKernel::Bound> GraphKernel::BindTraced(Binding& binding, const Job& job) {
  // The witnesses of a measured node must come from the installed twin.
  if (!measured_) {
    binding.trace() = TracedLaunch::Begin(context_, *twin(), Shape());
    if (!binding.trace()) return std::nullopt;
    if (absl::StatusOr<Bound> bound = Bind(binding, Edition::kOwn, nullptr); bound.ok()) {
      binding.trace()->NoteReplay(job.work.queued_at);
      if (kernel_->Refresh(*bound->twin, Function(), job.stream).ok()) return *std::move(bound);
      TheHistory().Release(bound->history_id);
    }
  }
  NoteUntraced();
  return std::nullopt;
}

CUresult GraphKernel::RunAlone(const Job& job) {
  Binding binding(Binding::Repeats::kYes);
  std::optional<Bound> traced;
  Guarded([&] { traced = BindTraced(binding, job); });
  if (!traced) {
    absl::InlinedVector<void*, 48> arguments;
    for (const sass::Parameter& each : twin()->layout().parameters)
      arguments.push_back(&twin_bytes_[each.offset]);
    arguments.push_back(&twin_bytes_[twin()->layout().header_offset]);
    return FollowValues(job, [&] { return Launch(*twin(), arguments.data(), job.stream); });
  }
  const CUresult result = FollowValues(job, [&] {
    const CUresult ready = binding.trace()->Restart(job.stream);
    return ready == CUDA_SUCCESS ? Launch(*traced->twin, traced->arguments, job.stream) : ready;
  });
  Guarded([&] {
    if (result == CUDA_SUCCESS) TracedLaunch::Finish(std::move(binding.trace()));
    TheHistory().Release(traced->history_id);
  });
  return result;
}

absl::StatusOr<GraphKernel::Bound> GraphKernel::Bind(Binding& binding, Edition edition,
                                                     const Measurement* measurement) {
  captured_.FollowSuccessors();
  std::vector<shadow::Range> reaches;
  std::vector<report::Allocation> departed;
  std::vector<shadow::RootValue> values;
  for (const CapturedPointer& each : captured_.pointers) {
    {
      shadow::MapView map;
      reaches.push_back(each.Reach(map));
    }
    const bool gone = reaches.back().empty();
    if (gone) departed.push_back(shadow::Allocations().Departed(each.target));
    if (each.target.tensor) values.push_back({each.pointer, false, each.target, each.rival, gone});
  }
  const auto find = [&](const auto& /*map*/, Address pointer) -> std::optional<shadow::Range> {
    const auto each = std::ranges::find(captured_.pointers, pointer, &CapturedPointer::pointer);
    return each == captured_.pointers.end()
               ? std::nullopt
               : std::optional(reaches[each - captured_.pointers.begin()]);
  };
  std::vector<shadow::Range> hints;
  for (const CapturedPointer& each : hinted_) {
    shadow::MapView map;
    hints.push_back(each.Reach(map));
  }
  if (takes_tile_hints_) {
    binding.OfferTileHints(reaches);
    binding.OfferTileHints(hints);
  }
  LaunchRequest request{Function(),           nullptr, launch_.sharedMemBytes,
                        launch_.kernelParams, nullptr, captured_.activity,
                        captured_.device};
  request.call = captured_.call;
  request.sizes = Shape().sizes;
  CUSHADOW_RETURN_IF_ERROR(binding.Bind(*kernel_, context_, request, captured_.recorded_at, find));
  if (measurement != nullptr) binding.Measure(*measurement, request);
  std::shared_ptr<Twin> twin = binding.twin();
  if (twin->layout().hints() == 0) hints.clear();
  const bool left_out = !kernel_->selected() && TheSelection().otherwise() == Treatment::kSkip;
  const bool bare = (edition == Edition::kQuiet || left_out) && twin->layout().has_checks();
  if (bare) {
    CUSHADOW_ASSIGN_OR_RETURN(twin, kernel_->TwinIn(context_, kBare, MayLoadInto));
  }
  kernel_->CopyAttributes(*twin, Function());
  PastLaunch past{binding.Facts(request, captured_.switched_at), stamp_};
  past.checked = !bare;
  past.departed = std::move(departed);
  past.roots = std::move(values);
  const uint64_t id = TheHistory().Keep(std::move(past), binding.BytesToKeep());
  return Bound{std::move(twin), id, binding.Arguments(*context_, id, stamp_, replay_),
               std::move(reaches), std::move(hints)};
}

absl::Status GraphKernel::Install(Apply apply, Edition edition, const Measurement* measurement) {
  Binding binding(Binding::Repeats::kYes);
  CUSHADOW_ASSIGN_OR_RETURN(Bound bound, Bind(binding, edition, measurement));
  std::optional<uint64_t> id = bound.history_id;
  CUDA_KERNEL_NODE_PARAMS launch = launch_;
  launch.func = bound.twin->function();
  launch.kern = nullptr;
  launch.kernelParams = bound.arguments;
  const CUresult result = InOwnContext(apply, launch);
  if (result == CUDA_SUCCESS) {
    Installed& installed = installed_[static_cast<int>(edition)];
    std::swap(installed.history_id, id);
    installed.twin = std::move(bound.twin);
    reaches_ = std::move(bound.reaches);
    if (edition == Edition::kOwn) hints_ = std::move(bound.hints);
    measured_ = measurement != nullptr;
    footprint_ = binding.footprint();
    if (FollowsValues() && edition == Edition::kOwn)
      twin_bytes_.assign(binding.AllBytes().begin(), binding.AllBytes().end());
  }
  if (id) TheHistory().Release(*id);
  return DriverStatus(result, "put its twin in a graph");
}

void GraphKernel::InstallTwin(Apply apply, const Measurement* measurement) {
  if (needs_twin_) status_ = Install(apply, Edition::kOwn, measurement);
}

bool GraphKernel::InstallQuiet(Apply apply) {
  return !installed() || Install(apply, Edition::kQuiet).ok();
}

CUresult GraphKernel::InstallOriginal(Apply apply) { return InOwnContext(apply, launch_); }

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
  hints_.clear();
  for (Installed& each : installed_) each.twin = nullptr;
}

bool GraphKernel::Outdated() {
  const auto differs = [&] {
    shadow::MapView map;
    return !std::ranges::equal(captured_.pointers, reaches_, {},
                               [&](const CapturedPointer& each) { return each.Reach(map); });
  };
  if (!installed()) return false;
  if (!HintsHold()) return true;
  if (std::ranges::none_of(reaches_, &shadow::Range::empty) && !differs()) return false;
  captured_.FollowSuccessors();
  return differs();
}

bool GraphKernel::IsStillSafe() const {
  if (!HintsHold()) return false;
  shadow::MapView map;
  return std::ranges::equal(
      captured_.pointers, reaches_, [&](const CapturedPointer& each, shadow::Range then) {
        const shadow::Range now = each.Reach(map);
        return now.begin <= then.begin && then.end <= now.end && (now.denials & ~then.denials) == 0;
      });
}

std::vector<const CapturedPointer*> GraphKernel::Dangling() const {
  std::vector<const CapturedPointer*> dangling;
  for (size_t i = 0; i < reaches_.size(); ++i) {
    if (reaches_[i].empty()) dangling.push_back(&captured_.pointers[i]);
  }
  return dangling;
}

}  // namespace cushadow::launch
