// The careful form of an access: it asks the slow routine first, and a refused one does no harm.
// Whole warps enter and leave together, since the compiler assumes that an access does not split a
// warp. What it borrows is kept below the stack pointer.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "sass/abi/twin_layout.h"
#include "sass/analysis/kernel.h"
#include "sass/analysis/resources.h"
#include "sass/emit/assembler.h"
#include "sass/plan/check_plan.h"

namespace cushadow::sass {

// Lets the original's instructions finish with their registers, and makes the stack pointer good.
void ReadyToBorrow(const Kernel& kernel, const Resources& resources, Assembler& out);

class SlowPath {
 public:
  // `start` is the first instruction of the twin. Each call of the routine goes into the plan's
  // layout.
  SlowPath(const Kernel& kernel, const Resources& resources, CheckPlan& plan, Assembler& out,
           Assembler::Label start);

  // The registers that EmitSite saves and restores around this site's access.
  absl::StatusOr<RegisterSet> Borrowed(const Site& site) const;

  void EmitSite(const Site& site, uint32_t class_index, const RangesPlace& ranges);

  // Once, after all sites.
  void EmitRoutine();

 private:
  std::optional<Reg> AddressPair(const Site& site) const;
  void SaveCallPairs();
  void RestoreCallPairs();
  void EmitCall(const Site& site, const MemoryAccess& access, uint32_t class_index);
  void ExcuseZeroHalf(const Site& site);
  void EmitGlobal(const Site& site, const Instruction& instruction, uint32_t class_index,
                  const RangesPlace& ranges);
  Pred BorrowGuard(const Instruction& instruction);
  void ReturnGuard(Pred guard);
  void JudgeShared(const Site& site, const MemoryAccess& access, Pred allowed);
  void EmitShared(const Site& site, uint32_t class_index, const RangesPlace& ranges);
  void JudgeWholeTensorMap(const Site& site, Assembler::Label fits);
  void JudgeSlice(const Site& site, Assembler::Label fits);
  Pred JudgeQuietly(const Site& site, int whole_axes);
  void JudgeWarpCopy(const Site& site, uint32_t class_index, const RangesPlace& ranges,
                     int whole_axes = 0);
  void AlignTensorMap(UReg map, Pred scratch);
  void EmitWarpCopy(const Site& site, uint32_t class_index, const RangesPlace& ranges);

  const Kernel& kernel_;
  const Resources& resources_;
  const CheckPlan& plan_;
  TwinLayout& layout_;
  Assembler& out_;
  Assembler::Label start_;
  Assembler::Label routine_;
  const Reg link_, descriptor_, address_;
};

}  // namespace cushadow::sass
