// The registers that one instruction reads and writes. Its opcode must be known.
#pragma once

#include <array>
#include <optional>

#include "sass/isa/instruction.h"

namespace cushadow::sass {

// An operand of an arithmetic instruction.
struct Operand {
  enum class Kind { kZero, kRegister, kImmediate, kConstant };

  Kind kind = Kind::kZero;
  int id = 0;         // Of the register.
  int64_t value = 0;  // The immediate, or the offset of the constant.
  int bank = 0;
  bool negated = false;  // Meaningful where the opcode can negate.
};
std::array<Operand, 3> OperandsOf(const Instruction& instruction);

// The operand whose complement is the result, if one is. Unoptimised code subtracts by adding that.
std::optional<Operand> ComplementedOperand(const Instruction& instruction);

struct Effects {
  RegisterSet reads;   // May be more than it reads. Uniform operands count only for arithmetic.
  RegisterSet writes;  // May be more than it writes.
  RegisterSet kills;   // Certainly overwritten in every active thread.
};
Effects EffectsOf(const Instruction& instruction);

}  // namespace cushadow::sass
