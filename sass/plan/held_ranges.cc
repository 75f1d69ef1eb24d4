#include "sass/plan/held_ranges.h"

#include <algorithm>
#include <bitset>

#include "sass/analysis/hazards.h"
#include "sass/analysis/provenance.h"
#include "sass/analysis/register_use.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

constexpr size_t kMostOfEachSort = 6;
constexpr size_t kPlainPairs = 2;
constexpr size_t kRootedPairs = 4;

// Sites that are likely to use one range at a time.
struct Group {
  std::vector<Site*> sites;
  std::optional<uint32_t> root;  // The place of the kLoadedPair that is their only root.
  Index lookup_at = 0;
  RootLookup lookup;
};

// Those that count groups of copies, which hold no register and take long.
std::bitset<kScoreboards> CountedScoreboards(const Kernel& kernel) {
  std::bitset<kScoreboards> counted;
  for (const Instruction& each : kernel.code) {
    const int scoreboard = each.Int(field::kWriteScoreboard);
    if (scoreboard < kScoreboards && Describe(each)->name == "LDGDEPBAR") counted.set(scoreboard);
  }
  return counted;
}

class HoldPlanner {
 public:
  HoldPlanner(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
              std::vector<UReg>& free_pairs)
      : kernel_(kernel), graph_(graph), resources_(resources), free_pairs_(free_pairs) {}

  HeldRanges Plan(std::span<Site* const> sites) && {
    FormGroups(sites);
    PlaceLookups();
    HoldRooted();
    HoldPlain();
    return std::move(held_);
  }

 private:
  const BasicBlock& BlockOf(Index index) const { return graph_.blocks[graph_.block_of[index]]; }

  // A kernel that waits for other work may be handed an address that was another's at its launch.
  // Unknown code may borrow a root's registers. A pointer in shared memory is often a sum that the
  // kernel has made itself.
  std::optional<uint32_t> OnlyRoot(const Lineage& lineage, std::span<const Root> roots) const {
    if (polls_ || kernel_.calls_unknown_code || lineage.loaded || lineage.added.size() != 1 ||
        !lineage.subtracted.empty() || lineage.paths != Paths{lineage.added})
      return std::nullopt;
    const Root& root = roots[lineage.added.front()];
    if (root.kind != Root::Kind::kLoadedPair || kernel_.code[root.place / 2].op() == Op::kLds)
      return std::nullopt;
    return root.place;
  }

  // Without any root to tell sites apart, their registers do.
  void FormGroups(std::span<Site* const> sites) {
    const Provenance traced = TraceAddresses(kernel_, graph_, Loads::kAsRoots);
    std::map<std::tuple<RootSet, bool, int>, size_t> known;
    for (Site* site : sites) {
      const auto place = std::ranges::lower_bound(kernel_.sites, site->index, {}, &Site::index);
      const Lineage& lineage = traced.classes[traced.class_of_site[place - kernel_.sites.begin()]];
      const std::optional<uint32_t> root = OnlyRoot(lineage, traced.roots);
      const auto [group, fresh] = known.try_emplace(
          {lineage.added, root.has_value(), lineage.added.empty() ? site->access.base.index : 0},
          groups_.size());
      if (fresh) groups_.push_back({.root = root});
      groups_[group->second].sites.push_back(site);
      site->held_group = group->second;
    }
  }

  bool Uses(Index index, Reg pair) const {
    const RegisterSet used = kernel_.effects[index].reads | kernel_.effects[index].writes;
    return used[Id(pair)] || used[Id(pair.high())];
  }

  // Whether its basic block changes the load's address, as a loop over a table does.
  bool Advances(Index load) const {
    const RegisterSet address = kernel_.effects[load].reads & ~(~RegisterSet() << kFirstPred);
    const BasicBlock& block = BlockOf(load);
    return std::any_of(
        kernel_.effects.begin() + block.begin, kernel_.effects.begin() + block.end,
        [&](const Effects& each) { return (each.writes & each.reads & address).any(); });
  }

  // As late as can be, so that the wait for the load is the kernel's own.
  void PlaceLookup(Group& group) const {
    const Index load = group.root.value() / 2;
    const BasicBlock& block = BlockOf(load);
    RootLookup& lookup = group.lookup;
    lookup = {.pointer = Reg{kernel_.code[load].Int(field::kDest) + (*group.root % 2 != 0 ? 2 : 0)},
              .guard = kernel_.code[load].guard(),
              .repeats = block.loop_depth > 0 && !Advances(load)};
    Index at = load + 1;
    for (; at + 1 < block.end && !Uses(at, lookup.pointer); ++at) {
      if (kernel_.effects[at].writes[Id(lookup.guard)]) lookup.guard = kPT;
    }
    group.lookup_at = at;
    if (at == block.end) group.root.reset();
  }

  bool FindRegisters(Group& group, const RegisterUse& use) const {
    RootLookup& lookup = group.lookup;
    const RegisterSet pair = RegisterSet(3) << Id(lookup.pointer);
    if ((use.live & pair) != pair) return false;  // A check may have borrowed a dead register.
    if (!use.live[Id(lookup.guard)]) lookup.guard = kPT;
    for (int i = 0; i < kScoreboards; ++i) {
      if ((use.in_flight.writes[i] & pair).any()) lookup.wait_mask |= 1 << i;
    }
    if ((use.in_flight.writes[InFlight::kUnguarded] & pair).any()) {
      if (!Uses(group.lookup_at, lookup.pointer)) return false;
      lookup.wait_mask |= kernel_.code[group.lookup_at].Int(field::kWaitMask);
    }
    const RegisterSet taken = use.live | use.in_flight.AnyAfter(lookup.wait_mask);
    for (Pred each{0}; each != kPT; ++each.index) {
      if (!taken[Id(each)]) lookup.test = each;
    }
    FindTemporary(lookup, use.in_flight, taken);
    return lookup.test != kPT;
  }

  void FindTemporary(RootLookup& lookup, const InFlight& flight, const RegisterSet& taken) const {
    RegisterSet free = resources_.borrowable & ~resources_.in_matrices & ~taken;
    free[Id(kStackPointer)] = resources_.stack_pointer_is_spare;
    for (int i = 0; i < kScoreboards && free.any(); ++i) {
      if ((lookup.wait_mask >> i & 1) == 0 && (flight.reads[i] | flight.writes[i]).any()) continue;
      if (counted_[i]) continue;
      lookup.temporary = Reg{static_cast<int>(free._Find_first())};
      lookup.scoreboard = i;
    }
  }

  void PlaceLookups() {
    for (Group& group : groups_) {
      if (group.root) PlaceLookup(group);
      if (group.root) rooted_.push_back(&group);
    }
    if (rooted_.empty()) return;
    std::ranges::stable_sort(rooted_, {}, &Group::lookup_at);
    std::vector<Index> places;
    std::ranges::transform(rooted_, std::back_inserter(places), &Group::lookup_at);
    const std::vector<RegisterUse> uses = FindRegisterUse(kernel_, graph_, places);
    for (size_t i = 0; i < rooted_.size(); ++i) {
      if (!FindRegisters(*rooted_[i], uses[i])) rooted_[i]->root.reset();
    }
    std::erase_if(rooted_, [](const Group* group) { return !group->root; });
  }

  // Whether all of its sites follow its lookup in one basic block.
  bool IsBrief(const Group& group) const {
    return group.sites.front()->index >= group.lookup_at &&
           group.sites.back()->index < BlockOf(group.lookup_at).end;
  }

  int Depth(const Group& group) const {
    int depth = 0;
    for (const Site* site : group.sites) depth = std::max(depth, BlockOf(site->index).loop_depth);
    return depth;
  }

  UReg TakePair() {
    const UReg pair = free_pairs_.back();
    free_pairs_.pop_back();
    return pair;
  }

  void Assign(const Group& group, uint32_t index) {
    HeldRange& range = held_.ranges[index];
    for (Site* site : group.sites) {
      site->held_range = index;
      site->rooted = range.root.has_value();
      range.first = std::min(range.first, site->access.offset);
      range.end = std::max(range.end, site->access.offset + site->access.bytes);
    }
  }

  // No other root may take a range between a thread's lookup and its accesses. So only brief groups
  // share one, and some registers are left for the groups that get none.
  void HoldRooted() {
    const size_t kept = kPlainPairs * std::clamp<size_t>(groups_.size() - rooted_.size(), 1, 3);
    std::ranges::stable_sort(
        rooted_, {}, [&](const Group* group) { return IsBrief(*group) ? 1 : -Depth(*group); });
    std::vector<Index> free_from;  // By range.
    for (Group* group : rooted_) {
      if (free_from.size() < kMostOfEachSort && free_pairs_.size() >= kRootedPairs + kept) {
        held_.ranges.push_back({.low = TakePair(),
                                .high = TakePair(),
                                .root = TakePair(),
                                .lanes = TakePair(),
                                .starts_empty = false});
        free_from.push_back(0);
      }
      const auto oldest = std::ranges::min_element(free_from);
      const bool brief = IsBrief(*group);
      if (oldest == free_from.end() || *oldest > (brief ? group->lookup_at : 0)) {
        group->root.reset();
        continue;
      }
      *oldest = brief ? group->sites.back()->index + 1 : UINT32_MAX;
      group->lookup.range = oldest - free_from.begin();
      held_.ranges[group->lookup.range].starts_empty |= !brief || group->lookup.repeats;
      held_.lookups.emplace(group->lookup_at, group->lookup);
      Assign(*group, group->lookup.range);
    }
  }

  // The groups of the innermost loops come first, so that they are the last to share.
  void HoldPlain() {
    std::erase_if(groups_, [](const Group& group) { return group.root.has_value(); });
    std::ranges::stable_sort(groups_, std::greater(),
                             [&](const Group& each) { return Depth(each); });
    const size_t first = held_.ranges.size();
    const size_t count =
        std::min({groups_.size(), kMostOfEachSort, free_pairs_.size() / kPlainPairs});
    for (size_t i = 0; i < count; ++i)
      held_.ranges.push_back({.low = TakePair(), .high = TakePair()});
    for (size_t i = 0; count != 0 && i < groups_.size(); ++i) Assign(groups_[i], first + i % count);
  }

  const Kernel& kernel_;
  const FlowGraph& graph_;
  const Resources& resources_;
  std::vector<UReg>& free_pairs_;
  const bool polls_ = HazardsOf(kernel_, graph_).polls;
  const std::bitset<kScoreboards> counted_ = CountedScoreboards(kernel_);
  std::vector<Group> groups_;
  std::vector<Group*> rooted_;
  HeldRanges held_;
};

}  // namespace

HeldRanges PlanHeldRanges(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                          std::span<Site* const> sites, std::vector<UReg>& free_pairs) {
  if (sites.empty() || free_pairs.size() < kPlainPairs) return {};
  return HoldPlanner(kernel, graph, resources, free_pairs).Plan(sites);
}

}  // namespace cushadow::sass
