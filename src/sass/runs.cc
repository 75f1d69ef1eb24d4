#include "sass/runs.h"

#include <algorithm>

#include "sass/opcodes.h"

namespace cushadow::sass {
namespace {

// Each run's instructions are copied for the slow path, which a miss takes for all of them.
constexpr Index kMaxRunLength = 96;

class RunBuilder {
 public:
  RunBuilder(const Kernel& kernel, const Resources& resources, const CheckPlan& plan,
             size_t first_site)
      : kernel_(kernel), resources_(resources), plan_(plan), run_{first_site, first_site + 1} {}

  Run Build(Index block_end, std::span<const ClassChecks> classes) && {
    const auto [tiers, narrow] = classes[plan_.class_of_site[run_.first_site]];
    if (tiers == 0) return run_;
    narrow_ = narrow;
    ChooseWait();
    FindFreeRegisters();
    if (!Borrow(first_.access)) return run_;
    AddTerm(run_.first_site);
    RegisterSet changed = use_.in_flight.WritesAfter(run_.wait_mask);
    const RegisterSet ready = first_.access.Inputs();  // The first access itself needs these.
    changed &= ~ready;
    const Index limit = std::min(block_end, first_.index + kMaxRunLength);
    for (Index i = first_.index; i < limit && run_.end_site < plan_.sites.size(); ++i) {
      const size_t site = run_.end_site;
      if (plan_.sites[site].index == i) {
        const GlobalAccess& access = plan_.sites[site].access;
        const uint32_t class_index = plan_.class_of_site[site];
        const bool same_tiers =
            tiers == 1 ? classes[class_index].tiers == 1 && classes[class_index].narrow == narrow
                       : class_index == run_.terms.front().class_index;
        if (!same_tiers || (access.Inputs() & changed).any() ||
            access.condition != first_.access.condition || !Borrow(access)) {
          break;
        }
        AddTerm(run_.end_site++);
      }
      if (Describe(kernel_.code[i])->Is(trait::kOrdered) || plan_.index_copies.contains(i)) break;
      changed |= kernel_.effects[i].writes;
    }
    return run_;
  }

 private:
  // A store also waits for its data, which its check need not.
  void ChooseWait() {
    const int whole = kernel_.code[first_.index].Int(field::kWaitMask);
    const RegisterSet inputs = first_.access.Inputs();
    for (int i = 0; i <= InFlight::kUnguarded; ++i) {
      if ((use_.in_flight.writes[i] & inputs).any()) run_.wait_mask |= 1 << i;
    }
    if ((run_.wait_mask & ~whole) != 0) run_.wait_mask = whole;
  }

  void FindFreeRegisters() {
    in_flight_ = use_.in_flight.AnyAfter(run_.wait_mask);
    free_ = ~use_.live & ~in_flight_;
  }

  // Picks the registers for a check that covers this access too, if there are enough.
  bool Borrow(const GlobalAccess& access) {
    const RegisterSet inputs = inputs_ | access.Inputs();
    std::vector<Pred> predicates;
    for (const bool dead : {true, false}) {
      for (Pred each{kPT.index - 1}; each.index >= 0; --each.index) {
        if (free_[Id(each)] == dead && !inputs[Id(each)] && !in_flight_[Id(each)])
          predicates.push_back(each);
      }
    }
    RegisterSet general = free_ & resources_.overwritable & ~inputs;
    const auto take = [&]() -> std::optional<Reg> {
      if (general.none()) return std::nullopt;
      const Reg first{static_cast<int>(general._Find_first())};
      general.reset(Id(first));
      return first;
    };
    const bool sums = access.uniform_base != kURZ || !access.base_is_pair || run_.sum_pair;
    const std::optional<Reg> sum_pair = sums ? FirstPair(general) : std::nullopt;
    if (sums && !sum_pair) return false;
    if (sum_pair) general.reset(Id(*sum_pair)).reset(Id(sum_pair->high()));

    const size_t needed = sums ? 2 : 1;  // The second is for the carry.
    if (predicates.size() < needed) return false;
    const bool saves = !free_[Id(predicates[needed - 1])];
    const std::optional<Reg> store = saves ? take() : std::nullopt;
    if (saves && !store) return false;
    std::optional<Reg> temporary;
    if (narrow_) temporary = sums ? sum_pair : take();

    inputs_ = inputs;
    run_.miss = predicates[0];
    run_.scratch.reset();
    if (predicates.size() > 1 && (saves || free_[Id(predicates[1])])) run_.scratch = predicates[1];
    run_.predicate_store = store;
    run_.temporary = temporary;
    run_.sum_pair = sum_pair;
    return true;
  }

  void AddTerm(size_t site) {
    const GlobalAccess& access = plan_.sites[site].access;
    const int alignment = access.zero_fill ? 1 : access.bytes;
    const int32_t end = access.offset + access.bytes;
    for (Term& term : run_.terms) {
      const GlobalAccess& other = term.access;
      if (other.base != access.base || other.base_is_pair != access.base_is_pair ||
          other.uniform_base != access.uniform_base || other.guard != access.guard ||
          term.class_index != plan_.class_of_site[site]) {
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
    run_.terms.push_back({access, plan_.class_of_site[site], access.offset, end, alignment});
  }

  const Kernel& kernel_;
  const Resources& resources_;
  const CheckPlan& plan_;
  Run run_;
  const Site& first_ = plan_.sites[run_.first_site];
  const RegisterUse& use_ = plan_.uses[run_.first_site];
  RegisterSet in_flight_;
  RegisterSet free_;
  RegisterSet inputs_;
  bool narrow_ = false;
};

}  // namespace

std::vector<Run> FormRuns(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                          const CheckPlan& plan, std::span<const ClassChecks> classes) {
  std::vector<Run> runs;
  for (size_t site = 0; site < plan.sites.size(); site = runs.back().end_site) {
    const Index block_end = graph.blocks[graph.block_of[plan.sites[site].index]].end;
    runs.push_back(RunBuilder(kernel, resources, plan, site).Build(block_end, classes));
  }
  return runs;
}

}  // namespace cushadow::sass
