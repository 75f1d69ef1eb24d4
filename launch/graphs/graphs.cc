#include "launch/graphs/graphs.h"

#include "base/guarded.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "launch/coverage/coverage.h"
#include "launch/driver/captures.h"
#include "launch/driver/driver.h"
#include "launch/values/values.h"

namespace cushadow::launch {

std::shared_ptr<Graphs::Known> Graphs::Find(CUgraphExec executable) {
  const Lock lock(mutex_);
  const auto known = executables_.find(executable);
  return known == executables_.end() ? nullptr : known->second;
}

CUresult Graphs::Instantiate(CUgraphExec* executable, CUgraph graph, uint64_t flags, Call call) {
  std::shared_ptr<Known> fresh;
  Guarded([&] {
    fresh =
        std::make_shared<Known>(graph, (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0);
  });
  if (!fresh || graph == nullptr) return call();
  CUresult result = CUDA_SUCCESS;
  {
    const Lock lock(fresh->mutex);
    result = fresh->executable.CopyFrom(graph, nullptr, call);
  }
  if (result != CUDA_SUCCESS) return result;
  const bool known = Guarded([&] {
    const Lock lock(mutex_);
    ++uses_[graph];
    executables_[*executable] = fresh;
  });
  Guarded([&] {
    const Lock lock(fresh->mutex);
    if (!known)
      return fresh->executable.Withdraw(*executable, absl::AbortedError(kCheckingDisabled));
    fresh->executable.MakeQuietEdition(*executable);
  });
  return result;
}

CUresult Graphs::Update(CUgraphExec executable, CUgraph graph, Call call) {
  return SetChild(executable, nullptr, graph, call);
}

CUresult Graphs::SetChild(CUgraphExec executable, CUgraphNode node, CUgraph child, Call call) {
  CUresult result = CUDA_SUCCESS;
  const auto set = [&](Executable& known) { result = known.CopyFrom(child, node, call); };
  return child != nullptr && Use(executable, set) ? result : call();
}

CUresult Graphs::SetKernel(CUgraphExec executable, CUgraphNode node,
                           const CUDA_KERNEL_NODE_PARAMS& launch, Call call) {
  CUresult result = CUDA_SUCCESS;
  const auto set = [&](Executable& known) {
    result = known.SetKernel(executable, node, launch, call);
  };
  return Use(executable, set) ? result : call();
}

CUresult Graphs::Launch(CUgraphExec executable, CUstream stream,
                        absl::FunctionRef<CUresult(CUgraphExec)> call) {
  if (IsCapturing(stream)) return call(executable);  // The graph does not run now.
  CUresult result = CUDA_SUCCESS;
  const auto replay = [&](Executable& known) {
    CUgraphExec chosen = executable;
    Guarded([&] { chosen = known.BeforeReplay(executable, stream); });
    result = known.Replay(stream, [&] { return call(chosen); });
    if (result != CUDA_SUCCESS) Guarded([&] { known.CancelReplay(); });
  };
  if (Use(executable, replay)) return result;
  result = call(executable);
  if (result == CUDA_SUCCESS)
    Guarded([&] {
      TheCoverage().CountUnchecked(kUnknownKernels, "their graph is unknown");
      NoteOpaqueWork(stream);
    });
  return result;
}

bool Graphs::Use(CUgraphExec executable, absl::FunctionRef<void(Executable&)> use) {
  const std::shared_ptr<Known> known = Find(executable);
  if (!known) return false;
  const Lock lock(known->mutex);
  use(known->executable);
  return true;
}

void Graphs::SetEnabled(CUgraphExec executable, CUgraphNode node, bool enabled) {
  Use(executable, [&](Executable& known) { known.SetEnabled(node, enabled); });
}

void Graphs::SetTransfer(CUgraphExec executable, CUgraphNode node, const Transfer& transfer,
                         const GraphCopy::Content& content) {
  Use(executable, [&](Executable& known) { known.SetTransfer(node, transfer, content); });
}

void Graphs::SetEvent(CUgraphExec executable, CUgraphNode node, CUevent event, bool recorded) {
  Use(executable, [&](Executable& known) { known.SetEvent(node, event, recorded); });
}

bool Graphs::EndUse(CUgraph graph) {
  if (--uses_[graph] > 0) return false;
  uses_.erase(graph);
  return adopted_.erase(graph) != 0;
}

void Graphs::ForgetExecutable(CUgraphExec executable) {
  const Lock lock(mutex_);
  const auto gone = executables_.extract(executable);
  if (gone && EndUse(gone.mapped()->graph)) CUSHADOW_DRIVER(cuGraphDestroy)(gone.mapped()->graph);
}

// An adopted graph is not destroyed here, since the driver may have done so with its context.
void Graphs::ForgetEndedContexts() {
  const Lock lock(mutex_);
  absl::erase_if(executables_, [&](const auto& each) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // An executable's context never changes, so this need not wait for a replay.
    if (!ABSL_TS_UNCHECKED_READ(each.second->executable).HasLostItsContext()) return false;
    EndUse(each.second->graph);
    return true;
  });
}

void Graphs::ForgetNode(CUgraphNode node) {
  const Lock lock(mutex_);
  for (const auto& [handle, known] : executables_) {
    const Lock inner(known->mutex);
    known->executable.ForgetNode(node);
  }
}

bool Graphs::AdoptGraph(CUgraph graph) {
  const Lock lock(mutex_);
  return uses_.contains(graph) && adopted_.insert(graph).second;
}

Graphs& AllGraphs() { return PerProcess<Graphs>(); }

}  // namespace cushadow::launch
