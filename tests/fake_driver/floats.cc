// Arithmetic on single floats, rounded to the nearest, and towards zero for an integer.

#include <algorithm>
#include <bit>
#include <cmath>

#include "machine.h"
#include "sass/isa/opcodes.h"

namespace cushadow::fake {

bool Lane::ComputeFloat() {
  const std::string_view name = around_.opcode->name;
  const std::array<sass::Operand, 3>& operands = around_.operands;
  const auto value = [&](int index) {
    auto number = std::bit_cast<float>(static_cast<uint32_t>(Value(operands[index])));
    constexpr sass::Field kFirstIsAbsolute{73, 1};
    if (index == 0 && instruction_.Has(kFirstIsAbsolute)) number = std::abs(number);
    return operands[index].negated ? -number : number;
  };
  if (name == "FSETP") {
    // The comparison's bits stand for less, equal, greater and unordered.
    constexpr sass::Field kComparison{76, 4};
    const int outcome =
        std::isunordered(value(0), value(1))
            ? 3
            : static_cast<int>(value(0) >= value(1)) + (value(0) > value(1) ? 1 : 0);
    SetCombined((instruction_.Get(kComparison) >> outcome & 1) != 0);
    return true;
  }
  if (name == "FCHK") {  // Asks for the careful division.
    SetPredicate(sass::field::kPredOut, !std::isnormal(value(0)) || !std::isnormal(value(1)));
    return true;
  }
  constexpr sass::Field kSourceSigned{74, 1};
  constexpr sass::Field kResultSigned{72, 1};
  constexpr sass::Field kFunction{74, 4};
  constexpr int kPowerOfTwo = 2;
  constexpr int kLogarithm = 3;
  constexpr int kReciprocal = 4;
  constexpr int kReciprocalRoot = 5;
  constexpr uint32_t kCanonicalNan = 0x7fffffff;
  const auto word = static_cast<uint32_t>(Value(operands[1]));
  const bool narrow = around_.opcode->widths[0] == 1;
  const bool from_wide = instruction_.Get(sass::field::kUnconvertedSize) == 3;
  const bool to_wide = instruction_.Get(sass::field::kConvertedSize) == 3;
  if (name == "F2I" && !narrow && !from_wide && !instruction_.Has(kResultSigned)) {
    SetResult(static_cast<uint64_t>(std::clamp(value(1), 0.F, 0x1.fffffep63F)), 2);
    return true;
  }
  if (name == "F2I" && narrow) {
    const bool is_signed = instruction_.Has(kResultSigned);
    const double number = std::isnan(value(1)) ? 0 : value(1);
    SetResult(static_cast<int64_t>(
        std::clamp(number, is_signed ? -0x1p31 : 0, (is_signed ? 0x1p31 : 0x1p32) - 1)));
    return true;
  }
  float result = 0;
  if (name == "FADD") {
    result = value(0) + value(instruction_.form() == sass::Form::kRegReg ? 1 : 2);
  } else if (name == "FMUL") {
    result = value(0) * value(1);
  } else if (name == "FFMA") {
    result = std::fma(value(0), value(1), value(2));
  } else if (name == "FMNMX") {
    result = Predicate(sass::field::kPredIn) ? std::fmin(value(0), value(1))
                                             : std::fmax(value(0), value(1));
  } else if ((name == "I2F" && narrow) || name == "I2FP") {
    result = instruction_.Has(kSourceSigned) ? static_cast<float>(static_cast<int32_t>(word))
                                             : static_cast<float>(word);
  } else if (name == "I2F" && !to_wide) {
    const uint64_t both = Value(operands[1], 2);
    result = instruction_.Has(kSourceSigned) ? static_cast<float>(static_cast<int64_t>(both))
                                             : static_cast<float>(both);
  } else if (name == "MUFU" && instruction_.Int(kFunction) == kReciprocal) {
    result = 1 / value(1);
  } else if (name == "MUFU" && instruction_.Int(kFunction) == kPowerOfTwo) {
    result = std::exp2(value(1));
  } else if (name == "MUFU" && instruction_.Int(kFunction) == kLogarithm) {
    result = std::log2(value(1));
  } else if (name == "MUFU" && instruction_.Int(kFunction) == kReciprocalRoot) {
    result = 1 / std::sqrt(value(1));
  } else if (name == "FSEL") {
    result = value(Predicate(sass::field::kPredIn) ? 0 : 1);
  } else {
    return false;
  }
  SetResult(std::isnan(result) && name != "FSEL" ? kCanonicalNan : std::bit_cast<uint32_t>(result));
  return true;
}

}  // namespace cushadow::fake
