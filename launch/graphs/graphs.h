// Checks the kernels and copies of CUDA graphs. The program's graphs keep its own kernels and
// arguments: twins stand in only while the driver copies a graph into an executable one.
#pragma once

#include <cuda.h>

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "base/locks.h"
#include "launch/graphs/executable.h"

namespace cushadow::launch {

// Each function makes the driver call that it is given, for the program. Thread-safe.
class Graphs {
 public:
  using Call = Executable::Call;

  CUresult Instantiate(CUgraphExec* executable, CUgraph graph, uint64_t flags, Call call);
  CUresult Update(CUgraphExec executable, CUgraph graph, Call call);
  CUresult SetChild(CUgraphExec executable, CUgraphNode node, CUgraph child, Call call);
  CUresult SetKernel(CUgraphExec executable, CUgraphNode node,
                     const CUDA_KERNEL_NODE_PARAMS& launch, Call call);
  CUresult Launch(CUgraphExec executable, CUstream stream,
                  absl::FunctionRef<CUresult(CUgraphExec)> call);

  void SetEnabled(CUgraphExec executable, CUgraphNode node, bool enabled);
  void SetTransfer(CUgraphExec executable, CUgraphNode node, const Transfer& transfer,
                   const GraphCopy::Content& content);
  void SetEvent(CUgraphExec executable, CUgraphNode node, CUevent event, bool recorded);
  void ForgetExecutable(CUgraphExec executable);
  void ForgetNode(CUgraphNode node);
  void ForgetEndedContexts();

  // An executable's nodes are named by its graph's, so that must outlive it. Returns whether we
  // take it upon ourselves to destroy the graph.
  bool AdoptGraph(CUgraph graph);

 private:
  struct Known {
    Known(CUgraph source, bool device_launches)
        : graph(source), executable(source, device_launches) {}

    const CUgraph graph;
    Mutex<rank::kExecutable> mutex;
    Executable executable ABSL_GUARDED_BY(mutex);
  };

  std::shared_ptr<Known> Find(CUgraphExec executable);
  // Calls `use` under the executable's lock. Returns false if the executable is unknown.
  bool Use(CUgraphExec executable, absl::FunctionRef<void(Executable&)> use);
  // Returns whether that was the last use of a graph that we adopted.
  bool EndUse(CUgraph graph) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex<rank::kGraphs> mutex_;
  absl::flat_hash_map<CUgraphExec, std::shared_ptr<Known>> executables_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<CUgraph, int> uses_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<CUgraph> adopted_ ABSL_GUARDED_BY(mutex_);
};

Graphs& AllGraphs();

}  // namespace cushadow::launch
