// The inline part of a check: compares, and a branch that the whole warp takes if the access of any
// thread may be bad.
#pragma once

#include "sass/emit/assembler.h"
#include "sass/emit/lookups.h"
#include "sass/isa/encode.h"
#include "sass/plan/check_plan.h"

namespace cushadow::sass {

class FastPath {
 public:
  FastPath(const Kernel& kernel, const Resources& resources, const CheckPlan& plan, Assembler& out)
      : kernel_(kernel), resources_(resources), plan_(plan), out_(out) {}

  void EmitPrologue();

  // Goes before the instruction at `index`, and after its check: follows what it does to an indexed
  // root or a tensor map.
  void EmitBefore(Index index);
  // Goes before that instruction's check.
  void EmitLookups(Index index) { lookups_.EmitForRoots(index); }
  // Once, out of line.
  void EmitSearches() { lookups_.EmitSearches(); }

  // Around a run's compares, if it has to borrow live registers.
  void EmitSave(const Run& run);
  void EmitRestore(const Run& run);

  void EmitCompares(const Run& run, size_t tier, Assembler::Label missed);
  // After a later tier has passed.
  void EmitRemember(const Run& run, size_t tier);

 private:
  void Emit(Instruction instruction, Pred guard = kPT);
  void EmitIndexCopy(Index index);
  void ForgetTensorMaps();
  void ApplyCondition(const Run& run);
  void EmitBranch(const Run& run, Assembler::Label missed);
  Reg EmitAddress(const Run& run, const MemoryAccess& access);
  void Accumulate(const Run& run, Pred guard, Instruction compare);
  void EmitNarrow(const Run& run, const Term& term, const BoundsSource& source);
  void EmitWide(const Run& run, const Term& term, const BoundsSource& source, Reg address,
                Assembler::Label missed);
  Source LoadBound(const Term& term, const BoundsSource& source, bool upper);
  Source LoadPair(int offset);
  Source LoadStackTop();
  void EmitShared(const Run& run, const Term& term);
  void EmitLocal(const Run& run, const Term& term);
  void EmitTile(const Run& run, const Term& term, size_t tier);
  void EmitSpill(const Run& run, Instruction access);
  void EmitAlignmentTest(const Run& run, Pred guard, Reg address, int mask, int set);
  int FittingTensorMaps() const;
  int SlotOffset(uint32_t slot, bool upper) const;

  const Kernel& kernel_;
  const Resources& resources_;
  const CheckPlan& plan_;
  Assembler& out_;
  Lookups lookups_{resources_, plan_, out_};
  int wait_mask_ = 0;          // For the next instruction.
  Pred condition_ = kPT;       // Without which the compares so far do not count.
  bool accumulating_ = false;  // Whether `miss` holds the result of earlier compares.
};

}  // namespace cushadow::sass
