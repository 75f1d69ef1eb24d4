// Follows unwritten memory and NaNs through the replays of one graph, in deep mode.
#pragma once

#include <cuda.h>

#include <optional>
#include <vector>

#include "launch/graphs/captured_tensors.h"
#include "launch/graphs/graph_parts.h"
#include "launch/graphs/graph_shape.h"
#include "launch/values/job.h"

namespace cushadow::launch {

// Some replays are *stepped*: their nodes are queued one by one, each as a job of its own, in place
// of the graph. One thread at a time.
class ReplayValues {
 public:
  // Whenever the nodes or their bounds change. Only an unchanged graph has its tensors.
  void Forget() { plan_.reset(); }
  void SetTensors(CapturedTensors tensors) { tensors_ = std::move(tensors); }

  struct Graph {
    const std::shared_ptr<Context>& context;
    const GraphShape& shape;
    const GraphParts& parts;
    bool runs_own_nodes;  // The replay would run each of the parts' twins as it stands.
  };
  // `whole` launches the graph. Never throws.
  CUresult Replay(const Graph& graph, CUstream stream, SubmitJob whole);

 private:
  struct Step {
    GraphKernel* kernel = nullptr;
    const GraphCopy* copy = nullptr;
    Job job;
    std::vector<shadow::Range> born, spent;  // Temporaries, before and after the node.
  };
  // Where a replay leaves what was only a temporary.
  struct Leftover {
    shadow::Range range;
    shadow::Work writer;
  };
  struct Plan {
    std::vector<Step> steps;
    std::vector<shadow::Range> used, written;
    std::vector<Leftover> leftovers;
    std::string_view obstacle;  // To stepping.
    std::string_view gap;       // In what stepping shows.
    bool writes_unknown = false;
    bool may_wait = false;
    bool replayed = false;
  };

  Plan MakePlan(const Graph& graph) const;
  static void AddStep(const Graph& graph, GraphKernel& kernel, Plan& plan);
  static void AddStep(const Graph& graph, CUgraphNode node, const GraphCopy& copy, Plan& plan);
  static void AddSteps(const Graph& graph, const GraphPart& part, Plan& plan);
  void AddTemporaries(Plan& plan) const;
  bool WantsSteps();
  CUresult RunSteps(CUstream stream, report::StackId replayed_at);
  void MarkOverwritten(report::StackId replayed_at) const;

  CapturedTensors tensors_;
  std::optional<Plan> plan_;
  uint64_t replays_ = 0;
  uint64_t stepped_ = 0;
};

}  // namespace cushadow::launch
