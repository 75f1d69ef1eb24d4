#include "launch/graphs/executable.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "launch/devices.h"
#include "launch/driver.h"
#include "launch/guarded.h"
#include "launch/monitor.h"
#include "launch/sampler.h"
#include "launch/selection.h"
#include "launch/streams.h"

namespace cushadow::launch {
namespace {

CUresult SetInExecutable(CUgraphExec handle, const GraphKernel& kernel,
                         const CUDA_KERNEL_NODE_PARAMS& launch) {
  return CUSHADOW_DRIVER_OR_FIRST(cuGraphExecKernelNodeSetParams, handle, kernel.node(), &launch);
}

}  // namespace

Executable::Executable(CUgraph graph)
    : graph(graph),
      context_(AllContexts().Current()),
      replay_(context_ ? context_->TakeReplaySlot() : 0) {}

Executable::~Executable() {
  NoteChange();
  if (replay_ != 0) context_->ReturnReplaySlot(replay_);
}

void Executable::NoteChange() {
  if (quiet_ != nullptr && !context_->destroyed()) CUSHADOW_DRIVER(cuGraphExecDestroy)(quiet_);
  quiet_ = nullptr;
  edition_ = Edition::kOwn;
  watched_frees_.reset();
  ForgetPlans();
}

void Executable::ForgetPlans() {
  for (std::optional<ReplayPlan>& plan : plans_) plan.reset();
}

void Executable::MakeQuietEdition(CUgraphExec handle) {
  bool possible = replay_ != 0 && TheSelection().varies() &&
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
    if (owner == nullptr) shape = GraphShape::Of(source);
    for (CUgraphNode node : NodesOf(source))
      fresh[owner != nullptr ? owner : node].Read(node, context_, replay_);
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
  if (owner == nullptr) {
    parts_ = std::move(fresh);
    shape_ = std::move(shape);
  } else {
    Guarded([&] {
      for (auto& [node, part] : fresh) parts_[node] = std::move(part);
    });
  }
  addressable_ = owner == nullptr && source == graph;
  return result;
}

CUresult Executable::SetKernel(CUgraphExec handle, CUgraphNode node,
                               const CUDA_KERNEL_NODE_PARAMS& launch, Call call) {
  const CUresult result = call();
  if (result != CUDA_SUCCESS) return result;
  NoteChange();
  Guarded([&] {
    auto kernel = std::make_unique<GraphKernel>(node, launch, context_, replay_);
    if (!ShunConstants(*kernel, parts_))
      kernel->InstallTwin([&](const auto& twin) { return SetInExecutable(handle, *kernel, twin); });
    // After an update from another graph, its nodes cannot be matched with ours.
    std::unique_ptr<GraphKernel>* place = nullptr;
    for (auto& each : parts_[node].kernels) place = &each;
    for (auto& [owner, part] : parts_) {
      for (size_t i = 0; place == nullptr && i < part.kernels.size(); ++i) {
        if (part.kernels[i]->node() == node) place = &part.kernels[i];
      }
    }
    (place != nullptr ? *place : parts_[node].kernels.emplace_back()) = std::move(kernel);
  });
  return result;
}

void Executable::SetTransfer(CUgraphNode node, const Transfer& transfer) {
  const auto inner = std::ranges::find_if(
      parts_, [&](const auto& each) { return each.second.transfers.contains(node); });
  (inner != parts_.end() ? inner->second : parts_[node])
      .transfers.insert_or_assign(node, GraphCopy(transfer, DeviceOf(context_.get())));
  NoteChange();
}

void Executable::SetEvent(CUgraphNode node, CUevent event, bool recorded) {
  (recorded ? parts_[node].recorded : parts_[node].awaited) = {event};
  NoteChange();
}

void Executable::SetEnabled(CUgraphNode node, bool enabled) {
  if (const auto part = parts_.find(node); part != parts_.end()) part->second.enabled = enabled;
  NoteChange();
}

void Executable::ForgetNode(CUgraphNode node) {
  addressable_ &= !parts_.contains(node);
  EachKernel(parts_, [&](GraphKernel& kernel) { addressable_ &= kernel.node() != node; });
}

CUgraphExec Executable::BeforeReplay(CUgraphExec handle, CUstream stream) {
  last_replay_.reset();
  if (replay_ != 0 && !HasStoodDown()) Guarded([&] { Prepare(handle, stream); });
  if (HasStoodDown()) Withdraw(handle, absl::AbortedError(kStoodDown));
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

void Executable::CancelReplay() {
  Plan().Count(-1);
  if (last_replay_) TheMonitor().history().Cancel(*last_replay_);
}

void Executable::Prepare(CUgraphExec handle, CUstream stream) {
  const ScopedContext scope(context_->handle());
  if (MemoryChanged()) {
    RenewBounds(handle);
    if (!CheckTransfers(parts_)) watched_frees_.reset();
    order_.reset();
  }
  ChooseEdition(stream);
  if (!order_ || order_->stream() != stream) PlanOrder(stream);
  if (const absl::Status status = Announce(stream, order_->Queue()); !status.ok())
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
  if (plan) return *plan;
  plan.emplace(shape_, edition_);
  for (const auto& [node, part] : parts_) {
    if (part.enabled) plan->AddNode(node, part.kernels, part.hidden);
  }
  return *plan;
}

void Executable::ChooseEdition(CUstream stream) {
  const Treatment treatment = TheSelection().Next(Plan().selected());
  // The driver runs one executable's replays in turn. Only a stream orders those of two.
  const shadow::Home home = HomeOf(stream);
  if (std::exchange(last_stream_, home).value_or(home) != home) {
    if (quiet_ != nullptr) NoteChange();
    if (std::exchange(ran_quietly_, false) && !AllContexts().capturing())
      context_->Settle(std::chrono::seconds(5));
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

bool Executable::MemoryChanged() {
  const uint64_t now = shadow::AllocationMap::View(shadow::Allocations()).watched_frees();
  return std::exchange(watched_frees_, now) != now;
}

void Executable::PlanOrder(CUstream stream) {
  order_.emplace(stream);
  for (const auto& [owner, part] : parts_) {
    if (!part.enabled) continue;
    order_->AddEvents(part.awaited, part.recorded);
    for (const auto& kernel : part.kernels)
      order_->AddNode(kernel->operands(), kernel->pinned(), {.kernel = kernel->shared_name()});
    for (const auto& [node, transfer] : part.transfers)
      order_->AddNode(transfer.operands(), transfer.pinned(), {.call = transfer.call()});
  }
}

void Executable::RenewBounds(CUgraphExec handle) {
  std::vector<GraphKernel*> outdated;
  {
    shadow::AllocationMap::View map(shadow::Allocations());
    EachKernel(parts_, [&](GraphKernel& kernel) {
      if (kernel.Outdated(map)) outdated.push_back(&kernel);
    });
  }
  if (!outdated.empty()) ForgetPlans();
  unseen_ |= !outdated.empty();
  for (GraphKernel* kernel : outdated) {
    if (addressable_) {
      const auto apply = [&](const auto& launch) {
        return SetInExecutable(handle, *kernel, launch);
      };
      kernel->InstallTwin(apply);
      if (!kernel->status().ok()) kernel->Withdraw(apply, kernel->status());
    } else {
      kernel->GiveUp(
          absl::UnimplementedError("its memory changed after its graph was updated from another"));
    }
  }
  // Such a pointer can become good again without any free.
  EachKernel(parts_, [&](GraphKernel& kernel) {
    if (!kernel.Dangling()) return;
    watched_frees_.reset();
    unseen_ = true;
  });
}

absl::Status Executable::Announce(CUstream stream, shadow::StreamOrder::Mark mark) {
  CUSHADOW_RETURN_IF_ERROR(context_->Prepare());
  LaunchFacts record{.outline = Plan().outline(),
                     .mark = std::move(mark),
                     .launched_at = report::CaptureStack(),
                     .stamped = true};
  const bool quiet = edition_ == Edition::kQuiet;
  std::optional<abi::MapSnapshot> snapshot;
  {
    shadow::AllocationMap::View map(shadow::Allocations());
    record.epoch = map.epoch();
    snapshot = quiet ? abi::MapSnapshot() : map.Snapshot();
  }
  if (!snapshot) return absl::ResourceExhaustedError(kMapIsFull);
  last_replay_ = TheMonitor().history().Add(std::move(record), {});
  const abi::Replay replay{*snapshot, *last_replay_};
  const auto words = std::bit_cast<std::array<uint64_t, sizeof replay / sizeof(uint64_t)>>(replay);
  std::array<CUstreamBatchMemOpParams, words.size() + 1> writes{};
  for (size_t i = 0; i < writes.size(); ++i) {
    const bool stamps = i == words.size();  // With no time, which is not to be had here.
    writes[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
    writes[i].writeValue.address = stamps ? context_->AddressOf(Stamps::OfLaunch(*last_replay_))
                                          : replay_ + i * sizeof(uint64_t);
    writes[i].writeValue.value64 = stamps ? 1 : words[i];
  }
  const std::span needed = std::span(writes).last(quiet ? 1 : writes.size());
  return DriverStatus(CUSHADOW_DRIVER(cuStreamBatchMemOp)(stream, needed.size(), needed.data(), 0),
                      "announce its replay");
}

}  // namespace cushadow::launch
