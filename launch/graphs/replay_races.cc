#include "launch/graphs/replay_races.h"

#include <algorithm>
#include <bitset>

#include "absl/hash/hash.h"
#include "launch/driver/streams.h"
#include "launch/graphs/replay_order.h"
#include "report/channel.h"
#include "report/model.h"

namespace cushadow::launch {
namespace {

using Between = report::StreamRace::Between;

constexpr size_t kMostBranchingNodes = 2048;
constexpr size_t kMostPairs = 256;
constexpr int kConflictRounds = 2;  // One for the prefixes, and one for the whole.

// For each node, the nodes that come before it.
class Ancestors {
 public:
  explicit Ancestors(const GraphShape& shape) : before_(shape.nodes.size()) {
    for (CUgraphNode node : shape.nodes) numbers_.emplace(node, numbers_.size());
    std::vector<std::vector<size_t>> next(before_.size());
    for (const GraphShape::Edge& edge : shape.edges)
      next[numbers_.at(edge.from)].push_back(numbers_.at(edge.to));
    for (CUgraphNode each : shape.InOrder()) {
      const size_t node = numbers_.at(each);
      before_[node].set(node);
      for (const size_t later : next[node]) before_[later] |= before_[node];
    }
  }

  bool AreOrdered(CUgraphNode a, CUgraphNode b) const {
    const auto one = numbers_.find(a);
    const auto other = numbers_.find(b);
    return one == numbers_.end() || other == numbers_.end() ||
           before_[one->second][other->second] || before_[other->second][one->second];
  }

 private:
  absl::flat_hash_map<CUgraphNode, size_t> numbers_;
  std::vector<std::bitset<kMostBranchingNodes>> before_;
};

SideEffects EffectsOf(const GraphKernel& kernel) {
  if (!kernel.status().ok()) return SideEffects::Unknown();
  if (!kernel.installed()) return {};  // It accesses no memory.
  if (kernel.IsBare(Edition::kOwn) && kernel.kernel().selected()) return {};
  if (kernel.IsBare(Edition::kOwn)) return SideEffects::Unknown();
  SideEffects effects =
      SideEffects::Of(kernel.twin()->layout().hazards, kernel.footprint(), kernel.parameters());
  effects.writes_any_host |=
      UsesOf(kernel.footprint(), nullptr, kernel.captured().device, {}).writes_host;
  return effects;
}

void GoByLegalRange(Use& use) {
  if (const std::optional<shadow::Range> range = shadow::MapView().Find(use.begin))
    use.begin = range->begin;
}

}  // namespace

void ReplayRaces::AddKernel(GraphKernel& kernel, NodeUses& uses) {
  effects_ |= EffectsOf(kernel);
  if (!kernel.status().ok() || !kernel.installed() || kernel.IsBare(Edition::kOwn)) return;
  const uint64_t place = absl::HashOf(kernel.node());
  kernels_[place] = &kernel;
  places_.push_back(place);
  const Footprint& own = kernel.footprint();
  AddUses(own.picks() ? WithPicked(own, kernel.parameters()) : own,
          OrdersItself(kernel.twin()->layout().hazards), place, uses);
}

void ReplayRaces::Plan(const GraphShape& shape, const GraphParts& parts, CUstream stream) {
  ForgetNodes();
  stream_ = stream;
  effects_ = {};
  downloads_.clear();
  NodeUses uses;
  Owners owners;
  for (CUgraphNode owner : shape.nodes) {
    const auto found = parts.find(owner);
    if (found == parts.end() || !found->second.enabled) continue;
    const GraphPart& part = found->second;
    if (part.hidden != 0 || part.may_wait) effects_ = SideEffects::Unknown();
    const size_t first = uses.size();
    for (const auto& kernel : part.kernels) AddKernel(*kernel, uses);
    for (const auto& [node, copy] : part.transfers) {
      const size_t own = uses.size();
      AddUses(copy.footprint(), false, absl::HashOf(node), uses);
      auto pattern = std::make_shared<Evidence>(
          Evidence{WorkOf({.call = copy.call()}, copy.captured(), stream)});
      AddSides(copy.transfer(), *pattern);
      for (Use& use : std::span(uses).subspan(own)) use.evidence = pattern;
      if (UsesOf(copy.footprint(), nullptr, copy.captured().device, {}).writes_host)
        downloads_.push_back(copy.transfer().target.range());
    }
    for (const Use& use : std::span(uses).subspan(first)) owners[use.place] = owner;
  }
  // After an update of some nodes from another graph, the parts no longer go with the shape.
  if (parts.size() != shape.nodes.size()) effects_ = SideEffects::Unknown();
  has_flags_ = std::ranges::any_of(uses, &Use::flag);
  std::ranges::stable_sort(uses, {}, &Use::begin);
  const auto any_part = [&](auto member) {
    return std::ranges::any_of(parts,
                               [&](const auto& each) { return !(each.second.*member).empty(); });
  };
  const bool has_events = any_part(&GraphPart::awaited) && any_part(&GraphPart::recorded);
  if (conflict_rounds_ < kConflictRounds && !effects_.hides_order && shape.knows_edges) {
    if (!has_events && shape.nodes.size() <= kMostBranchingNodes && !shape.IsChain())
      FindBranches(shape, uses, owners);
    FindDependents(shape, uses, owners);
  }
  // To other work, the tensors of a graph's pool are one allocation.
  for (Use& use : uses) GoByLegalRange(use);
  for (NodeConflict& each : conflicts_) {
    GoByLegalRange(each.earlier);
    GoByLegalRange(each.later);
  }
  std::ranges::stable_sort(uses, {}, &Use::begin);
  uses_ = std::make_shared<const NodeUses>(std::move(uses));
}

void ReplayRaces::FindBranches(const GraphShape& shape, const NodeUses& uses,
                               const Owners& owners) {
  constexpr uint32_t kFarthest = 256;
  const Ancestors ancestors(shape);
  for (uint32_t i = 0; i < uses.size(); ++i) {
    for (uint32_t j = i + 1; j < uses.size() && j - i < kFarthest; ++j) {
      if (uses[j].begin != uses[i].begin) break;
      if (!uses[i].ConflictsWith(uses[j]) ||
          ancestors.AreOrdered(owners.at(uses[i].place), owners.at(uses[j].place)))
        continue;
      if (uses[i].flag || uses[j].flag) return conflicts_.clear();
      if (conflicts_.size() < kMostPairs)
        conflicts_.push_back({uses[i], uses[j], Between::kBranches});
    }
  }
}

// Another edge into a dependent launch could make it wait for its predecessor's end after all.
void ReplayRaces::FindDependents(const GraphShape& shape, const NodeUses& uses,
                                 const Owners& owners) {
  absl::flat_hash_map<CUgraphNode, CUgraphNode> predecessors;
  for (const GraphShape::Edge& edge : shape.edges) {
    const auto [known, is_first] = predecessors.try_emplace(edge.to, edge.from);
    if (!is_first || !edge.overlaps) known->second = nullptr;
  }
  for (const Use& later : uses) {
    const auto predecessor = predecessors.find(owners.at(later.place));
    if (!later.kinds.early || predecessor == predecessors.end() || predecessor->second == nullptr ||
        OrdersItself(kernels_.at(later.place)->twin()->layout().hazards))
      continue;
    for (const Use& earlier : std::ranges::equal_range(uses, later.begin, {}, &Use::begin)) {
      if (owners.at(earlier.place) == predecessor->second && later.MayOvertake(earlier) &&
          conflicts_.size() < kMostPairs)
        conflicts_.push_back({earlier, later, Between::kDependents});
    }
  }
}

void ReplayRaces::ForgetNodes() {
  uses_ = nullptr;
  kernels_.clear();
  places_.clear();
  conflicts_.clear();
}

void ReplayRaces::Replace(const GraphKernel& old, const GraphKernel& fresh) {
  std::erase(measured_, &old);
  effects_ |= EffectsOf(fresh);
  // Its flags can no longer be matched with other work's.
  effects_.hides_order |=
      has_flags_ || (fresh.installed() && OrdersItself(fresh.twin()->layout().hazards));
  if (uses_) ForgetNodes();
}

std::vector<std::pair<uint64_t, Reach>> ReplayRaces::ChooseMeasured() {
  // A node that has been changed stays slower.
  constexpr size_t kMostChanges = 128;
  std::vector<std::pair<uint64_t, Reach>> chosen;
  const uint64_t wishes = TheStreamRaces().wishes_made();
  if (nodes_changed_ < kMostChanges && std::exchange(wishes_seen_, wishes) != wishes)
    chosen = TheStreamRaces().TakeWishes(places_);
  for (const NodeConflict& each : conflicts_) {
    for (const uint64_t place : {each.earlier.place, each.later.place}) {
      if (kernels_.contains(place) &&
          std::ranges::count(chosen, place, &std::pair<uint64_t, Reach>::first) == 0)
        chosen.emplace_back(place, conflict_rounds_ == 0 ? Reach::kPrefix : Reach::kWhole);
    }
  }
  chosen.resize(std::min({chosen.size(), kMostChanges / 4, kMostChanges - nodes_changed_}));
  nodes_changed_ += chosen.size();
  return chosen;
}

void ReplayRaces::Note(const std::shared_ptr<Context>& context,
                       const shadow::StreamOrder::Mark& mark, report::StackId replayed_at,
                       bool quiet, std::optional<Install> install) {
  if (install) {
    for (GraphKernel* kernel : std::exchange(measured_, {})) (*install)(*kernel, nullptr);
  }
  const auto stream = AllStreams().Get(stream_);
  if (!stream || !mark.timeline) return;
  NoteSideEffects(effects_, {mark});
  for (const shadow::Range range : downloads_) NoteDownload(range, mark);
  if (!uses_ || (!TheStreamRaces().HasSeveralStreams() && conflicts_.empty())) return;
  const auto replay = std::make_shared<ReplayUses>(
      ReplayUses{uses_, mark, shadow::Allocations().Now(), replayed_at, report::CurrentScope(),
                 has_flags_, report::finished_steps.load(std::memory_order_relaxed)});
  std::vector<std::pair<uint64_t, Reach>> chosen;
  if (install && !quiet) chosen = ChooseMeasured();
  for (const auto& [place, reach] : chosen) {
    GraphKernel& kernel = *kernels_.at(place);
    const auto describe = [&] {
      return Evidence{.work = WorkOf({.kernel = kernel.shared_name()}, kernel.captured(), stream_),
                      .twin = kernel.twin()};
    };
    const Measurement measurement =
        TheStreamRaces().Measure(*replay, place, reach, {context, kernel.footprint(), describe});
    if (!measurement.evidence) continue;
    (*install)(kernel, &measurement);
    measured_.push_back(&kernel);
  }
  TheStreamRaces().Note(*stream, replay, conflicts_);
  if (!conflicts_.empty() && ++conflict_rounds_ == kConflictRounds) conflicts_.clear();
}

}  // namespace cushadow::launch
