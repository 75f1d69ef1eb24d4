#include <algorithm>
#include <cstring>

#include "machine.h"
#include "sass/isa/opcodes.h"

namespace cushadow::fake {
namespace {

using namespace sass;  // NOLINT(google-build-using-namespace)

constexpr Field kRelu{76, 1};
constexpr Field kMinMaxSigned{72, 1};
constexpr Field kShiftWraps{75, 1};

uint32_t Lookup(int table, uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if ((table >> row & 1) != 0)
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

int64_t Extend(uint64_t value, bool is_signed) {
  return is_signed ? int64_t{static_cast<int32_t>(value)} : int64_t{static_cast<uint32_t>(value)};
}

}  // namespace

uint32_t& Lane::Register(int id) const {
  if (id < Id(kRZ) && id >= around_.grid.registers - 2)
    throw Fault("a register is beyond the kernel's count");
  const bool uniform = (id >= kFirstUReg && id < kFirstPred) || id >= kFirstUPred;
  return uniform ? around_.uniform[id] : thread_.registers[id];
}

bool Lane::Predicate(Field at) const {
  const Pred predicate = Pred::FromBits(instruction_.Get(at));
  const int id = (uniform_ ? kFirstUPred : kFirstPred) + predicate.index;
  return (predicate.index == kPT.index || Register(id) != 0) != predicate.negated;
}

void Lane::SetPredicate(Field at, bool value) {
  Register((uniform_ ? kFirstUPred : kFirstPred) + instruction_.Int(at)) = value ? 1 : 0;
}

void Lane::SetResult(uint64_t value, int words) {
  const bool uniform = around_.opcode->Is(trait::kUniform | trait::kUniformDest);
  const int id = uniform ? Id(instruction_.Uniform(field::kDest)) : instruction_.Int(field::kDest);
  if (id == Id(kRZ) || id == Id(kURZ)) return;
  for (int word = 0; word < words; ++word) Register(id + word) = value >> 32 * word;
}

uint64_t Lane::Value(const Operand& operand, int words) const {
  if (operand.kind == Operand::Kind::kRegister)
    return words == 2 ? Pair(operand.id) : Register(operand.id);
  uint64_t value = words == 2 ? operand.value : static_cast<uint32_t>(operand.value);
  if (operand.kind == Operand::Kind::kConstant)
    std::memcpy(&value, Constant(operand.bank, operand.value, 4 * words), 4UL * words);
  return value;
}

// Negation is the complement plus one, where the one is left to the carry in an extended addition.
uint64_t Lane::Addend(const Operand& operand, int words) const {
  const uint64_t value = Value(operand, words);
  if (!operand.negated) return value;
  return (words == 2 ? ~value : static_cast<uint32_t>(~value)) +
         (instruction_.Has(field::kCarryIn) ? 0UL : 1UL);
}

uint64_t Lane::Carry(Field at) const {
  return instruction_.Has(field::kCarryIn) && Predicate(at) ? 1 : 0;
}

uint32_t Lane::Special() const {
  const auto which = static_cast<SpecialRegister>(instruction_.Get(field::kSpecialRegister));
  for (auto [first, place, sizes] :
       {std::tuple(SpecialRegister::kThreadX, thread_.index, around_.grid.threads),
        {SpecialRegister::kBlockX, around_.block, around_.grid.blocks}}) {
    for (int axis = 0; axis < 3; place /= sizes[axis++]) {
      if (static_cast<int>(which) == static_cast<int>(first) + axis) return place % sizes[axis];
    }
  }
  constexpr auto kLanesUpTo = static_cast<SpecialRegister>(0x3a);
  if (which == kLanesUpTo) return (2U << thread_.index % kLanes) - 1;
  switch (which) {
    case SpecialRegister::kLaneId: return thread_.index % kLanes;
    case SpecialRegister::kLanesBelow: return (1U << thread_.index % kLanes) - 1;
    case SpecialRegister::kSharedWindow: return kSharedWindow >> 32;
    default: return 0;
  }
}

void Lane::Multiply(const std::array<Operand, 3>& operands, int words) {
  const bool is_signed = instruction_.Has(field::kSigned);
  const uint64_t product = static_cast<uint64_t>(Extend(Value(operands[0]), is_signed)) *
                           Extend(Value(operands[1]), is_signed);
  const uint64_t sum = product + Addend(operands[2], words) + Carry(field::kPredIn);
  if (words == 2) SetPredicate(field::kPredOut, sum < product);
  if (instruction_.op() == Op::kImadHi) return SetResult(sum >> 32);
  SetResult(sum, words);
}

void Lane::Compare(uint32_t a, uint32_t b) {
  const bool is_signed = instruction_.Has(field::kSigned);
  const int64_t difference = Extend(a, is_signed) - Extend(b, is_signed);
  // The comparison's three bits stand for less, equal and greater.
  bool result = (instruction_.Get(field::kCompare) >> (difference < 0    ? 0
                                                       : difference == 0 ? 1
                                                                         : 2) &
                 1) != 0;
  if (difference == 0 && instruction_.Has(field::kCompareExtended))
    result = Predicate(field::kPredIn3);
  SetCombined(result);
}

void Lane::SetCombined(bool result) {
  const bool with = Predicate(field::kPredIn);
  const std::array combined = {result && with, result || with, result != with};
  SetPredicate(field::kPredOut, combined.at(instruction_.Get(field::kCompareCombine)));
}

uint32_t Lane::Shift(uint32_t low, uint32_t count, uint32_t high) const {
  const int type = instruction_.Int(field::kShiftType);  // S64, U64, S32, U32
  const uint32_t width = type < 2 ? 64 : 32;
  count = instruction_.Has(kShiftWraps) ? count % width : std::min(count, width);
  const uint64_t both = uint64_t{high} << 32 | low;
  const __int128 wide = type % 2 == 0 ? __int128{static_cast<int64_t>(both)} : __int128{both};
  const auto shifted =
      static_cast<uint64_t>(instruction_.Has(field::kShiftRight) ? wide >> count : wide << count);
  return instruction_.Has(field::kHighHalf) ? shifted >> 32 : shifted;
}

uint32_t Lane::ScaledTerm(const std::array<Operand, 3>& operands) const {
  const uint64_t low = Value(operands[0]);
  const int shift = instruction_.Int(field::kLeaShift);
  if (!instruction_.Has(field::kHighHalf)) return low << shift;
  const uint64_t both =
      instruction_.Has(field::kSigned) ? Extend(low, true) : Value(operands[2]) << 32 | low;
  return both << shift >> 32;
}

bool Lane::Compute() {
  const std::string_view full_name = around_.opcode->name;
  const std::string_view name =
      uniform_ && full_name.starts_with('U') ? full_name.substr(1) : full_name;
  const std::array<Operand, 3>& operands = around_.operands;
  const auto value = [&](int index) { return static_cast<uint32_t>(Value(operands[index])); };
  const auto add = [&](uint64_t sum) {
    SetResult(sum);
    SetPredicate(field::kPredOut, sum >> 32 >= 1);
    if (name == "IADD3") SetPredicate(field::kPredOut2, sum >> 32 >= 2);
  };
  if (name == "MOV") {
    SetResult(value(1));
  } else if (name == "SEL") {
    SetResult(value(Predicate(field::kPredIn) ? 0 : 1));
  } else if (instruction_.op() == Op::kUiadd3Wide) {
    SetResult(Addend(operands[0], 2) + Addend(operands[1], 2) + Addend(operands[2], 2), 2);
  } else if (name == "IADD3") {
    add(Addend(operands[0]) + Addend(operands[1]) + Addend(operands[2]) + Carry(field::kPredIn) +
        Carry(field::kPredIn2));
  } else if (name == "VIADD") {
    SetResult(operands[1].negated ? value(0) - value(1) : value(0) + value(1));
  } else if (name == "LEA") {
    const Operand scaled{Operand::Kind::kImmediate, 0, ScaledTerm(operands), 0,
                         operands[0].negated};
    add(Addend(scaled) + Addend(operands[1]) + Carry(field::kPredIn));
  } else if (name == "IMAD") {
    Multiply(operands, around_.opcode->widths[3]);
  } else if (name == "LOP3") {
    const uint32_t result =
        Lookup(instruction_.Int(field::kLookupTable), value(0), value(1), value(2));
    SetPredicate(field::kPredOut, result != 0 || Predicate(field::kPredIn));
    SetResult(result);
  } else if (name == "PLOP3") {
    const int table = instruction_.Int({72, 5}) << 3 | instruction_.Int({64, 3});
    const auto bit = [&](Field at) {
      const bool was_uniform = uniform_;
      uniform_ |=
          at.first_bit == field::kPredIn3.first_bit && instruction_.Has(field::kThirdIsUniform);
      const bool holds = Predicate(at);
      uniform_ = was_uniform;
      return holds ? 1U : 0U;
    };
    SetPredicate(
        field::kPredOut,
        (Lookup(table, bit(field::kPredIn), bit(field::kPredIn2), bit(field::kPredIn3)) & 1) != 0);
  } else if (name == "SHF") {
    SetResult(Shift(value(0), value(1), value(2)));
  } else if (name == "ISETP") {
    Compare(value(0), value(1));
  } else if (name == "VIMNMX" || name == "VIADDMNMX") {
    const bool adds = name != "VIMNMX";
    const bool is_signed = instruction_.Has(kMinMaxSigned);
    const auto [least, most] =
        std::minmax({Extend(value(0) + (adds ? Addend(operands[1]) : 0), is_signed),
                     Extend(value(adds ? 2 : 1), is_signed)});
    SetResult(std::max(Predicate(field::kPredIn) ? least : most,
                       instruction_.Has(kRelu) ? 0 : INT64_MIN));
  } else if (name == "HFMA2" && operands[0].kind == Operand::Kind::kZero) {
    SetResult(value(2));
  } else if (name == "S2R" || name == "S2UR" || name == "CS2R") {
    static uint64_t time = uint64_t{1} << 40;
    const bool timer = instruction_.Get(field::kSpecialRegister) ==
                       static_cast<uint64_t>(SpecialRegister::kGlobalTimer);
    SetResult(timer ? time += 100 : Special(),
              name == "CS2R" && instruction_.Has(field::kWideClock) ? 2 : 1);
  } else if (name == "PRMT") {
    const uint64_t both = uint64_t{value(2)} << 32 | value(0);
    uint32_t result = 0;
    for (int i = 0; i < 4; ++i) {
      const uint32_t selector = value(1) >> 4 * i;
      const auto byte = static_cast<int8_t>(both >> 8 * (selector & 7));
      result |= (((selector & 8) != 0 ? byte >> 7 : byte) & 0xff) << 8 * i;  // Or only its sign.
    }
    SetResult(result);
  } else if (name == "IABS") {
    SetResult(std::abs(Extend(value(1), true)));
  } else if (name == "SGXT") {
    const uint32_t dropped = 64 - std::clamp(value(1), 1U, 32U);
    const uint64_t top = uint64_t{value(0)} << dropped;
    SetResult(instruction_.Has(field::kSigned) ? static_cast<int64_t>(top) >> dropped
                                               : top >> dropped);
  } else if (name == "POPC" || name == "FLO") {
    constexpr Field kAsShift{74, 1};
    const uint32_t bits = operands[1].negated ? ~value(1) : value(1);
    const int highest = bits != 0 && instruction_.Has(kAsShift) ? std::countl_zero(bits)
                                                                : 31 - std::countl_zero(bits);
    SetResult(name == "POPC" ? std::popcount(bits) : highest);
  } else if (name == "BREV") {
    uint32_t result = 0;
    for (int i = 0; i < 32; ++i) result |= (value(1) >> i & 1) << (31 - i);
    SetResult(result);
  } else if (name == "BMSK") {
    SetResult(((uint64_t{1} << std::min(value(1), 32U)) - 1) << std::min(value(0), 32U));
  } else if (name == "R2UR") {
    SetResult(value(0));
  } else if (name == "P2R" || name == "R2P") {
    uint32_t bits = value(0);
    for (int index = 0; index < kPT.index; ++index) {
      if ((value(1) >> index & 1) == 0) continue;
      uint32_t& predicate = Register(kFirstPred + index);
      if (name == "R2P") predicate = bits >> index & 1;
      bits = (bits & ~(1U << index)) | predicate << index;
    }
    if (name == "P2R") SetResult(bits);
  } else {
    return false;
  }
  return true;
}

}  // namespace cushadow::fake
