#include "launch/graphs/executable.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/cleanup/cleanup.h"
#include "base/guarded.h"
#include "base/status.h"
#include "launch/coverage/coverage.h"
#include "launch/coverage/sampler.h"
#include "launch/coverage/selection.h"
#include "launch/driver/devices.h"
#include "launch/driver/driver.h"
#include "launch/driver/streams.h"
#include "launch/monitor/history.h"
#include "launch/values/values.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

CUresult SetInExecutable(CUgraphExec handle, const GraphKernel& kernel,
                         const CUDA_KERNEL_NODE_PARAMS& launch) {
  return CUSHADOW_DRIVER_OR_FIRST(cuGraphExecKernelNodeSetParams, handle, kernel.node(), &launch);
}

void AddTo(ReplayOrder& order, const GraphKernel& kernel) {
  order.AddNode(&kernel, kernel.footprint(), kernel.captured(), {.kernel = kernel.shared_name()});
}

}  // namespace

Executable::Executable(CUgraph graph, bool device_launches)
    : graph(graph),
      context_(AllContexts().Current()),
      replay_(context_ ? context_->TakeReplaySlot() : ReplaySlot()),
      device_launches_(device_launches) {
  if (!device_launches || replay_.record == nullptr) return;
  standing_replay_ =
      TheHistory().Keep({{.epoch = kPresentEpoch, .launched_at = report::CaptureStack()}}, {});
  *replay_.record = {abi::kEmptySnapshot, *standing_replay_};
}

Executable::~Executable() {
  NoteChange();
  if (standing_replay_) TheHistory().Release(*standing_replay_);
  if (replay_.address != 0) context_->ReturnReplaySlot(replay_);
}

void Executable::NoteChange() {
  if (quiet_ != nullptr && !context_->destroyed()) CUSHADOW_DRIVER(cuGraphExecDestroy)(quiet_);
  quiet_ = nullptr;
  edition_ = Edition::kOwn;
  memory_.reset();
  order_.reset();
  races_.ForgetNodes();
  ForgetPlans();
}

void Executable::ForgetPlans() {
  values_.Forget();
  for (std::optional<ReplayPlan>& plan : plans_) plan.reset();
}

void Executable::MakeQuietEdition(CUgraphExec handle) {
  bool possible = replay_.address != 0 && !device_launches_ && TheSelection().varies() &&
                  std::ranges::all_of(parts_, [](const auto& each) { return each.second.plain; });
  EachKernel(parts_,
             [&](GraphKernel& kernel) { possible &= kernel.status().ok() || !kernel.installed(); });
  if (!possible) return;
  const absl::Cleanup restore = [&] { PutOriginalsIn(parts_); };
  EachKernel(parts_, [&](GraphKernel& kernel) {
    possible &= kernel.InstallQuiet([&](const auto& launch) { return SetInGraph(kernel, launch); });
  });
  cuuint64_t flags = 0;
  CUSHADOW_DRIVER(cuGraphExecGetFlags)(handle, &flags);
  flags &= CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
  if (possible &&
      CUSHADOW_DRIVER(cuGraphInstantiateWithFlags)(&quiet_, graph, flags) != CUDA_SUCCESS)
    quiet_ = nullptr;
}

CUresult Executable::CopyFrom(CUgraph source, CUgraphNode owner, Call call) {
  GraphParts fresh;
  GraphShape shape;
  Guarded([&] {
    if (owner != nullptr) {
      fresh[owner].ReadChild(source, Setting(source));
    } else {
      shape = GraphShape::Of(source);
      for (CUgraphNode node : shape.nodes) fresh[node].Read(node, Setting(source));
      // Only then can a hint be taken back.
      if (source == graph) LinkKernels(shape.nodes, fresh);
    }
    PutTwinsIn(fresh);
  });
  CUresult result = call();
  if (PutOriginalsIn(fresh) && result != CUDA_SUCCESS) {
    Guarded([&] {
      const absl::Status refusal = DriverStatus(result, "take a graph of twins");
      EachKernel(fresh, [&](GraphKernel& kernel) { kernel.NoteWithdrawn(refusal); });
    });
    result = call();
  }
  if (result == CUDA_ERROR_INVALID_VALUE) Guarded([&] { CheckTransfers(fresh); });
  if (result != CUDA_SUCCESS) return result;
  NoteChange();
  races_.ForgetKernels();
  if (owner == nullptr) {
    parts_ = std::move(fresh);
    shape_ = std::move(shape);
  } else {
    Guarded([&] {
      for (auto& [node, part] : fresh) parts_[node] = std::move(part);
    });
  }
  addressable_ = owner == nullptr && source == graph;
  knows_enabled_ &= owner != nullptr || source == graph;
  if (FollowsValues()) {
    Guarded([&] {
      values_.SetTensors(CapturedTensorsOf(source, owner == nullptr ? parts_.size() : 0));
    });
  }
  // The host may never hear of a replay, and the summary must not look thorough.
  if (device_launches_) Guarded([&] { Plan().Count(1); });
  return result;
}

// After an update from another graph, its nodes cannot be matched with ours.
std::unique_ptr<GraphKernel>* Executable::PlaceOf(CUgraphNode node) {
  if (const auto part = parts_.find(node); part != parts_.end() && !part->second.kernels.empty())
    return &part->second.kernels.back();
  for (auto& [owner, part] : parts_) {
    const auto inner = std::ranges::find(part.kernels, node, &GraphKernel::node);
    if (inner != part.kernels.end()) return &*inner;
  }
  return nullptr;
}

void Executable::Replace(std::unique_ptr<GraphKernel>& place, std::unique_ptr<GraphKernel> fresh) {
  const auto part = parts_.find(fresh->node());
  if (quiet_ != nullptr || part == parts_.end() || !part->second.enabled) NoteChange();
  if (memory_) memory_->Replace(*place, *fresh);
  for (std::optional<ReplayPlan>& plan : plans_) {
    if (plan) plan->Replace(*place, *fresh);
  }
  if (order_) {
    order_->RemoveNode(place.get());
    AddTo(*order_, *fresh);
  }
  races_.Replace(*place, *fresh);
  values_.Forget();
  values_.SetTensors({});
  place = std::move(fresh);
}

CUresult Executable::SetKernel(CUgraphExec handle, CUgraphNode node,
                               const CUDA_KERNEL_NODE_PARAMS& launch, Call call) {
  const CUresult result = call();
  if (result != CUDA_SUCCESS) return result;
  const bool noted = Guarded([&] {
    CUDA_KERNEL_NODE_PARAMS placed = launch;
    if (launch.func != nullptr || launch.ctx == nullptr) placed.ctx = CurrentContext();
    auto kernel = std::make_unique<GraphKernel>(node, placed, Setting(nullptr));
    if (!ShunConstants(*kernel, parts_))
      kernel->InstallTwin([&](const auto& twin) { return SetInExecutable(handle, *kernel, twin); });
    if (std::unique_ptr<GraphKernel>* place = PlaceOf(node))
      return Replace(*place, std::move(kernel));
    NoteChange();
    parts_[node].kernels.push_back(std::move(kernel));
  });
  if (!noted) NoteChange();
  return result;
}

void Executable::SetTransfer(CUgraphNode node, const Transfer& transfer,
                             const GraphCopy::Content& content) {
  const auto inner = std::ranges::find_if(
      parts_, [&](const auto& each) { return each.second.transfers.contains(node); });
  const auto conditional = [](const auto& each) { return each.second.conditional; };
  if (inner == parts_.end() && std::ranges::any_of(parts_, conditional))
    return;  // It is in a body.
  (inner != parts_.end() ? inner->second : parts_[node])
      .transfers.insert_or_assign(node, GraphCopy(transfer, DeviceOf(context_.get())))
      .first->second.SetContent(content);
  values_.SetTensors({});
  NoteChange();
}

void Executable::SetEvent(CUgraphNode node, CUevent event, bool recorded) {
  (recorded ? parts_[node].recorded : parts_[node].awaited) = {event};
  NoteChange();
}

void Executable::SetEnabled(CUgraphNode node, bool enabled) {
  const auto part = parts_.find(node);
  if (part != parts_.end()) part->second.enabled = enabled;
  knows_enabled_ &= part != parts_.end();
  NoteChange();
}

void Executable::ForgetNode(CUgraphNode node) {
  addressable_ &= !parts_.contains(node);
  EachKernel(parts_, [&](GraphKernel& kernel) { addressable_ &= kernel.node() != node; });
}

CUgraphExec Executable::BeforeReplay(CUgraphExec handle, CUstream stream) {
  last_replay_.reset();
  if (replay_.address != 0 && !IsCheckingDisabled()) Guarded([&] { Prepare(handle, stream); });
  if (IsCheckingDisabled()) Withdraw(handle, absl::AbortedError(kCheckingDisabled));
  Plan().Count(1);
  return edition_ == Edition::kQuiet ? quiet_ : handle;
}

void Executable::Withdraw(CUgraphExec handle, const absl::Status& reason) {
  NoteChange();
  EachKernel(parts_, [&](GraphKernel& kernel) {
    kernel.Withdraw(
        [&](const auto& launch) {
          return addressable_ ? SetInExecutable(handle, kernel, launch) : CUDA_ERROR_NOT_SUPPORTED;
        },
        reason);
  });
}

CUresult Executable::Replay(CUstream stream, Call call) {
  if (!FollowsValues()) return call();
  const bool own = edition_ == Edition::kOwn && knows_enabled_ && !device_launches_ && last_replay_;
  return values_.Replay({context_, shape_, parts_, own}, stream, call);
}

void Executable::CancelReplay() {
  Plan().Count(-1);
  if (last_replay_) TheHistory().Cancel(*last_replay_);
}

void Executable::Prepare(CUgraphExec handle, CUstream stream) {
  // A default stream is the current context's, which may be a green one.
  CUcontext current = CurrentContext();
  const ScopedContext scope(
      AllContexts().WithoutGreen(current) == context_->handle() ? current : context_->handle());
  if (!memory_ || memory_->HasChanged()) {
    memory_.emplace(parts_);
    if (!device_launches_) RenewBounds(handle);
    if (!CheckTransfers(parts_)) memory_.reset();
    order_.reset();
    values_.Forget();
  }
  unseen_ |= memory_ && memory_->has_dangling();
  ChooseEdition(stream);
  if (!order_ || order_->stream() != stream) PlanOrder(stream);
  const report::StackId here = report::CaptureStack();
  const shadow::StreamOrder::Mark mark = order_->Queue(after_last_, here);
  const auto install = [&](GraphKernel& kernel, const Measurement* measurement) {
    Reinstall(handle, kernel, measurement);
  };
  races_.Note(context_, mark, here, edition_ == Edition::kQuiet,
              addressable_ && !device_launches_ ? std::optional<ReplayRaces::Install>(install)
                                                : std::nullopt);
  if (const absl::Status status = Announce(stream, mark, here); !status.ok())
    return Withdraw(handle, status);
  for (GraphKernel* kernel : Plan().constant_readers()) {
    if (!kernel->ReadsWrittenConstants()) continue;
    if (const absl::Status status = kernel->Refresh(edition_, stream); !status.ok())
      return Withdraw(handle, status);
  }
  context_->NoteTwinLaunch();
}

ReplayPlan& Executable::Plan() {
  std::optional<ReplayPlan>& plan = plans_[static_cast<int>(edition_)];
  return plan ? *plan : plan.emplace(shape_, parts_, edition_);
}

void Executable::ChooseEdition(CUstream stream) {
  const Treatment treatment = TheSelection().Next(Plan().selected());
  // The driver runs one executable's replays in turn. Only a stream orders those of two.
  const shadow::StreamKey key = StreamKeyOf(stream);
  if (std::exchange(last_stream_, key).value_or(key) != key) {
    if (quiet_ != nullptr) NoteChange();
    if (std::exchange(ran_quietly_, false)) context_->AwaitTwins(std::chrono::seconds(5));
  }
  if (quiet_ == nullptr) return;
  bool check = treatment == Treatment::kCheck || (treatment == Treatment::kWatch && unseen_);
  if (!check && treatment == Treatment::kWatch && TheSampler().Draw()) {
    check = true;
    TheSampler().Pay(Plan().Duration() / 4);
  }
  unseen_ &= !check;
  ran_quietly_ |= !check;
  edition_ = check ? Edition::kOwn : Edition::kQuiet;
}

void Executable::PlanOrder(CUstream stream) {
  order_.emplace(stream);
  races_.Plan(shape_, parts_, stream);
  for (const auto& [owner, part] : parts_) {
    if (!part.enabled || part.conditional) continue;
    order_->AddEvents(part.awaited, part.recorded);
    for (const auto& kernel : part.kernels) AddTo(*order_, *kernel);
    for (const auto& [node, transfer] : part.transfers)
      order_->AddNode(node, transfer.footprint(), transfer.captured(), {.call = transfer.call()});
  }
}

void Executable::Reinstall(CUgraphExec handle, GraphKernel& kernel,
                           const Measurement* measurement) {
  const auto apply = [&](const auto& launch) { return SetInExecutable(handle, kernel, launch); };
  ForgetPlans();
  kernel.InstallTwin(apply, measurement);
  if (!kernel.status().ok()) kernel.Withdraw(apply, kernel.status());
}

void Executable::RenewBounds(CUgraphExec handle) {
  std::vector<GraphKernel*> outdated;
  EachKernel(parts_, [&](GraphKernel& kernel) {
    if (kernel.Outdated() && (addressable_ || !kernel.IsStillSafe())) outdated.push_back(&kernel);
  });
  if (!outdated.empty()) ForgetPlans();
  unseen_ |= !outdated.empty();
  for (GraphKernel* kernel : outdated) {
    if (addressable_) {
      Reinstall(handle, *kernel, nullptr);
    } else {
      kernel->GiveUp(
          absl::UnimplementedError("its memory changed after its graph was updated from another"));
    }
  }
  EachKernel(parts_, [&](GraphKernel& kernel) { memory_.value().NoteIfDangling(kernel); });
}

// A write in stream order costs about as much as a launch. Once the last replay has ended, the host
// can make it itself.
absl::Status Executable::Announce(CUstream stream, shadow::StreamOrder::Mark mark,
                                  report::StackId replayed_at) {
  CUSHADOW_RETURN_IF_ERROR(context_->Prepare());
  const std::optional<shadow::StreamOrder::Mark> last = std::exchange(last_mark_, mark);
  ReplayPlan& plan = Plan();
  const bool direct = plan.stamps_all() && (!last || shadow::Order().HasEnded(*last));
  if (direct) plan.ClearFirstStamps();
  LaunchFacts facts{.outline = plan.ShareOutline(),
                    .mark = std::move(mark),
                    .launched_at = replayed_at,
                    .stamped = !direct};
  const bool quiet = edition_ == Edition::kQuiet;
  std::optional<abi::MapSnapshot> snapshot;
  {
    shadow::MapView map;
    facts.epoch = map.epoch();
    snapshot = quiet ? abi::MapSnapshot() : map.Snapshot();
  }
  if (!snapshot) return absl::ResourceExhaustedError(kMapIsFull);
  last_replay_ = TheHistory().Add(std::move(facts), {});
  const abi::Replay replay{*snapshot, *last_replay_};
  if (!direct) return AnnounceInOrder(stream, replay);
  if (!device_launches_) *replay_.record = replay;
  return absl::OkStatus();
}

absl::Status Executable::AnnounceInOrder(CUstream stream, const abi::Replay& replay) {
  const auto words = std::bit_cast<std::array<uint64_t, sizeof replay / sizeof(uint64_t)>>(replay);
  std::array<CUstreamBatchMemOpParams, words.size() + 1> writes{};
  for (size_t i = 0; i < writes.size(); ++i) {
    const bool stamps = i == words.size();  // With no time, which is not to be had here.
    writes[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
    writes[i].writeValue.address = stamps ? context_->AddressOf(Stamps::OfLaunch(replay.launch))
                                          : replay_.address + i * sizeof(uint64_t);
    writes[i].writeValue.value64 = stamps ? 1 : words[i];
  }
  const bool only_stamps = edition_ == Edition::kQuiet || device_launches_;
  const std::span needed = std::span(writes).last(only_stamps ? 1 : writes.size());
  return DriverStatus(CUSHADOW_DRIVER(cuStreamBatchMemOp)(stream, needed.size(), needed.data(), 0),
                      "announce its replay");
}

}  // namespace cushadow::launch
