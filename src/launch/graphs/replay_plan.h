// What each replay of a graph needs to know of its kernels, worked out once.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "launch/graphs/graph_kernel.h"
#include "launch/graphs/graph_shape.h"
#include "launch/progress.h"

namespace cushadow::launch {

// Good until any of the kernels changes.
class ReplayPlan {
 public:
  ReplayPlan(const GraphShape& shape, Edition edition);

  // `hidden` counts the kernels that the driver does not show.
  void AddNode(CUgraphNode node, std::span<const std::unique_ptr<GraphKernel>> kernels, int hidden);

  std::shared_ptr<const GraphOutline> outline() const { return outline_; }
  // How many pass the filters on names.
  uint64_t selected() const { return selected_; }
  std::span<GraphKernel* const> constant_readers() const { return constant_readers_; }

  // A negative `sign` takes the counts back.
  void Count(int sign) const;
  // How long the kernels last took, roughly.
  std::chrono::nanoseconds Duration() const;

 private:
  uint32_t IndexOf(CUgraphNode node);

  const Edition edition_;
  const std::shared_ptr<GraphOutline> outline_ = std::make_shared<GraphOutline>();
  absl::flat_hash_map<CUgraphNode, uint32_t> indices_;
  std::vector<std::pair<StampSlot, uint32_t>> stamps_;  // With their nodes.
  std::vector<GraphKernel*> constant_readers_;
  uint64_t selected_ = 0;
  int checked_ = 0;
  int hidden_ = 0;
  absl::flat_hash_map<std::atomic<int64_t>*, int> left_out_;
  std::vector<const GraphKernel*> failed_;
};

}  // namespace cushadow::launch
