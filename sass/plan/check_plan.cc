#include "sass/plan/check_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/status.h"
#include "sass/analysis/async_events.h"
#include "sass/analysis/dependent_launch.h"
#include "sass/analysis/hazards.h"
#include "sass/analysis/own_shared.h"
#include "sass/analysis/provenance.h"
#include "sass/image/bytes.h"
#include "sass/isa/opcodes.h"
#include "sass/plan/runs.h"

namespace cushadow::sass {
namespace {

constexpr uint32_t kBoundsBytes = sizeof(abi::Bounds);
constexpr uint32_t kMaxIndexedOffset = 0x7ff0;  // Beside an index, an offset has 15 bits.
constexpr size_t kMaxIndexedTiers = 2;
constexpr int kLoopWeight = 16;

class Planner {
 public:
  Planner(const Kernel& kernel, const FlowGraph& graph, const Resources& resources)
      : kernel_(kernel),
        graph_(graph),
        resources_(resources),
        free_pairs_(resources.uniform_pairs) {}

  absl::StatusOr<CheckPlan> Plan(const Variant& variant) && {
    layout_ = BareLayout(kernel_, graph_, variant);
    CUSHADOW_RETURN_IF_ERROR(SelectSites(TraceAddresses(kernel_, graph_)));
    if (layout_.hazards.unmodelled == Unmodelled::kNo &&
        std::ranges::none_of(kernel_.code, IsAsyncOrCluster))
      layout_.shared_begin = OwnSharedBegin(kernel_, plan_.sites);
    NoteKinds();
    TolerateWordAtomics();
    if (!kernel_.declares_widening) TolerateWidenedLoads();
    plan_.scratch_pair = TakePair();
    if (kernel_.calls_unknown_code) free_pairs_.clear();
    CUSHADOW_RETURN_IF_ERROR(LayOutClasses());
    kernel_.calls_unknown_code ? HoldRangesAcrossCalls() : HoldRanges();
    plan_.runs = FormRuns(kernel_, graph_, resources_, plan_, ChecksOfSites());
    AssignLastTensorMaps();
    AssignSlots();
    ReserveHints();
    DropUnusedRoots();
    return std::move(plan_);
  }

 private:
  struct Tiers {
    std::vector<RangesPlace> indexed;
    uint32_t ranks = 0;
  };

  size_t Count(const RootSet& roots, Root::Kind kind) const {
    return std::ranges::count(roots, kind, [&](RootId root) { return layout_.roots[root].kind; });
  }

  TensorMapCheck ChooseTensorMapCheck(bool in_parameters) const {
    const bool has_frame = resources_.stack_pointer_is_spare || resources_.fixed_stack_offset;
    if (!in_parameters && kernel_.changes_tensor_maps) return TensorMapCheck::kUntilFence;
    if (!in_parameters && has_frame) return TensorMapCheck::kRemember;
    return kernel_.window_word ? TensorMapCheck::kByHost : TensorMapCheck::kNone;
  }

  // Whether a window's address may be only a term of a distance, as in `out[p - tile]`.
  bool MayCancelWindow(const Lineage& lineage) const {
    return Count(lineage.subtracted, Root::Kind::kParameter) != lineage.subtracted.size();
  }

  // For an access that can only reach the driver's memory. Returns whether that is shared memory or
  // a known range of local memory, and if so makes it a plain access there.
  bool NarrowToWindow(const Lineage& lineage, Site& site) const {
    MemoryAccess& access = site.access;
    const auto only = [&](uint32_t window) {
      return access.generic && std::ranges::all_of(lineage.added, [&](RootId id) {
               return layout_.roots[id].kind != Root::Kind::kDriver ||
                      layout_.roots[id].place == window;
             });
    };
    if (only(Root::kLocalWindow) && site.if_local) {
      access.NarrowToLocal(*site.if_local);
    } else if (only(Root::kSharedWindow)) {
      access.NarrowToShared();
    }
    return access.space == MemoryAccess::Space::kShared;
  }

  // Leaves out the sites that can only reach the driver's own memory.
  absl::Status SelectSites(Provenance provenance) {
    layout_.roots = std::move(provenance.roots);
    std::vector<Index> places;
    std::ranges::transform(kernel_.sites, std::back_inserter(places), &Site::index);
    const std::vector<RegisterUse> uses = FindRegisterUse(kernel_, graph_, places);
    for (size_t i = 0; i < kernel_.sites.size(); ++i) {
      Site site = kernel_.sites[i];
      uint32_t class_index = provenance.class_of_site[i];
      if (site.access.stray_call) {  // Code is in no allocation, so the search fails and posts it.
        class_index = provenance.classes.size();
        provenance.classes.push_back({.paths = {RootSet()}});
      }
      if (class_index != kNoClass) {
        const Lineage& lineage = provenance.classes[class_index];
        const size_t through_driver = std::ranges::count_if(
            lineage.paths,
            [&](const RootSet& path) { return Count(path, Root::Kind::kDriver) != 0; });
        if (site.access.space == MemoryAccess::Space::kTile) {
          // Where only one warp forms the address, it seems to have the paths of stale values too.
          site.tensor_map_check = ChooseTensorMapCheck(
              through_driver == lineage.paths.size() ||
              (Count(lineage.added, Root::Kind::kDriver) != 0 && kernel_.window_word &&
               !kernel_.changes_tensor_maps && kernel_.code[site.index].guard() != kPT));
          layout_.remembers_tensor_maps |= site.tensor_map_check == TensorMapCheck::kRemember;
          class_index = kNoClass;
        } else if (through_driver != 0 && !MayCancelWindow(lineage)) {
          if (through_driver == lineage.paths.size()) {
            if (!NarrowToWindow(lineage, site)) continue;
            class_index = kNoClass;
          } else if (!site.access.generic) {
            return absl::UnimplementedError(
                "one of its pointers may be the driver's or the program's");
          }
        }
      }
      layout_.has_tiles |= site.access.space == MemoryAccess::Space::kTile;
      plan_.sites.push_back(site);
      plan_.uses.push_back(uses[i]);
      plan_.class_of_site.push_back(class_index);
    }
    std::vector<uint32_t> kept(provenance.classes.size(), kNoClass);
    for (uint32_t& index : plan_.class_of_site) {
      if (index == kNoClass) continue;
      if (kept[index] == kNoClass) {
        kept[index] = layout_.classes.size();
        layout_.classes.push_back({std::move(provenance.classes[index])});
      }
      index = kept[index];
    }
    return absl::OkStatus();
  }

  void NoteKinds() {
    const DependentLaunch dependency(kernel_, graph_);
    for (size_t i = 0; i < plan_.sites.size(); ++i) {
      const MemoryAccess& access = plan_.sites[i].access;
      AccessKinds& kinds = plan_.sites[i].kinds = AccessKinds::Of(access.kind);
      kinds.strong = access.strong;
      kinds.early = dependency.IsEarly(plan_.sites[i].index);
      kinds.late = dependency.IsLate(plan_.sites[i].index);
      if (plan_.class_of_site[i] != kNoClass) {
        layout_.classes[plan_.class_of_site[i]].kinds |= kinds;
      } else if (access.space == MemoryAccess::Space::kTile) {
        layout_.tile_kinds |= kinds;
      }
    }
  }

  // An atomic on one or two bytes reads the word around them and swaps it back.
  void TolerateWordAtomics() {
    std::vector<bool> swaps_words(layout_.classes.size());
    for (size_t i = 0; i < plan_.sites.size(); ++i) {
      const MemoryAccess& access = plan_.sites[i].access;
      if (plan_.class_of_site[i] == kNoClass) continue;
      if (access.compare_and_swap && access.bytes == 4) swaps_words[plan_.class_of_site[i]] = true;
    }
    for (size_t i = 0; i < plan_.sites.size(); ++i) {
      const MemoryAccess& access = plan_.sites[i].access;
      if (plan_.class_of_site[i] != kNoClass && swaps_words[plan_.class_of_site[i]] &&
          access.bytes == 4 &&
          (access.compare_and_swap || access.kind == MemoryAccess::Kind::kLoad)) {
        plan_.sites[i].needed_bytes = 1;
      }
    }
  }

  // The compiler loads three words as four.
  void TolerateWidenedLoads() {
    for (size_t i = 0; i < plan_.sites.size(); ++i) {
      Site& site = plan_.sites[i];
      const int fourth = kernel_.code[site.index].Int(field::kDest) + 3;
      if (site.access.kind == MemoryAccess::Kind::kLoad && site.needed_bytes == 16 &&
          kernel_.effects[site.index].writes[fourth] && !plan_.uses[i].live_after[fourth]) {
        site.needed_bytes = 12;
      }
    }
  }

  std::optional<UReg> TakePair() {
    if (free_pairs_.empty()) return std::nullopt;
    const UReg pair = free_pairs_.back();
    free_pairs_.pop_back();
    return pair;
  }

  std::optional<UReg> TakeRegister() {
    if (odd_register_) return std::exchange(odd_register_, std::nullopt);
    const std::optional<UReg> pair = TakePair();
    if (pair) odd_register_ = pair->high();
    return pair;
  }

  bool CanAddUniformPairs() {
    if (!resources_.uniform_predicate_is_spare && !plan_.saved_predicate)
      plan_.saved_predicate = TakeRegister();
    return plan_.scratch_pair && (resources_.uniform_predicate_is_spare || plan_.saved_predicate);
  }

  // Takes bytes for the extra parameter, if it can still grow by that much.
  std::optional<uint32_t> Reserve(uint32_t bytes) {
    if (layout_.total_bytes + bytes > kernel_.ParameterLimit()) return std::nullopt;
    return std::exchange(layout_.total_bytes, layout_.total_bytes + bytes);
  }

  // For a table that the twin indexes.
  std::optional<uint32_t> ReserveTable(uint32_t bytes) {
    const bool in_reach = layout_.parameter_base + layout_.total_bytes + bytes <= kMaxIndexedOffset;
    return in_reach ? Reserve(bytes) : std::nullopt;
  }

  // Finds a uniform register for a copy of the root's index.
  std::optional<RangesPlace> MirrorEntry(Index load) {
    if (const auto known = plan_.index_copies.find(load); known != plan_.index_copies.end())
      return known->second;
    if (!CanAddUniformPairs()) return std::nullopt;
    const std::optional<UReg> copy = TakeRegister();
    if (!copy) return std::nullopt;
    if (!layout_.mirror_offset)
      layout_.mirror_offset = ReserveTable(RoundUp(layout_.original_bytes, 8) * 2);
    if (!layout_.mirror_offset) return std::nullopt;
    const auto base = static_cast<int32_t>(layout_.parameter_base);
    const int32_t word = UnindexedPointerOffset(kernel_.code[load]) - base;
    return plan_.index_copies[load] = {
               base + static_cast<int32_t>(*layout_.mirror_offset) + 2 * word, *copy};
  }

  void AddIndexedTiers(uint32_t index) {
    TwinLayout::Class& each = layout_.classes[index];
    const Lineage& lineage = each.lineage;
    each.has_indexed_roots = Count(lineage.added, Root::Kind::kIndexed) != 0;
    if ((layout_.variant.anchored & Variant::Bit(index)) != 0) return;
    for (const RootId id : lineage.added) {
      const Root& root = layout_.roots[id];
      if (root.kind != Root::Kind::kIndexed || tiers_[index].indexed.size() == kMaxIndexedTiers)
        continue;
      const std::optional<RangesPlace> entry = MirrorEntry(root.place);
      if (!entry) continue;
      tiers_[index].indexed.push_back(*entry);
      const auto on_path = [&](const RootSet& path) {
        return std::ranges::binary_search(path, id);
      };
      if (root.same_for_block && lineage.subtracted.empty() &&
          Count(lineage.added, root.kind) == 1 && std::ranges::all_of(lineage.paths, on_path)) {
        each.indexed_root = id;
        plan_.ranges_of_class[index] = *entry;
      }
    }
  }

  absl::Status LayOutClasses() {
    if (kernel_.window_word == kernel_.architecture->words.bank_window)
      layout_.window_offset = kernel_.parameter_base;
    layout_.total_bytes = layout_.header_offset + sizeof(abi::LaunchHeader);
    for (TwinLayout::Class& each : layout_.classes) {
      const Lineage& lineage = each.lineage;
      const size_t fixed = Count(lineage.added, Root::Kind::kParameter) +
                           Count(lineage.added, Root::Kind::kVariable);
      const bool one_path = lineage.paths.size() == 1 && !lineage.paths.front().empty();
      tiers_.push_back({.ranks = static_cast<uint32_t>(
                            std::min<size_t>(fixed, one_path ? 1 : abi::kMaxRanges))});
      each.range_count = std::max(1U, tiers_.back().ranks);
      const std::optional<uint32_t> offset = Reserve(each.range_count * kBoundsBytes);
      if (!offset) return absl::UnimplementedError("its parameters leave no room for bounds");
      each.ranges_offset = *offset;
      plan_.ranges_of_class.push_back(
          {static_cast<int32_t>(layout_.parameter_base + *offset), kURZ, each.range_count});
    }
    if (std::ranges::count(plan_.sites, TensorMapCheck::kByHost, &Site::tensor_map_check) != 0) {
      layout_.fitting_tensor_maps_offset = ReserveTable(layout_.TensorMapPlaces());
      if (!layout_.fitting_tensor_maps_offset)
        return absl::UnimplementedError("its parameters leave no room for bounds");
    }
    if (std::ranges::any_of(plan_.sites, [](const Site& site) { return !!site.access.local; })) {
      const std::optional<uint32_t> offset = Reserve(kBoundsBytes);
      if (!offset) return absl::UnimplementedError("its parameters leave no room for bounds");
      layout_.local_offset = *offset;
    }
    if (layout_.variant.traces) layout_.trace_offset = Reserve(sizeof(abi::TraceRequest));
    for (uint32_t i = 0; i < layout_.classes.size(); ++i) AddIndexedTiers(i);
    layout_.slots_offset = layout_.total_bytes;
    return absl::OkStatus();
  }

  // A class without roots has no other fast check. The mirror is exact, and so is never replaced.
  void HoldRanges() {
    std::vector<Site*> sites;
    for (size_t i = 0; i < plan_.sites.size(); ++i) {
      const uint32_t index = plan_.class_of_site[i];
      const MemoryAccess& access = plan_.sites[i].access;
      if (access.space != MemoryAccess::Space::kGlobal || access.stray_call) continue;
      const TwinLayout::Class& each = layout_.classes[index];
      const bool rootless = tiers_[index].ranks == 0 && !each.has_indexed_roots;
      if (rootless || ((layout_.variant.held & Variant::Bit(index)) != 0 && !each.indexed_root))
        sites.push_back(&plan_.sites[i]);
    }
    if (sites.empty() || !CanAddUniformPairs()) return;
    plan_.held = PlanHeldRanges(kernel_, graph_, resources_, sites, free_pairs_);
    if (!plan_.held.lookups.empty()) plan_.hint_shift = TakeRegister();
    for (const Site* site : sites)
      layout_.classes[plan_.class_of_site[site - plan_.sites.data()]].held =
          site->held_range.has_value();
  }

  // A function puts the upper uniform registers back by its return. Threads that have not called it
  // may meanwhile see other values there, so only ranges go there, which never refuse an access.
  void HoldRangesAcrossCalls() {
    constexpr int kFirstPreserved = 36;
    std::ranges::copy_if(resources_.uniform_pairs, std::back_inserter(free_pairs_), [&](UReg pair) {
      return pair.index >= kFirstPreserved && pair != plan_.scratch_pair;
    });
    HoldRanges();
    free_pairs_.clear();
    odd_register_.reset();
  }

  void ReserveHints() {
    if (plan_.held.ranges.empty() && !(layout_.has_tiles && layout_.variant.tile_hints)) return;
    const std::optional<uint32_t> offset =
        ReserveTable(abi::kHintBytes << layout_.variant.hint_bits);
    if (!offset) return;
    layout_.hints_offset = *offset;
    layout_.hint_bits = layout_.variant.hint_bits;
    if (plan_.held.ranges.empty()) return;
    layout_.hint_end = std::max(0, std::ranges::min(plan_.held.ranges, {}, &HeldRange::end).end);
    if (plan_.hint_shift)
      layout_.hint_cells_offset =
          ReserveTable(layout_.hint_cells() * sizeof(uint32_t) + kBoundsBytes).value_or(0);
  }

  std::vector<SiteChecks> ChecksOfSites() const {
    std::vector<SiteChecks> checks(plan_.sites.size());
    for (size_t i = 0; i < checks.size(); ++i) {
      const uint32_t index = plan_.class_of_site[i];
      if (const Site& site = plan_.sites[i]; site.held_range) {
        checks[i] = {.source = static_cast<uint32_t>(tiers_.size()) + site.held_group, .tiers = 2};
      } else if (index != kNoClass) {
        const Tiers& tiers = tiers_[index];
        checks[i] = {index, tiers.indexed.size() + tiers.ranks,
                     !layout_.variant.wide && tiers.indexed.empty()};
      }
    }
    return checks;
  }

  std::vector<BoundsSource> HeldTiers(const Run& run, const HeldRange& range) const {
    using enum BoundsSource::Held;
    std::vector<BoundsSource> tiers{{.held = kAsItIs}};
    const auto spans_less = [&](const Term& term) {
      return term.held_range && (term.first != range.first || term.end != range.end);
    };
    if (std::ranges::any_of(run.terms, spans_less)) tiers.push_back({.held = kExact});
    if (!range.root) tiers.push_back({.held = kLookedUp});
    return tiers;
  }

  static TwinLayout::Slot SlotOf(const Run& run, const Term& term, uint32_t rank) {
    using Form = TwinLayout::Slot::Form;
    if (term.access.space == MemoryAccess::Space::kShared) {
      if (!run.temporary) return {.form = Form::kShared, .end = term.end};
      return {.form = Form::kSharedShifted, .end = term.end - term.first};
    }
    if (!run.narrow) return {Form::kWide, term.class_index, rank, term.first, term.end};
    return {Form::kNarrow,
            term.class_index,
            rank,
            term.first,
            term.end,
            static_cast<uint16_t>(term.alignment),
            static_cast<uint16_t>(-term.access.offset & (term.alignment - 1))};
  }

  std::optional<uint32_t> SlotFor(const TwinLayout::Slot& key) {
    if (const auto known = slots_.find(key); known != slots_.end()) return known->second;
    if (!Reserve(kBoundsBytes)) return std::nullopt;
    layout_.slots.push_back(key);
    return slots_[key] = layout_.slots.size() - 1;
  }

  bool AssignTiers(const Run& run, Term& term) {
    if (term.access.space == MemoryAccess::Space::kTile || term.access.local) return true;
    if (term.held_range) {
      term.tiers = HeldTiers(run, plan_.held.ranges[*term.held_range]);
      return true;
    }
    const Tiers tiers = term.class_index == kNoClass ? Tiers{.ranks = 1} : tiers_[term.class_index];
    for (const RangesPlace& entry : tiers.indexed) term.tiers.push_back({.mirror_entry = entry});
    for (uint32_t rank = 0; rank < tiers.ranks; ++rank) {
      const std::optional<uint32_t> slot = SlotFor(SlotOf(run, term, rank));
      if (!slot) return false;
      term.tiers.push_back({.slot = *slot});
    }
    return true;
  }

  int LoopDepth(const Run& run) const {
    return graph_.blocks[graph_.block_of[plan_.sites[run.first_site].index]].loop_depth;
  }

  // As far as the code between them shows. A wrong guess costs only time.
  bool HaveOneTensorMap(const Site& first, const Site& second) const {
    const UReg map = first.access.uniform_base;
    return first.index < second.index && second.access.uniform_base == map &&
           first.tensor_map_check == second.tensor_map_check &&
           std::none_of(&kernel_.effects[first.index], &kernel_.effects[second.index],
                        [&](const Effects& each) { return each.writes[Id(map)]; });
  }

  // Once no register is left, a site shares that of the last one with its operation, since a warp
  // that loads tiles seldom stores them too. Without any, each of its tiles may take the slow path.
  std::optional<UReg> LastTensorMapFor(const Site& site, const std::vector<const Site*>& earlier) {
    constexpr size_t kMost = 12;
    const auto shared_with = [&](auto is_like) {
      const auto found = std::find_if(earlier.rbegin(), earlier.rend(), is_like);
      return found == earlier.rend() ? std::nullopt : (*found)->last_tensor_map;
    };
    if (const auto same =
            shared_with([&](const Site* each) { return HaveOneTensorMap(*each, site); }))
      return same;
    if (plan_.last_tensor_maps.size() < kMost) {
      if (const std::optional<UReg> own = TakeRegister())
        return plan_.last_tensor_maps.emplace_back(*own);
    }
    return shared_with([&](const Site* each) {
      return each->access.kind == site.access.kind &&
             each->tensor_map_check == site.tensor_map_check;
    });
  }

  // One warp issues a loop's tiles in turn, so each cycle of their checks counts. A site nearly
  // always has the same map as the last time.
  void AssignLastTensorMaps() {
    const auto until_fence = [&](const Run* run) {
      return plan_.sites[run->first_site].tensor_map_check == TensorMapCheck::kUntilFence;
    };
    std::vector<Run*> tiles;
    for (Run& run : plan_.runs) {
      if (!run.terms.empty() && run.terms[0].access.space == MemoryAccess::Space::kTile &&
          (LoopDepth(run) > 0 || until_fence(&run)))
        tiles.push_back(&run);
    }
    std::ranges::stable_sort(tiles, std::greater(),
                             [&](const Run* run) { return LoopDepth(*run); });
    if (std::ranges::any_of(tiles, until_fence)) plan_.unfenced = TakeRegister();
    std::vector<const Site*> earlier;
    for (Run* run : tiles) {
      Site& site = plan_.sites[run->first_site];
      const std::optional<UReg> last = LastTensorMapFor(site, earlier);
      if (!last) {
        if (until_fence(run)) run->terms.clear();
        continue;
      }
      earlier.push_back(&site);
      site.last_tensor_map = last;
      run->terms[0].tiers = {{.last_tensor_map = last}};
      if (until_fence(run)) run->terms[0].tiers.push_back({.by_any_last = true});
      if (site.RemembersSlices()) run->terms[0].tiers.push_back({.by_slice = true});
      if (!until_fence(run)) run->terms[0].tiers.emplace_back();
    }
  }

  void AssignSlots() {
    std::vector<int64_t> weights;
    for (Run& run : plan_.runs) {
      const auto assign = [&](Term& term) { return AssignTiers(run, term); };
      if (!std::ranges::all_of(run.terms, assign)) run.terms.clear();
      weights.resize(layout_.slots.size());
      for (const Term& term : run.terms) {
        if (term.access.space != MemoryAccess::Space::kTile && !term.tiers.empty() &&
            !term.tiers.front().mirror_entry && !term.held_range)
          weights[term.tiers.front().slot] += 1 + kLoopWeight * std::min(LoopDepth(run), 4);
      }
    }
    // Loading at entry costs every warp, so it pays only for slots that a loop uses.
    std::vector<uint32_t> order(weights.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](uint32_t slot) { return weights[slot]; });
    for (const uint32_t slot : order) {
      const bool one_word = layout_.slots[slot].class_index == kNoClass;
      if (weights[slot] <= kLoopWeight) break;
      if (free_pairs_.size() < (one_word ? 1 : 2)) continue;
      plan_.preloaded_slots[slot] = {*TakePair(), one_word ? kURZ : *TakePair()};
    }
  }

  // The host looks all the others up at each launch.
  void DropUnusedRoots() {
    const auto each_id = [&](auto visit) {
      for (TwinLayout::Class& each : layout_.classes) {
        std::ranges::for_each(each.lineage.added, visit);
        std::ranges::for_each(each.lineage.subtracted, visit);
        for (RootSet& path : each.lineage.paths) std::ranges::for_each(path, visit);
        if (each.indexed_root) visit(*each.indexed_root);
      }
    };
    std::map<RootId, RootId> moved;
    each_id([&](RootId id) { moved.try_emplace(id); });
    std::vector<Root> kept;
    for (auto& [from, to] : moved) {
      to = kept.size();
      kept.push_back(layout_.roots[from]);
    }
    each_id([&](RootId& id) { id = moved[id]; });
    layout_.roots = std::move(kept);
  }

  const Kernel& kernel_;
  const FlowGraph& graph_;
  const Resources& resources_;
  CheckPlan plan_;
  TwinLayout& layout_ = plan_.layout;
  std::vector<Tiers> tiers_;  // By class.
  std::vector<UReg> free_pairs_;
  std::optional<UReg> odd_register_;
  std::map<TwinLayout::Slot, uint32_t> slots_;
};

}  // namespace

TwinLayout BareLayout(const Kernel& kernel, const FlowGraph& graph, const Variant& variant) {
  TwinLayout layout{.variant = variant,
                    .hazards = HazardsOf(kernel, graph),
                    .parameters = kernel.parameters,
                    .parameter_base = kernel.parameter_base,
                    .original_bytes = kernel.parameter_bytes,
                    .needs_constants_address = !kernel.constant_window_reads.empty(),
                    .uses_reserved_shared = kernel.uses_reserved_shared,
                    .unbounded_stack = HasUnboundedStack(kernel, graph)};
  layout.header_offset = RoundUp(kernel.parameter_bytes, 16);
  layout.slots_offset = layout.total_bytes = layout.header_offset + abi::kBareHeaderBytes;
  return layout;
}

int32_t UnindexedPointerOffset(const Instruction& load) {
  const auto offset = static_cast<int32_t>(load.ConstantOffset());
  return DataBytes(load) == 8 ? offset : offset - 4;
}

absl::StatusOr<CheckPlan> PlanChecks(const Kernel& kernel, const FlowGraph& graph,
                                     const Resources& resources, const Variant& variant) {
  return Planner(kernel, graph, resources).Plan(variant);
}

}  // namespace cushadow::sass
