#include "sass/resources.h"

#include <algorithm>

#include "base/status.h"
#include "sass/bytes.h"
#include "sass/opcodes.h"

namespace cushadow::sass {
namespace {

constexpr int kRegisterGranule = 8;
constexpr int kFreeRegisters = 32;  // A multiprocessor has this many for every thread it can hold.
constexpr int kReservedRegisters = 2;  // The top ones, which the hardware uses.
constexpr int kFirstUniformPair = 4;
constexpr Field kRegisterTarget{32, 10};  // Of USETMAXREG.

bool LoadsStackTop(const Instruction& instruction) {
  return instruction.form() == Form::kConstReg && !instruction.Has(field::kConstantBank) &&
         instruction.Signed(field::kConstantOffset) == kStackTopWord && instruction.guard() == kPT;
}

// The slow path keeps registers below the stack pointer, so R1 must be one throughout.
absl::Status CheckStackPointer(const Kernel& kernel, Resources& resources) {
  bool before_first_site = true;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Effects& effects = kernel.effects[i];
    before_first_site &= i < kernel.sites.front().index && !kernel.code[i].HasDisplacement();
    if (!effects.writes[Id(kStackPointer)]) continue;
    if (LoadsStackTop(kernel.code[i])) {
      resources.sets_stack_pointer |= before_first_site;
    } else if (!effects.reads[Id(kStackPointer)]) {
      return absl::UnimplementedError("it has no register to spare for a stack pointer");
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<Reg> FirstPair(const RegisterSet& set) {
  for (int id = 0; id + 1 < Id(kRZ); id += 2) {
    if (set[id] && set[id + 1]) return Reg{id};
  }
  return std::nullopt;
}

absl::StatusOr<Resources> FindResources(const Kernel& kernel) {
  Resources resources;
  CUSHADOW_RETURN_IF_ERROR(CheckStackPointer(kernel, resources));
  resources.registers =
      std::clamp<int>(RoundUp(kernel.registers, kRegisterGranule), kFreeRegisters, kRZ.index);
  int always_held = resources.registers;
  RegisterSet& written = resources.written;
  RegisterSet& in_matrices = resources.in_matrices;
  RegisterSet& in_async_matrices = resources.in_async_matrices;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Opcode& opcode = *Describe(kernel.code[i]);
    const Effects& effects = kernel.effects[i];
    written |= effects.writes;
    if (opcode.Is(trait::kMatrix)) {
      (opcode.Is(trait::kOrdered) ? in_async_matrices : in_matrices) |=
          effects.reads | effects.writes;
    }
    if (kernel.code[i].op() == Op::kSetMaxReg) {
      resources.registers = kernel.registers;
      always_held = std::min({always_held, kernel.registers, kernel.code[i].Int(kRegisterTarget)});
    }
  }

  RegisterSet held;
  for (int id = 0; id < always_held - kReservedRegisters; ++id) held[id] = id != Id(kStackPointer);
  resources.borrowable = held & ~in_async_matrices;
  RegisterSet left = resources.borrowable;
  for (Reg& pair : resources.slow_path_pairs) {
    std::optional<Reg> found = FirstPair(left & ~written);
    if (!found) found = FirstPair(left);
    if (!found) return absl::UnimplementedError("it has no register to spare");
    pair = *found;
    left.reset(Id(pair)).reset(Id(pair.high()));
  }

  for (UReg pair{kFirstUniformPair}; pair.high() != kURZ; pair.index += 2) {
    if (!written[Id(pair)] && !written[Id(pair.high())]) resources.uniform_pairs.push_back(pair);
  }
  for (int index = 0; index < kPT.index; ++index) {
    if (!written[kFirstUPred + index]) resources.uniform_predicate = Pred{index};
  }
  return resources;
}

}  // namespace cushadow::sass
