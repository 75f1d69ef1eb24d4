// What each replay of a graph needs to know of its kernels, worked out once.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "launch/graphs/graph_parts.h"
#include "launch/graphs/graph_shape.h"
#include "launch/monitor/progress.h"

namespace cushadow::launch {

// Good until any of the kernels changes, unless it is told.
class ReplayPlan {
 public:
  ReplayPlan(const GraphShape& shape, const GraphParts& parts, Edition edition);

  void Replace(GraphKernel& old, GraphKernel& fresh);

  std::shared_ptr<const GraphOutline> ShareOutline();
  // How many pass the filters on names.
  uint64_t selected() const { return selected_; }
  std::span<GraphKernel* const> constant_readers() const { return constant_readers_; }

  // Whether the kernels' own stamps can tell that a replay has begun, after ClearFirstStamps.
  bool stamps_all() const { return hidden_ == 0 && unstamped_ == 0 && !stamps_.empty(); }
  // Of the kernels that follow no other. No replay may be running.
  void ClearFirstStamps() const;

  // A negative `sign` takes the counts back.
  void Count(int sign) const;
  // How long the kernels last took, roughly.
  std::chrono::nanoseconds Duration() const;

 private:
  void Tally(GraphKernel& kernel, int sign);
  void FindFirstKernels();

  const Edition edition_;
  std::shared_ptr<GraphOutline> outline_ = std::make_shared<GraphOutline>();
  bool outline_is_shared_ = false;
  // These three go by a kernel's place in the outline.
  absl::flat_hash_map<const GraphKernel*, uint32_t> places_;
  std::vector<StampSlot> stamps_;
  std::vector<uint32_t> first_kernels_;
  std::vector<GraphKernel*> constant_readers_;
  uint64_t selected_ = 0;
  int checked_ = 0;
  int unstamped_ = 0;
  int hidden_ = 0;  // The kernels that the driver does not show.
  absl::flat_hash_map<std::atomic<int64_t>*, int> left_out_;
  std::vector<GraphKernel*> failed_;
  std::vector<GraphKernel*> parents_;  // The checked ones that launch kernels.
};

}  // namespace cushadow::launch
