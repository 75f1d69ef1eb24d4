// The registers that checks may use. A twin needs no more of any resource than its original, apart
// from a few bytes of stack, so it fits wherever the original does, at the same occupancy.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "sass/analysis/kernel.h"

namespace cushadow::sass {

struct Resources {
  // No warp has these, and the GPU faults on them. A warp that takes more registers as it runs has
  // all up to the highest that it writes.
  RegisterSet Absent() const;

  int registers = 0;  // The twin's count.

  RegisterSet written;      // By the original, anywhere.
  RegisterSet borrowable;   // May be saved and restored, once matrix instructions have finished.
  RegisterSet in_matrices;  // Operands of matrix instructions, anywhere.
  RegisterSet in_async_matrices;  // Of those that run until the kernel waits for them.
  std::array<Reg, 6> slow_path_pairs{};

  std::vector<UReg> uniform_pairs;  // That the original never writes.
  Pred uniform_predicate{kPT.index - 1};
  bool uniform_predicate_is_spare = false;  // Otherwise a check saves and restores it.

  bool sets_stack_pointer = false;
  // The original has no use for it, so checks may overwrite it, and the slow path loads it afresh.
  bool stack_pointer_is_spare = false;
  // If set, it is this far from the top at every site, so a check can borrow it and put it back.
  std::optional<int32_t> fixed_stack_offset;
  // If set, R1 holds the original's data, and this register points to the top of the stack.
  std::optional<UReg> uniform_stack_pointer;
};

// Takes out the load of a stack pointer that nothing reads, or gives its readers scoreboards.
absl::StatusOr<Resources> FindResources(Kernel& kernel, bool leave_r1);

// Our code waits for all scoreboards before it borrows registers. An instruction that may still be
// writing one of those without a scoreboard gets that of the next one of its kind.
void GuardLateWrites(Kernel& kernel, const RegisterSet& exposed);

bool LoadsStackTop(const Instruction& instruction);
// What an instruction that writes the stack pointer adds to it, if that is a constant.
std::optional<int32_t> StackStep(const Instruction& instruction);

// The first even register which, with the next, is in `set`.
std::optional<Reg> FirstPair(const RegisterSet& set);

}  // namespace cushadow::sass
