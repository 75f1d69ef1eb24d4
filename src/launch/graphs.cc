#include "launch/graphs.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/per_process.h"
#include "launch/driver.h"
#include "launch/guarded.h"
#include "launch/monitor.h"

namespace cushadow::launch {
namespace {

// What one node of a graph runs.
struct Part {
  std::vector<std::unique_ptr<GraphKernel>> kernels;
  int hidden = 0;  // Conditional bodies, and whatever else the driver does not show.
  bool copies = false;
  bool enabled = true;
};
using Parts = absl::flat_hash_map<CUgraphNode, Part>;

std::vector<CUgraphNode> NodesOf(CUgraph graph) {
  size_t size = 0;
  CUSHADOW_DRIVER(cuGraphGetNodes)(graph, nullptr, &size);
  std::vector<CUgraphNode> nodes(size);
  if (size != 0) CUSHADOW_DRIVER(cuGraphGetNodes)(graph, nodes.data(), &size);
  return nodes;
}

}  // namespace

class Graphs::Executable {
 public:
  explicit Executable(CUgraph graph)
      : graph(graph),
        context_(AllContexts().Current()),
        replay_(context_ ? context_->TakeReplaySlot() : 0) {}
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable() {
    if (replay_ != 0) context_->ReturnReplaySlot(replay_);
  }

  // Replaces all parts with those of `source` or, given `owner`, only that node's.
  CUresult CopyFrom(CUgraph source, CUgraphNode owner, Call call) {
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
    if (result != CUDA_SUCCESS) return result;
    if (owner == nullptr) parts_.clear();
    for (auto& [node, part] : fresh) parts_[node] = std::move(part);
    addressable_ = owner == nullptr && source == graph;
    watched_frees_.reset();
    return result;
  }

  CUresult SetKernel(CUgraphExec handle, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& launch,
                     Call call) {
    const CUresult result = call();
    if (result != CUDA_SUCCESS) return result;
    Guarded([&] {
      auto kernel = std::make_unique<GraphKernel>(node, launch, context_, replay_);
      if (!ShunConstants(*kernel, parts_))
        kernel->InstallTwin(
            [&](const auto& twin) { return SetInExecutable(handle, *kernel, twin); });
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

  void SetEnabled(CUgraphNode node, bool enabled) {
    if (const auto part = parts_.find(node); part != parts_.end()) part->second.enabled = enabled;
  }

  void ForgetNode(CUgraphNode node) {
    addressable_ &= !parts_.contains(node);
    Each(parts_, [&](GraphKernel& kernel) { addressable_ &= kernel.node() != node; });
  }

  void BeforeReplay(CUgraphExec handle, CUstream stream) {
    if (replay_ == 0) return;
    const ScopedContext scope(context_->handle());
    RenewBounds(handle);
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

  // A negative `sign` takes the counts back.
  void Count(int sign) {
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

  const CUgraph graph;  // That it was instantiated from.
  std::mutex mutex;

 private:
  template <class Visit>
  static void Each(Parts& parts, Visit visit) {
    for (auto& [node, part] : parts) {
      for (const auto& kernel : part.kernels) visit(*kernel);
    }
  }

  static CUresult SetInGraph(const GraphKernel& kernel, const CUDA_KERNEL_NODE_PARAMS& launch) {
    return CUSHADOW_DRIVER_OR_FIRST(cuGraphKernelNodeSetParams, kernel.node(), &launch);
  }

  static CUresult SetInExecutable(CUgraphExec handle, const GraphKernel& kernel,
                                  const CUDA_KERNEL_NODE_PARAMS& launch) {
    return CUSHADOW_DRIVER_OR_FIRST(cuGraphExecKernelNodeSetParams, handle, kernel.node(), &launch);
  }

  // A twin has its own copy of the constants, which a copy inside the graph would not reach.
  static bool ShunConstants(GraphKernel& kernel, const Parts& parts) {
    const bool shun =
        kernel.ReadsWrittenConstants() &&
        std::ranges::any_of(parts, [](const auto& part) { return part.second.copies; });
    if (shun)
      kernel.GiveUp(absl::UnimplementedError("its graph may write the constants that it reads"));
    return shun;
  }

  static void PutTwinsIn(Parts& parts) {
    Each(parts, [&](GraphKernel& kernel) {
      if (!ShunConstants(kernel, parts))
        kernel.InstallTwin([&](const auto& launch) { return SetInGraph(kernel, launch); });
    });
  }

  void Read(CUgraphNode node, Part& part) {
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
  }

  void RenewBounds(CUgraphExec handle) {
    std::vector<GraphKernel*> outdated;
    {
      shadow::AllocationMap::View map(shadow::Allocations());
      if (std::exchange(watched_frees_, map.watched_frees()) == map.watched_frees()) return;
      Each(parts_, [&](GraphKernel& kernel) {
        if (kernel.Outdated(map)) outdated.push_back(&kernel);
      });
    }
    for (GraphKernel* kernel : outdated) {
      if (addressable_) {
        kernel->InstallTwin(
            [&](const auto& launch) { return SetInExecutable(handle, *kernel, launch); });
      } else {
        kernel->GiveUp(absl::UnimplementedError(
            "its memory changed after its graph was updated from another"));
      }
    }
    // Such a pointer can become good again without any free.
    Each(parts_, [&](GraphKernel& kernel) {
      if (kernel.Dangling()) watched_frees_.reset();
    });
  }

  // Tells the twins, in stream order, which replay this is and how the map stands.
  absl::Status Announce(CUstream stream) const {
    LaunchRecord record{.launched_at = report::CaptureStack(report::NativeDepth::kDeep)};
    std::optional<abi::MapSnapshot> snapshot;
    {
      shadow::AllocationMap::View map(shadow::Allocations());
      record.epoch = map.epoch();
      snapshot = map.Snapshot();
    }
    if (!snapshot) return absl::ResourceExhaustedError(kMapIsFull);
    const abi::Replay replay{*snapshot, TheMonitor().history().Add(std::move(record), {})};
    const auto words =
        std::bit_cast<std::array<uint64_t, sizeof replay / sizeof(uint64_t)>>(replay);
    std::array<CUstreamBatchMemOpParams, words.size()> writes{};
    for (size_t i = 0; i < words.size(); ++i) {
      writes[i].writeValue.operation = CU_STREAM_MEM_OP_WRITE_VALUE_64;
      writes[i].writeValue.address = replay_ + i * sizeof(uint64_t);
      writes[i].writeValue.value64 = words[i];
    }
    return DriverStatus(
        CUSHADOW_DRIVER(cuStreamBatchMemOp)(stream, writes.size(), writes.data(), 0),
        "announce its replay");
  }

  const std::shared_ptr<Context> context_;
  const uint64_t replay_;
  Parts parts_;
  bool addressable_ = true;  // Whether our kernels' nodes are those of `graph`.
  std::optional<uint64_t> watched_frees_;
};

std::shared_ptr<Graphs::Executable> Graphs::Find(CUgraphExec executable) {
  const std::lock_guard lock(mutex_);
  const auto known = executables_.find(executable);
  return known == executables_.end() ? nullptr : known->second;
}

CUresult Graphs::Instantiate(CUgraphExec* executable, CUgraph graph, Call call) {
  std::shared_ptr<Executable> fresh;
  Guarded([&] { fresh = std::make_shared<Executable>(graph); });
  if (!fresh || graph == nullptr) return call();
  const CUresult result = fresh->CopyFrom(graph, nullptr, call);
  if (result != CUDA_SUCCESS) return result;
  Guarded([&] {
    const std::lock_guard lock(mutex_);
    executables_[*executable] = fresh;
    ++uses_[graph];
  });
  return result;
}

CUresult Graphs::Update(CUgraphExec executable, CUgraph graph, Call call) {
  return SetChild(executable, nullptr, graph, call);
}

CUresult Graphs::SetChild(CUgraphExec executable, CUgraphNode node, CUgraph child, Call call) {
  const std::shared_ptr<Executable> known = Find(executable);
  if (!known || child == nullptr) return call();
  const std::lock_guard lock(known->mutex);
  return known->CopyFrom(child, node, call);
}

CUresult Graphs::SetKernel(CUgraphExec executable, CUgraphNode node,
                           const CUDA_KERNEL_NODE_PARAMS& launch, Call call) {
  const std::shared_ptr<Executable> known = Find(executable);
  if (!known) return call();
  const std::lock_guard lock(known->mutex);
  return known->SetKernel(executable, node, launch, call);
}

CUresult Graphs::Launch(CUgraphExec executable, CUstream stream, Call call) {
  const std::shared_ptr<Executable> known = Find(executable);
  if (!known) {
    const CUresult result = call();
    if (result == CUDA_SUCCESS)
      TheMonitor().coverage().CountUnchecked(kUnknownKernels, "their graph is unknown");
    return result;
  }
  const std::lock_guard lock(known->mutex);
  // Counted first: the monitor may end the process before the driver has returned.
  Guarded([&] {
    known->BeforeReplay(executable, stream);
    known->Count(1);
  });
  const CUresult result = call();
  if (result != CUDA_SUCCESS) Guarded([&] { known->Count(-1); });
  return result;
}

void Graphs::SetEnabled(CUgraphExec executable, CUgraphNode node, bool enabled) {
  if (const std::shared_ptr<Executable> known = Find(executable)) {
    const std::lock_guard lock(known->mutex);
    known->SetEnabled(node, enabled);
  }
}

void Graphs::ForgetExecutable(CUgraphExec executable) {
  const std::lock_guard lock(mutex_);
  const auto gone = executables_.extract(executable);
  if (!gone || --uses_[gone.mapped()->graph] > 0) return;
  uses_.erase(gone.mapped()->graph);
  if (adopted_.erase(gone.mapped()->graph) != 0)
    CUSHADOW_DRIVER(cuGraphDestroy)(gone.mapped()->graph);
}

void Graphs::ForgetNode(CUgraphNode node) {
  const std::lock_guard lock(mutex_);
  for (const auto& [handle, executable] : executables_) {
    const std::lock_guard inner(executable->mutex);
    executable->ForgetNode(node);
  }
}

bool Graphs::AdoptGraph(CUgraph graph) {
  const std::lock_guard lock(mutex_);
  return uses_.contains(graph) && adopted_.insert(graph).second;
}

Graphs& AllGraphs() { return PerProcess<Graphs>(); }

}  // namespace cushadow::launch
