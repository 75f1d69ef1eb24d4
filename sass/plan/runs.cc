#include "sass/plan/runs.h"

#include <algorithm>

#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

// Each run's instructions are copied for the slow path, which a miss takes for all of them.
constexpr Index kMaxRunLength = 96;

// A matrix instruction is done with its registers this long after it issues.
constexpr int kMatrixCycles = 48;

using Space = MemoryAccess::Space;

// The general registers that a thread surely holds in a block: setmaxnreg can take others away.
RegisterSet HeldIn(const BasicBlock& block, const Kernel& kernel, const Resources& resources) {
  RegisterSet held;
  for (Index i = block.begin; i < block.end; ++i) {
    if (kernel.code[i].op() == Op::kSetMaxReg) return resources.borrowable;
    held |= kernel.effects[i].kills;
  }
  for (int id = Id(kRZ) - 1; id > 0; --id) held[id - 1] = held[id - 1] || held[id];
  held &= ~RegisterSet() >> (kRegisterIds - Id(kRZ));
  return (held.reset(Id(kStackPointer)) & ~resources.in_async_matrices) | resources.borrowable;
}

class RunBuilder {
 public:
  RunBuilder(const Kernel& kernel, const Resources& resources, const CheckPlan& plan,
             std::span<const SiteChecks> checks, size_t first_site)
      : kernel_(kernel),
        resources_(resources),
        plan_(plan),
        checks_(checks),
        run_{first_site, first_site + 1} {}

  Run Build(const BasicBlock& block, const RegisterSet& held) && {
    const Space space = first_.access.space;
    const bool reads_bounds = plan_.scratch_pair || kernel_.architecture->constant_operands;
    if (plan_.layout.variant.all_slow || !reads_bounds || space == Space::kBulk ||
        (space == Space::kTile && first_.tensor_map_check == TensorMapCheck::kNone))
      return run_;
    ChooseWait();
    FindFreeRegisters(block, held);
    const bool added = Add(run_.first_site) || (BorrowStackPointer() && Add(run_.first_site)) ||
                       (Spill() && Add(run_.first_site));
    if (!added || space == Space::kTile) return run_;
    // The first access itself waits for its inputs.
    RegisterSet changed = use_.in_flight.WritesAfter(run_.wait_mask) & ~InputsOf(first_);
    const Index limit = std::min(block.end, first_.index + kMaxRunLength);
    for (Index i = first_.index; i < limit && run_.end_site < plan_.sites.size(); ++i) {
      if (i != first_.index && plan_.held.lookups.contains(i)) break;
      if (const Site& site = plan_.sites[run_.end_site]; site.index == i) {
        if (site.access.ForWholeWarp() || (InputsOf(site) & changed).any() || !Add(run_.end_site))
          break;
        ++run_.end_site;
      }
      // The loader would not write to a run's careful copy.
      if (Describe(kernel_.code[i])->Is(trait::kOrdered) || plan_.index_copies.contains(i) ||
          kernel_.IsRelocated(i))
        break;
      changed |= kernel_.effects[i].writes;
    }
    return run_;
  }

 private:
  static RegisterSet InputsOf(const Site& site) {
    return site.access.Inputs() | (site.destination ? site.destination->Inputs() : RegisterSet());
  }

  // Whether one sequence of tiers serves this global access and the earlier ones.
  bool SharesTiers(const MemoryAccess& access, const SiteChecks& checks) const {
    if (!global_) return checks.tiers != 0;
    const SiteChecks& earlier = global_->first;
    return access.condition == global_->second &&
           (checks.source == earlier.source ||
            (checks.tiers == 1 && earlier.tiers == 1 && checks.narrow == earlier.narrow));
  }

  bool Add(size_t index) {
    const Site& site = plan_.sites[index];
    const uint32_t class_index = plan_.class_of_site[index];
    const bool global = site.access.space == Space::kGlobal;
    if ((global && !SharesTiers(site.access, checks_[index])) ||
        !Borrow(site, global && checks_[index].narrow))
      return false;
    if (global) global_.emplace(checks_[index], site.access.condition);
    run_.narrow = global_ && global_->first.narrow && run_.temporary;
    AddTerm(site.access, class_index, site.held_range);
    if (site.destination) AddTerm(*site.destination, kNoClass, std::nullopt);
    return true;
  }

  // A store also waits for its data, which its check need not.
  void ChooseWait() {
    const int whole = kernel_.code[first_.index].Int(field::kWaitMask);
    const RegisterSet inputs = InputsOf(first_);
    for (int i = 0; i <= InFlight::kUnguarded; ++i) {
      if ((use_.in_flight.writes[i] & inputs).any()) run_.wait_mask |= 1 << i;
    }
    if ((run_.wait_mask & ~whole) != 0) run_.wait_mask = whole;
  }

  void FindFreeRegisters(const BasicBlock& block, const RegisterSet& held) {
    in_flight_ = use_.in_flight.AnyAfter(run_.wait_mask);
    free_ = ~use_.live & ~in_flight_;
    RegisterSet busy;
    int cycles = 0;
    for (Index i = first_.index;
         i-- > block.begin && (cycles += kernel_.code[i].Int(field::kStall)) < kMatrixCycles;) {
      if (Describe(kernel_.code[i])->Is(trait::kMatrix))
        busy |= kernel_.effects[i].reads | kernel_.effects[i].writes;
    }
    idle_ = held & ~in_flight_ & ~(cycles < kMatrixCycles ? resources_.in_matrices : busy);
    general_ = free_ & idle_;
    general_[Id(kStackPointer)] = resources_.stack_pointer_is_spare;
  }

  // This takes a wait before and two instructions after.
  bool BorrowStackPointer() {
    const InFlight& flight = use_.in_flight;
    if (!resources_.fixed_stack_offset || flight.reads[InFlight::kUnguarded][Id(kStackPointer)])
      return false;
    for (int i = 0; i < kScoreboards; ++i) {
      if (flight.reads[i][Id(kStackPointer)]) run_.wait_mask |= 1 << i;
    }
    general_.set(Id(kStackPointer));
    return run_.borrows_stack_pointer = true;
  }

  // The last resort before the slow path.
  bool Spill() {
    const RegisterSet live = idle_ & ~general_ & ~InputsOf(first_);
    if (live.none() || !(resources_.stack_pointer_is_spare || resources_.fixed_stack_offset))
      return false;
    run_.spilled = Reg{static_cast<int>(live._Find_first())};
    general_.set(Id(*run_.spilled));
    return true;
  }

  // A plain compare does for a shared address that is one register and no less.
  static bool NeedsTemporary(const MemoryAccess& access) {
    if (access.space != Space::kShared) return access.space == Space::kTile;
    return access.uniform_base != kURZ || access.scale != 0 || access.offset < 0 || access.local;
  }

  // Picks the registers for a check that covers this access too, if there are enough.
  bool Borrow(const Site& site, bool narrow) {
    const MemoryAccess& access = site.access;
    const RegisterSet inputs = inputs_ | InputsOf(site);
    std::vector<Pred> predicates;
    for (const bool dead : {true, false}) {
      for (Pred each{kPT.index - 1}; each.index >= 0; --each.index) {
        if (free_[Id(each)] == dead && !inputs[Id(each)] && !in_flight_[Id(each)])
          predicates.push_back(each);
      }
    }
    RegisterSet general = general_ & ~inputs;
    const auto take = [&]() -> std::optional<Reg> {
      if (general.none()) return std::nullopt;
      const Reg first{static_cast<int>(general._Find_first())};
      general.reset(Id(first));
      return first;
    };
    // Narrow checks add up the two words of an address one after the other, in the temporary.
    const bool adds = access.space == Space::kGlobal && access.IsSum();
    const bool sums = adds || sums_;
    const bool needs_pair = run_.sum_pair || (adds && !narrow);
    const std::optional<Reg> sum_pair = needs_pair ? FirstPair(general) : std::nullopt;
    if (needs_pair && !sum_pair) return false;
    if (sum_pair) general.reset(Id(*sum_pair)).reset(Id(sum_pair->high()));

    const size_t needed = sums ? 2 : 1;  // The second is for the carry.
    if (predicates.size() < needed) return false;
    const bool saves = !free_[Id(predicates[needed - 1])];
    const std::optional<Reg> store = saves ? take() : std::nullopt;
    if (saves && !store) return false;
    const std::optional<Reg> temporary = needs_pair ? sum_pair : take();
    const bool needs_temporary =
        NeedsTemporary(access) || (site.destination && NeedsTemporary(*site.destination));
    if (!temporary && (needs_temporary || adds || run_.temporary)) return false;

    inputs_ = inputs;
    sums_ = sums;
    run_.miss = predicates[0];
    run_.scratch.reset();
    if (predicates.size() > 1 && (saves || free_[Id(predicates[1])])) run_.scratch = predicates[1];
    run_.predicate_store = store;
    run_.temporary = temporary;
    run_.sum_pair = sum_pair;
    return true;
  }

  void AddTerm(const MemoryAccess& access, uint32_t class_index,
               std::optional<uint32_t> held_range) {
    const int alignment = access.zero_fill ? 1 : access.bytes;
    const int32_t end = access.offset + access.bytes;
    for (Term& term : run_.terms) {
      const MemoryAccess& other = term.access;
      if (other.base != access.base || other.base_is_pair != access.base_is_pair ||
          other.uniform_base != access.uniform_base || other.guard != access.guard ||
          other.scale != access.scale || other.local != access.local ||
          other.in_local_window != access.in_local_window || term.class_index != class_index) {
        continue;
      }
      // One alignment test must imply both.
      if ((access.offset - other.offset) % std::min(alignment, term.alignment) != 0) continue;
      if (alignment > term.alignment) term.access = access;
      term.alignment = std::max(term.alignment, alignment);
      term.first = std::min(term.first, access.offset);
      term.end = std::max(term.end, end);
      return;
    }
    run_.terms.push_back({access, class_index, access.offset, end, alignment, held_range});
  }

  const Kernel& kernel_;
  const Resources& resources_;
  const CheckPlan& plan_;
  std::span<const SiteChecks> checks_;
  Run run_;
  const Site& first_ = plan_.sites[run_.first_site];
  const RegisterUse& use_ = plan_.uses[run_.first_site];
  RegisterSet in_flight_;
  RegisterSet free_;
  RegisterSet inputs_;
  bool sums_ = false;
  RegisterSet idle_;     // No instruction is still using them.
  RegisterSet general_;  // May be overwritten.
  // The last global access's checks and condition.
  std::optional<std::pair<SiteChecks, Pred>> global_;
};

}  // namespace

std::vector<Run> FormRuns(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                          const CheckPlan& plan, std::span<const SiteChecks> checks) {
  std::vector<Run> runs;
  const BasicBlock* block = nullptr;
  RegisterSet held;
  for (size_t site = 0; site < plan.sites.size(); site = runs.back().end_site) {
    const BasicBlock* around = &graph.blocks[graph.block_of[plan.sites[site].index]];
    if (std::exchange(block, around) != around) held = HeldIn(*block, kernel, resources);
    runs.push_back(RunBuilder(kernel, resources, plan, checks, site).Build(*block, held));
  }
  return runs;
}

}  // namespace cushadow::sass
