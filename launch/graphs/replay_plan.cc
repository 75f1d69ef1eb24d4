#include "launch/graphs/replay_plan.h"

#include <algorithm>

#include "launch/coverage/coverage.h"

namespace cushadow::launch {

ReplayPlan::ReplayPlan(const GraphShape& shape, const GraphParts& parts, Edition edition)
    : edition_(edition) {
  const auto nodes = std::make_shared<std::vector<GraphOutline::Node>>();
  absl::flat_hash_map<CUgraphNode, uint32_t> indices;
  const auto index_of = [&](CUgraphNode node) {
    const auto [known, fresh] = indices.try_emplace(node, indices.size());
    if (fresh) nodes->emplace_back();
    return known->second;
  };
  for (CUgraphNode node : shape.nodes) index_of(node);
  for (const GraphShape::Edge& edge : shape.edges) {
    const uint32_t from = index_of(edge.from);
    const uint32_t to = index_of(edge.to);
    (*nodes)[from].edges.push_back({to, edge.overlaps});
  }
  for (const auto& [owner, part] : parts) {
    if (!part.enabled) continue;
    const uint32_t index = index_of(owner);
    (*nodes)[index].first = stamps_.size();
    (*nodes)[index].count = part.kernels.size();
    hidden_ += part.hidden;
    for (const std::unique_ptr<GraphKernel>& kernel : part.kernels) {
      places_[kernel.get()] = stamps_.size();
      outline_->kernels.push_back(kernel->HistoryId(edition_));
      stamps_.push_back(kernel->stamp());
      Tally(*kernel, 1);
    }
  }
  outline_->nodes = nodes;
  FindFirstKernels();
}

void ReplayPlan::FindFirstKernels() {
  const std::vector<GraphOutline::Node>& nodes = *outline_->nodes;
  std::vector<bool> follows(nodes.size());
  std::vector<const GraphOutline::Node*> pending;
  for (const GraphOutline::Node& node : nodes) {
    if (node.count != 0) pending.push_back(&node);
  }
  while (!pending.empty()) {
    const GraphOutline::Node* node = pending.back();
    pending.pop_back();
    for (const GraphOutline::Edge& edge : node->edges) {
      if (!follows[edge.to]) pending.push_back(&nodes[edge.to]);
      follows[edge.to] = true;
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (uint32_t each = 0; !follows[i] && each < nodes[i].count; ++each)
      first_kernels_.push_back(nodes[i].first + each);
  }
}

void ReplayPlan::Tally(GraphKernel& kernel, int sign) {
  const auto list_in = [&](std::vector<GraphKernel*>& list) {
    sign > 0 ? list.push_back(&kernel) : static_cast<void>(std::erase(list, &kernel));
  };
  selected_ += kernel.kernel().selected() ? sign : 0;
  unstamped_ += kernel.installed() && kernel.stamp() != StampSlot::kNone ? 0 : sign;
  if (kernel.installed() && kernel.reads_constants()) list_in(constant_readers_);
  if (!kernel.status().ok()) {
    list_in(failed_);
  } else if (kernel.IsBare(edition_)) {
    left_out_[&kernel.kernel().left_out()] += sign;
  } else {
    checked_ += sign;
    if (kernel.installed() && kernel.twin()->layout().hazards.launches_kernels) list_in(parents_);
  }
}

void ReplayPlan::Replace(GraphKernel& old, GraphKernel& fresh) {
  const auto known = places_.extract(&old);
  if (!known) return;  // Its node is disabled.
  const uint32_t place = places_[&fresh] = known.mapped();
  if (std::exchange(outline_is_shared_, false))
    outline_ = std::make_shared<GraphOutline>(*outline_);
  outline_->kernels[place] = fresh.HistoryId(edition_);
  stamps_[place] = fresh.stamp();
  Tally(old, -1);
  Tally(fresh, 1);
}

std::shared_ptr<const GraphOutline> ReplayPlan::ShareOutline() {
  outline_is_shared_ = true;
  return outline_;
}

void ReplayPlan::ClearFirstStamps() const {
  for (const uint32_t place : first_kernels_) AllStamps().Clear(stamps_[place]);
}

void ReplayPlan::Count(int sign) const {
  Coverage& coverage = TheCoverage();
  coverage.CountChecked(sign * checked_);
  if (hidden_ != 0)
    coverage.CountUnchecked(kUnknownKernels, "the driver does not show their node's content",
                            sign * hidden_);
  for (const auto& [counter, launches] : left_out_) *counter += sign * launches;
  for (const GraphKernel* kernel : failed_)
    coverage.CountUnchecked(kernel->name(), kernel->status().message(), sign);
  for (const GraphKernel* kernel : parents_)
    coverage.CountPartlyChecked(kernel->name(), kChildrenRunUnchecked, sign);
}

// The stamps may be of two replays, with any time between. Only steps forward count.
std::chrono::nanoseconds ReplayPlan::Duration() const {
  std::vector<uint64_t> times;
  for (const GraphOutline::Node& node : *outline_->nodes) {
    if (node.count != 0) times.push_back(AllStamps().Read(stamps_[node.first + node.count - 1]));
  }
  std::erase(times, 0);
  uint64_t total = 0;
  for (size_t i = 1; i < times.size(); ++i) total += times[i] - std::min(times[i], times[i - 1]);
  return std::chrono::nanoseconds(total);
}

}  // namespace cushadow::launch
