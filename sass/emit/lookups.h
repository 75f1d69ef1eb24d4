// The code that finds held ranges among a launch's hints. It uses only uniform registers and the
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
  // For the address that one of the threads with `guard` has in this pair.
  void EmitForAddress(const HeldRange& range, Reg address, Pred guard);
  // dest = source + amount, for pairs.
  void EmitAdd(UReg dest, UReg source, int64_t amount);

 private:
  void EmitForRoot(const RootLookup& lookup);
  void EmitSearch(const HeldRange& range, UReg pointer);
  void EmitSum(UReg dest, UReg source, int64_t amount);
  void SavePredicate();
  void RestorePredicate();
  void EmitEmpty(const HeldRange& range);

  const Resources& resources_;
  const CheckPlan& plan_;
  Assembler& out_;
};

}  // namespace cushadow::sass
