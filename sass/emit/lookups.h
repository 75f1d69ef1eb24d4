// The code that finds held ranges among a launch's hints. It reads only the
// constant bank, so it waits for none of the kernel's loads.
#pragma once

#include "sass/emit/assembler.h"
#include "sass/plan/check_plan.h"

namespace cushadow::sass {

class Lookups {
 public:
  Lookups(const Resources& resources, const CheckPlan& plan, Assembler& out)
      : resources_(resources), plan_(plan), out_(out) {}

  void EmitPrologue();
  // The lookups of loaded roots that go before the instruction at `index`.
  void EmitForRoots(Index index);
  // Once, out of line, for the roots that were not in their cells.
  void EmitSearches();
  // For the address that one of the threads with `guard` has in this pair.
  void EmitForAddress(const HeldRange& range, Reg address, Pred guard);
  // dest = source + amount, for pairs.
  void EmitAdd(UReg dest, UReg source, int64_t amount);

 private:
  struct Search {
    const HeldRange& range;
    Assembler::Label start, back;
  };

  int Place(uint32_t offset) const {
    return static_cast<int>(plan_.layout.parameter_base + offset);
  }
  void EmitForRoot(const RootLookup& lookup);
  void LoadByUniform(const HeldRange& range, UReg at);
  void LoadByTemporary(const RootLookup& lookup, UReg at);
  void EmitByCell(const RootLookup& lookup);
  void EmitSearch(const HeldRange& range, UReg pointer);
  void EmitSum(UReg dest, UReg source, int64_t amount);
  void SavePredicate();
  void RestorePredicate();
  void EmitEmpty(const HeldRange& range);

  const Resources& resources_;
  const CheckPlan& plan_;
  Assembler& out_;
  std::vector<Search> searches_;
};

}  // namespace cushadow::sass
