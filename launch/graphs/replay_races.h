// Tells the finders of races what each replay of a graph uses, and measures the nodes that they
// suspect.
#pragma once

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "launch/graphs/graph_parts.h"
#include "launch/graphs/graph_shape.h"
#include "launch/races/races.h"

namespace cushadow::launch {

// One thread at a time.
class ReplayRaces {
 public:
  // Gives the executable's node its twin anew.
  using Install = absl::FunctionRef<void(GraphKernel&, const Measurement*)>;

  // After any change to the graph but a Replace.
  void Plan(const GraphShape& shape, const GraphParts& parts, CUstream stream);
  // A plan takes as long as the graph is large, so a graph that is updated goes without its uses.
  void Replace(const GraphKernel& old, const GraphKernel& fresh);
  void ForgetNodes();
  // Before any of them are destroyed.
  void ForgetKernels() { measured_.clear(); }

  // Before a replay is submitted. `quiet` says that no kernel of it is checked. There is no
  // `install` if the nodes cannot be changed.
  void Note(const std::shared_ptr<Context>& context, const shadow::StreamOrder::Mark& mark,
            report::StackId replayed_at, bool quiet, std::optional<Install> install);

 private:
  using Owners = absl::flat_hash_map<uint64_t, CUgraphNode>;  // By place.

  void AddKernel(GraphKernel& kernel, NodeUses& uses);
  void FindBranches(const GraphShape& shape, const NodeUses& uses, const Owners& owners);
  void FindDependents(const GraphShape& shape, const NodeUses& uses, const Owners& owners);
  std::vector<std::pair<uint64_t, Reach>> ChooseMeasured();

  CUstream stream_ = nullptr;
  SideEffects effects_;
  bool has_flags_ = false;
  std::vector<shadow::Range> downloads_;
  std::shared_ptr<const NodeUses> uses_;
  absl::flat_hash_map<uint64_t, GraphKernel*> kernels_;  // By place.
  std::vector<uint64_t> places_;
  std::vector<NodeConflict> conflicts_;
  std::vector<GraphKernel*> measured_;  // In the last replay.
  uint64_t wishes_seen_ = 0;
  int conflict_rounds_ = 0;
  size_t nodes_changed_ = 0;
};

}  // namespace cushadow::launch
