// The inline part of a check: compares that leave a run's `miss` predicate set in the threads
// whose accesses may be bad.
#pragma once

#include "sass/assembler.h"
#include "sass/check_plan.h"
#include "sass/encode.h"

namespace cushadow::sass {

class FastPath {
 public:
  FastPath(const Kernel& kernel, const Resources& resources, const CheckPlan& plan, Assembler& out)
      : kernel_(kernel), resources_(resources), plan_(plan), out_(out) {}

  void EmitPrologue();

  // Goes before the instruction at `index`, if that loads an indexed root.
  void EmitIndexCopy(Index index);

  // Around a run's compares, if it has to borrow live predicates.
  void EmitSave(const Run& run);
  void EmitRestore(const Run& run);

  void EmitCompares(const Run& run, size_t tier);

 private:
  Source LoadBound(const Term& term, const BoundsSource& source, bool upper);
  void EmitAlignmentTest(const Run& run, const Term& term, Reg address);
  int SlotOffset(uint32_t slot, bool upper) const;

  const Kernel& kernel_;
  const Resources& resources_;
  const CheckPlan& plan_;
  Assembler& out_;
};

}  // namespace cushadow::sass
