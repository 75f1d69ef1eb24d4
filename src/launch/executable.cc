#include "launch/executable.h"

#include <algorithm>
#include <array>
#include <bit>

#include "launch/devices.h"
#include "launch/driver.h"
#include "launch/guarded.h"
#include "launch/monitor.h"

namespace cushadow::launch {
namespace {

using Parts = Executable::Parts;

std::vector<CUgraphNode> NodesOf(CUgraph graph) {
  size_t size = 0;
  CUSHADOW_DRIVER(cuGraphGetNodes)(graph, nullptr, &size);
  std::vector<CUgraphNode> nodes(size);
  if (size != 0) CUSHADOW_DRIVER(cuGraphGetNodes)(graph, nodes.data(), &size);
  return nodes;
}

template <class Visit>
void Each(Parts& parts, Visit visit) {
  for (auto& [node, part] : parts) {
    for (const auto& kernel : part.kernels) visit(*kernel);
  }
}

CUresult SetInGraph(const GraphKernel& kernel, const CUDA_KERNEL_NODE_PARAMS& launch) {
  return CUSHADOW_DRIVER_OR_FIRST(cuGraphKernelNodeSetParams, kernel.node(), &launch);
}

CUresult SetInExecutable(CUgraphExec handle, const GraphKernel& kernel,
                         const CUDA_KERNEL_NODE_PARAMS& launch) {
  return CUSHADOW_DRIVER_OR_FIRST(cuGraphExecKernelNodeSetParams, handle, kernel.node(), &launch);
}

// A twin has its own copy of the constants, which a copy inside the graph would not reach.
bool ShunConstants(GraphKernel& kernel, const Parts& parts) {
  const bool shun = kernel.ReadsWrittenConstants() &&
                    std::ranges::any_of(parts, [](const auto& part) { return part.second.copies; });
  if (shun)
    kernel.GiveUp(absl::UnimplementedError("its graph may write the constants that it reads"));
  return shun;
}

void PutTwinsIn(Parts& parts) {
  Each(parts, [&](GraphKernel& kernel) {
    if (!ShunConstants(kernel, parts))
      kernel.InstallTwin([&](const auto& launch) { return SetInGraph(kernel, launch); });
  });
}

// Returns whether all are good.
bool CheckTransfers(Parts& parts) {
  bool good = true;
  for (auto& [owner, part] : parts) {
    for (auto& [node, transfer] : part.transfers) good &= !part.enabled || transfer.Check();
  }
  return good;
}

}  // namespace

Executable::Executable(CUgraph graph)
    : graph(graph),
      context_(AllContexts().Current()),
      replay_(context_ ? context_->TakeReplaySlot() : 0) {}

Executable::~Executable() {
  if (replay_ != 0) context_->ReturnReplaySlot(replay_);
}

CUresult Executable::CopyFrom(CUgraph source, CUgraphNode owner, Call call) {
  Parts fresh;
  Guarded([&] {
    for (CUgraphNode node : NodesOf(source)) Read(node, fresh[owner != nullptr ? owner : node]);
    PutTwinsIn(fresh);
  });
  CUresult result = call();
  bool any = false;
  Each(fresh, [&](GraphKernel& kernel) {
    any |= kernel.installed();
    if (kernel.installed())
      kernel.InstallOriginal([&](const auto& launch) { return SetInGraph(kernel, launch); });
  });
  if (result != CUDA_SUCCESS && any) {
    const absl::Status refusal = DriverStatus(result, "take a graph of twins");
    result = call();
    Each(fresh, [&](GraphKernel& kernel) { kernel.GiveUp(refusal); });
  }
  if (result == CUDA_ERROR_INVALID_VALUE) Guarded([&] { CheckTransfers(fresh); });
  if (result != CUDA_SUCCESS) return result;
  if (owner == nullptr) parts_.clear();
  for (auto& [node, part] : fresh) parts_[node] = std::move(part);
  addressable_ = owner == nullptr && source == graph;
  watched_frees_.reset();
  return result;
}

CUresult Executable::SetKernel(CUgraphExec handle, CUgraphNode node,
                               const CUDA_KERNEL_NODE_PARAMS& launch, Call call) {
  const CUresult result = call();
  if (result != CUDA_SUCCESS) return result;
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
    watched_frees_.reset();
  });
  return result;
}

void Executable::SetTransfer(CUgraphNode node, const Transfer& transfer) {
  const auto inner = std::ranges::find_if(
      parts_, [&](const auto& each) { return each.second.transfers.contains(node); });
  (inner != parts_.end() ? inner->second : parts_[node])
      .transfers.insert_or_assign(node, GraphCopy(transfer, DeviceOf(context_.get())));
  watched_frees_.reset();
}

void Executable::SetEvent(CUgraphNode node, CUevent event, bool recorded) {
  (recorded ? parts_[node].recorded : parts_[node].awaited) = {event};
  watched_frees_.reset();
}

void Executable::SetEnabled(CUgraphNode node, bool enabled) {
  if (const auto part = parts_.find(node); part != parts_.end()) part->second.enabled = enabled;
  watched_frees_.reset();
}

void Executable::ForgetNode(CUgraphNode node) {
  addressable_ &= !parts_.contains(node);
  Each(parts_, [&](GraphKernel& kernel) { addressable_ &= kernel.node() != node; });
}

void Executable::BeforeReplay(CUgraphExec handle, CUstream stream) {
  if (replay_ == 0) return;
  const ScopedContext scope(context_->handle());
  if (MemoryChanged()) {
    RenewBounds(handle);
    if (!CheckTransfers(parts_)) watched_frees_.reset();
    order_.reset();
  }
  if (!order_ || order_->stream() != stream) PlanOrder(stream);
  order_->Queue();
  const absl::Status announced = Announce(stream);
  Each(parts_, [&](GraphKernel& kernel) {
    if (!kernel.installed()) return;
    if (!announced.ok()) kernel.GiveUp(announced);
    if (!kernel.ReadsWrittenConstants()) return;
    if (absl::Status status = kernel.Refresh(stream); !status.ok())
      kernel.GiveUp(std::move(status));
  });
  context_->NoteTwinLaunch();
}

void Executable::Count(int sign) {
  Coverage& coverage = TheMonitor().coverage();
  int checked = 0;
  for (const auto& [node, part] : parts_) {
    if (!part.enabled) continue;
    if (part.hidden != 0)
      coverage.CountUnchecked(kUnknownKernels, "they are in a conditional node",
                              sign * part.hidden);
    for (const auto& kernel : part.kernels) {
      if (kernel->status().ok()) {
        ++checked;
      } else {
        coverage.CountUnchecked(kernel->name(), kernel->status().message(), sign);
      }
    }
  }
  coverage.CountChecked(sign * checked);
}

void Executable::Read(CUgraphNode node, Part& part) {
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  CUSHADOW_DRIVER(cuGraphNodeGetType)(node, &type);
  CUDA_KERNEL_NODE_PARAMS launch{};
  CUgraph child = nullptr;
  if (type == CU_GRAPH_NODE_TYPE_KERNEL &&
      CUSHADOW_DRIVER_OR_FIRST(cuGraphKernelNodeGetParams, node, &launch) == CUDA_SUCCESS) {
    part.kernels.push_back(std::make_unique<GraphKernel>(node, launch, context_, replay_));
  } else if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
             CUSHADOW_DRIVER(cuGraphChildGraphNodeGetGraph)(node, &child) == CUDA_SUCCESS) {
    for (CUgraphNode inner : NodesOf(child)) Read(inner, part);
  } else if (type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_GRAPH ||
             type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    ++part.hidden;
  }
  part.copies |= type == CU_GRAPH_NODE_TYPE_MEMCPY;
  ReadWithoutKernels(node, type, part);
}

void Executable::ReadWithoutKernels(CUgraphNode node, CUgraphNodeType type, Part& part) {
  CUDA_MEMCPY3D copy{};
  CUDA_MEMSET_NODE_PARAMS set{};
  CUevent event = nullptr;
  const int device = DeviceOf(context_.get());
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY &&
      CUSHADOW_DRIVER(cuGraphMemcpyNodeGetParams)(node, &copy) == CUDA_SUCCESS) {
    part.transfers.try_emplace(node, TransferOf(copy), device);
  } else if (type == CU_GRAPH_NODE_TYPE_MEMSET &&
             CUSHADOW_DRIVER(cuGraphMemsetNodeGetParams)(node, &set) == CUDA_SUCCESS) {
    part.transfers.try_emplace(node, TransferOf(set), device);
  } else if (type == CU_GRAPH_NODE_TYPE_WAIT_EVENT &&
             CUSHADOW_DRIVER(cuGraphEventWaitNodeGetEvent)(node, &event) == CUDA_SUCCESS) {
    part.awaited.push_back(event);
  } else if (type == CU_GRAPH_NODE_TYPE_EVENT_RECORD &&
             CUSHADOW_DRIVER(cuGraphEventRecordNodeGetEvent)(node, &event) == CUDA_SUCCESS) {
    part.recorded.push_back(event);
  }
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
    Each(parts_, [&](GraphKernel& kernel) {
      if (kernel.Outdated(map)) outdated.push_back(&kernel);
    });
  }
  for (GraphKernel* kernel : outdated) {
    if (addressable_) {
      kernel->InstallTwin(
          [&](const auto& launch) { return SetInExecutable(handle, *kernel, launch); });
    } else {
      kernel->GiveUp(
          absl::UnimplementedError("its memory changed after its graph was updated from another"));
    }
  }
  // Such a pointer can become good again without any free.
  Each(parts_, [&](GraphKernel& kernel) {
    if (kernel.Dangling()) watched_frees_.reset();
  });
}

absl::Status Executable::Announce(CUstream stream) const {
  LaunchRecord record{.launched_at = report::CaptureStack(report::NativeDepth::kDeep)};
  std::optional<abi::MapSnapshot> snapshot;
  {
    shadow::AllocationMap::View map(shadow::Allocations());
    record.epoch = map.epoch();
    snapshot = map.Snapshot();
  }
  if (!snapshot) return absl::ResourceExhaustedError(kMapIsFull);
  const abi::Replay replay{*snapshot, TheMonitor().history().Add(std::move(record), {})};
  const auto words = std::bit_cast<std::array<uint64_t, sizeof replay / sizeof(uint64_t)>>(replay);
  std::array<CUstreamBatchMemOpParams, words.size()> writes{};
  for (size_t i = 0; i < words.size(); ++i) {
    writes[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
    writes[i].writeValue.address = replay_ + i * sizeof(uint64_t);
    writes[i].writeValue.value64 = words[i];
  }
  return DriverStatus(CUSHADOW_DRIVER(cuStreamBatchMemOp)(stream, writes.size(), writes.data(), 0),
                      "announce its replay");
}

}  // namespace cushadow::launch
