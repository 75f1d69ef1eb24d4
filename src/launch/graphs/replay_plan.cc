#include "launch/graphs/replay_plan.h"

#include <algorithm>

#include "launch/monitor.h"

namespace cushadow::launch {

ReplayPlan::ReplayPlan(const GraphShape& shape, Edition edition) : edition_(edition) {
  for (CUgraphNode node : shape.nodes) IndexOf(node);
  for (const GraphShape::Edge& edge : shape.edges) {
    const uint32_t from = IndexOf(edge.from);
    const uint32_t to = IndexOf(edge.to);
    outline_->nodes[from].edges.push_back({to, edge.overlaps});
  }
}

uint32_t ReplayPlan::IndexOf(CUgraphNode node) {
  const auto [known, fresh] = indices_.try_emplace(node, indices_.size());
  if (fresh) outline_->nodes.emplace_back();
  return known->second;
}

void ReplayPlan::AddNode(CUgraphNode node, std::span<const std::unique_ptr<GraphKernel>> kernels,
                         int hidden) {
  const uint32_t index = IndexOf(node);
  hidden_ += hidden;
  for (const std::unique_ptr<GraphKernel>& kernel : kernels) {
    outline_->nodes[index].kernels.push_back(kernel->RecordId(edition_));
    stamps_.emplace_back(kernel->stamp(), index);
    selected_ += kernel->kernel().selected() ? 1 : 0;
    if (kernel->installed() && kernel->reads_constants()) constant_readers_.push_back(kernel.get());
    if (!kernel->status().ok()) {
      failed_.push_back(kernel.get());
    } else if (kernel->IsBare(edition_)) {
      ++left_out_[&kernel->kernel().left_out()];
    } else {
      ++checked_;
    }
  }
}

void ReplayPlan::Count(int sign) const {
  Coverage& coverage = TheMonitor().coverage();
  coverage.CountChecked(sign * checked_);
  if (hidden_ != 0)
    coverage.CountUnchecked(kUnknownKernels, "they are in a conditional node", sign * hidden_);
  for (const auto& [counter, launches] : left_out_) *counter += sign * launches;
  for (const GraphKernel* kernel : failed_)
    coverage.CountUnchecked(kernel->name(), kernel->status().message(), sign);
}

// The stamps may be of two replays, with any time between. Only steps forward count.
std::chrono::nanoseconds ReplayPlan::Duration() const {
  std::vector<uint64_t> times(outline_->nodes.size());
  for (const auto& [slot, node] : stamps_) times[node] = AllStamps().Read(slot);
  std::erase(times, 0);
  uint64_t total = 0;
  for (size_t i = 1; i < times.size(); ++i) total += times[i] - std::min(times[i], times[i - 1]);
  return std::chrono::nanoseconds(total);
}

}  // namespace cushadow::launch
