#include "sass/isa/encode.h"

namespace cushadow::sass {
namespace {

constexpr Field kLaneMask{72, 4};
constexpr Field kVoteMode{72, 2};
constexpr Field kTableLow{64, 3};
constexpr Field kTableHigh{72, 5};
constexpr Field kEviction{84, 3};
constexpr Field kFenceScope{76, 3};
constexpr Field kKeepCallDepth{86, 1};
constexpr int kNormalEviction = 1;
constexpr int kDeviceScope = 7;

Instruction Make(Op op, Form form) {
  return Instruction()
      .Set(field::kOpcode, static_cast<int>(op))
      .Set(field::kForm, static_cast<int>(form))
      .If(kPT)
      .Set(field::kKeepRunning, 1)
      .Set(field::kWriteScoreboard, kNoScoreboard)
      .Set(field::kReadScoreboard, kNoScoreboard)
      .Stall(1);
}

Instruction Make(Op op, const Source& b) {
  if (const auto* reg = std::get_if<Reg>(&b))
    return Make(op, Form::kRegReg).Set(field::kSourceB, reg->index);
  if (const auto* reg = std::get_if<UReg>(&b)) {
    return Make(op, Form::kURegReg).SetUniform(field::kSourceB, *reg).Set(field::kHasUReg, 1);
  }
  if (const auto* word = std::get_if<Const>(&b)) {
    return Make(op, Form::kConstReg).Set(field::kConstantOffset, word->offset);
  }
  const int64_t value = std::get<Imm>(b).value;
  Instruction instruction = Make(op, Form::kImmReg);
  return value < 0 ? instruction.SetSigned(field::kImmediate, value)
                   : instruction.Set(field::kImmediate, value);
}

Instruction Make(Op op, Reg dest, Reg a, const Source& b, Reg c) {
  return Make(op, b)
      .Set(field::kDest, dest.index)
      .Set(field::kSourceA, a.index)
      .Set(field::kSourceC, c.index);
}

Instruction NoCarry(Instruction instruction) {
  return instruction.Set(field::kPredOut, kPT.index).Set(field::kPredIn, (!kPT).bits());
}

Instruction Sum(Op op, Reg dest, Reg a, const Source& b) {
  return NoCarry(Make(op, dest, a, b, kRZ))
      .Set(field::kPredOut2, kPT.index)
      .Set(field::kPredIn2, (!kPT).bits());
}

Instruction Memory(Op op, Form form, Width width, Reg address, int offset) {
  return Make(op, form)
      .Set(field::kDataType, static_cast<int>(width))
      .Set(field::kSourceA, address.index)
      .SetSigned(field::kAddressOffset, offset)
      .Set(kEviction, kNormalEviction);
}

Instruction ShiftHighWord(Instruction shift) {
  constexpr int kUnsigned32 = 3;
  return shift.Set(field::kShiftType, kUnsigned32)
      .Set(field::kShiftRight, 1)
      .Set(field::kHighHalf, 1);
}

void SplitOrder(Instruction& access) {
  constexpr int kWeak = 1, kStrong = 2, kDevice = 2, kSystem = 3;
  const int order = access.Int(field::kMemoryOrder);
  access.Set(field::kStrength, order == static_cast<int>(Scope::kCached) ? kWeak : kStrong)
      .Set(field::kScope, order == kDeviceScope ? kDevice : kSystem);
}

Instruction Control(Op op) {
  return Make(op, Form::kImmReg).Set(field::kPredIn, kPT.bits()).Stall(5);
}

}  // namespace

Source High(const Source& source) {
  if (const auto* reg = std::get_if<Reg>(&source)) return reg->high();
  if (const auto* reg = std::get_if<UReg>(&source)) return reg->high();
  if (const auto* word = std::get_if<Const>(&source)) return Const{word->offset + 4};
  return Imm{std::get<Imm>(source).value < 0 ? -1 : 0};
}

Instruction Nop() { return Make(Op::kNop, Form::kImmReg); }

Instruction Mov(Reg dest, const Source& source) {
  return Make(Op::kMov, source).Set(field::kDest, dest.index).Set(kLaneMask, 0xf);
}

Instruction Select(Reg dest, Reg if_true, const Source& if_false, Pred condition) {
  return Make(Op::kSel, dest, if_true, if_false, Reg{0}).Set(field::kPredIn, condition.bits());
}

Instruction Add(Reg dest, Reg a, const Source& b, Pred carry_out) {
  return Sum(Op::kIadd3, dest, a, b).Set(field::kPredOut, carry_out.index);
}

Instruction AddCarry(Reg dest, Reg a, const Source& b, Pred carry_in) {
  return Add(dest, a, b).Set(field::kCarryIn, 1).Set(field::kPredIn, carry_in.bits());
}

Instruction MultiplyAdd(Reg dest, Reg a, const Source& b, Reg c) {
  return NoCarry(Make(Op::kImad, dest, a, b, c)).Set(field::kSigned, 1);
}

Instruction MultiplyAddWide(Reg dest, Reg a, const Source& b, Reg c, bool is_signed) {
  return NoCarry(Make(Op::kImadWide, dest, a, b, c)).Set(field::kSigned, is_signed ? 1 : 0);
}

Instruction ShiftRight(Reg dest, Reg source, int bits) {
  return ShiftHighWord(Make(Op::kShf, dest, kRZ, Imm{bits}, source));
}

Instruction Subtract(Reg dest, Reg a, const Source& b) {
  return Add(dest, a, b).Set(field::kNegateB, 1);
}

Instruction ShiftRightBy(Reg dest, const Source& source, Reg bits) {
  Form swapped = std::holds_alternative<Imm>(source) ? Form::kRegImm : Form::kRegConst;
  if (std::holds_alternative<UReg>(source)) swapped = Form::kRegUReg;
  return ShiftHighWord(
      Make(Op::kShf, dest, kRZ, source, bits).Set(field::kForm, static_cast<int>(swapped)));
}

Instruction ShiftAdd(Reg dest, Reg a, int bits, const Source& b) {
  return NoCarry(Make(Op::kLea, dest, a, b, kRZ)).Set(field::kLeaShift, bits);
}

Instruction RotateAdd(Reg dest, Reg source, int bits, const Source& b) {
  if (bits == 0) return Add(dest, source, b);
  return NoCarry(Make(Op::kLea, dest, source, b, source))
      .Set(field::kHighHalf, 1)
      .Set(field::kLeaShift, 32 - bits);
}

Instruction Or(Reg dest, Reg a, const Source& b) {
  return And(dest, a, b).Set(field::kLookupTable, kA | kB);
}

Instruction Xor(Reg dest, Reg a, const Source& b) {
  return And(dest, a, b).Set(field::kLookupTable, kA ^ kB);
}

Instruction And(Reg dest, Reg a, const Source& b) {
  return NoCarry(Make(Op::kLop3, dest, a, b, kRZ)).Set(field::kLookupTable, kA & kB);
}

Instruction TestBits(Pred result, Reg a, const Source& b, Pred also) {
  return And(kRZ, a, b).Set(field::kPredOut, result.index).Set(field::kPredIn, also.bits());
}

Instruction TestAny(Pred result, Reg a, Reg b, Reg c) {
  return TestBits(result, a, b)
      .Set(field::kSourceC, c.index)
      .Set(field::kLookupTable, kA | kB | kC);
}

Instruction Setp(Pred result, Compare compare, Reg a, const Source& b, Combine combine, Pred with) {
  return Make(Op::kIsetp, b)
      .Set(field::kSourceA, a.index)
      .Set(field::kCompare, static_cast<int>(compare))
      .Set(field::kCompareCombine, static_cast<int>(combine))
      .Set(field::kPredOut, result.index)
      .Set(field::kPredOut2, kPT.index)
      .Set(field::kPredIn, with.bits())
      .Set(field::kPredIn3, kPT.bits());
}

Instruction SetpHigh(Pred result, Compare compare, Reg a, const Source& b, Combine combine,
                     Pred with, Pred lower) {
  return Setp(result, compare, a, b, combine, with)
      .Set(field::kCompareExtended, 1)
      .Set(field::kPredIn3, lower.bits());
}

Instruction Logic(Pred result, int table, Pred a, Pred b, Pred c) {
  return Make(Op::kPlop3, Form::kImmReg)
      .Set(kTableLow, table & 7)
      .Set(kTableHigh, (table & 0xff) >> 3)
      .Set(field::kPredOut, result.index)
      .Set(field::kPredOut2, kPT.index)
      .Set(field::kPredIn, a.bits())
      .Set(field::kPredIn2, b.bits())
      .Set(field::kPredIn3, c.bits());
}

Instruction Signed(Instruction compare) { return compare.Set(field::kSigned, 1); }

Instruction FromUniform(Pred result, Pred uniform) {
  return Logic(result, kC, kPT, kPT, uniform).Set(field::kThirdIsUniform, 1);
}

Instruction AndUniform(Pred result, Pred a, Pred uniform) {
  return Logic(result, kA & kC, a, kPT, uniform).Set(field::kThirdIsUniform, 1);
}

Instruction Ballot(Reg dest, Pred source) {
  constexpr int kAny = 1;
  return Make(Op::kVote, Form::kImmReg)
      .Set(field::kDest, dest.index)
      .Set(kVoteMode, kAny)
      .Set(field::kPredOut, kPT.index)
      .Set(field::kPredIn, source.bits());
}

Instruction SavePredicates(Reg dest, int mask) {
  return Make(Op::kP2r, dest, kRZ, Imm{mask}, Reg{0});
}

Instruction RestorePredicates(Reg source, int mask) {
  return Make(Op::kR2p, Imm{mask}).Set(field::kSourceA, source.index);
}

Instruction ReadSpecial(Reg dest, SpecialRegister source) {
  return Make(Op::kS2r, Form::kImmReg)
      .Set(field::kDest, dest.index)
      .Set(field::kSpecialRegister, static_cast<int>(source));
}

Instruction ReadTime(Reg dest) {
  return Make(Op::kCs2r, Form::kImmReg)
      .Set(field::kDest, dest.index)
      .Set(field::kSpecialRegister, static_cast<int>(SpecialRegister::kGlobalTimer))
      .Set(field::kWideClock, 1);
}

Instruction ReadClusterSize(Reg dest) {
  return ReadTime(dest)
      .Set(field::kSpecialRegister, static_cast<int>(SpecialRegister::kClusterSize))
      .Set(field::kWideClock, 0);
}

Instruction UMov(UReg dest, Imm value) {
  return Make(Op::kUmov, value).SetUniform(field::kDest, dest);
}

Instruction ToUniform(UReg dest, Reg source) {
  return Make(Op::kR2ur, Form::kRegReg)
      .SetUniform(field::kDest, dest)
      .Set(field::kSourceA, source.index)
      .Set(field::kPredOut, kPT.index);
}

Instruction UAdd(UReg dest, UReg a, Imm b, Pred carry) {
  return Sum(Op::kUiadd3, kRZ, kRZ, b)
      .SetUniform(field::kDest, dest)
      .SetUniform(field::kSourceA, a)
      .Set(field::kHasUReg, 1)
      .Set(field::kPredOut, carry.index);
}

Instruction UAddCarry(UReg dest, UReg a, Imm b, Pred carry) {
  return UAdd(dest, a, b, kPT).Set(field::kCarryIn, 1).Set(field::kPredIn, carry.bits());
}

Instruction UShiftAdd(UReg dest, UReg a, int bits, Imm b) {
  return NoCarry(Make(Op::kUlea, kRZ, kRZ, b, kRZ))
      .SetUniform(field::kDest, dest)
      .SetUniform(field::kSourceA, a)
      .Set(field::kHasUReg, 1)
      .Set(field::kLeaShift, bits);
}

Instruction UShiftPairRight(UReg dest, UReg pair, int bits) {
  return UShiftAdd(dest, pair, 32 - bits, Imm{0})
      .SetUniform(field::kSourceC, pair.high())
      .Set(field::kHighHalf, 1);
}

Instruction UShiftRightBy(UReg dest, UReg source, UReg bits) {
  return ShiftHighWord(Make(Op::kUshf, kRZ, kRZ, kRZ, kRZ))
      .SetUniform(field::kDest, dest)
      .SetUniform(field::kSourceB, bits)
      .SetUniform(field::kSourceC, source)
      .Set(field::kHasUReg, 1);
}

Instruction UAnd(UReg dest, UReg a, Imm b) {
  return And(kRZ, kRZ, b)
      .Set(field::kOpcode, static_cast<int>(Op::kUlop3))
      .SetUniform(field::kDest, dest)
      .SetUniform(field::kSourceA, a)
      .Set(field::kHasUReg, 1);
}

Instruction USetp(Pred result, Compare compare, UReg a, UReg b) {
  return Setp(result, compare, kRZ, b)
      .Set(field::kOpcode, static_cast<int>(Op::kUisetp))
      .Set(field::kForm, static_cast<int>(Form::kRegReg))
      .SetUniform(field::kSourceA, a);
}

Instruction UBallot(UReg dest, Pred source) {
  return Ballot(kRZ, source)
      .Set(field::kOpcode, static_cast<int>(Op::kUvote))
      .SetUniform(field::kDest, dest);
}

Instruction ULoadConstantPair(UReg dest, int offset, UReg index) {
  return Make(Op::kLdcu, Form::kRegConst)
      .SetUniform(field::kDest, dest)
      .SetUniform(field::kSourceA, index)
      .SetSigned(field::kUniformConstantOffset, offset)
      .Set(field::kHasUReg, 1)
      .Set(field::kDataType, static_cast<int>(Width::k64))
      .Set(field::kWriteScoreboard, kQuietScoreboard);
}

Instruction ULoadConstant(UReg dest, int offset, UReg index) {
  return ULoadConstantPair(dest, offset, index).Set(field::kDataType, static_cast<int>(Width::k32));
}

Instruction LoadConstant(Width width, Reg dest, int offset, Reg index) {
  return Make(Op::kLdc, dest, index, Const{0}, Reg{0})
      .SetConstantOffset(offset)
      .Set(field::kDataType, static_cast<int>(width));
}

Instruction LoadFrame(Width width, Reg dest, int offset, Reg base) {
  return Memory(Op::kLdl, Form::kImmReg, width, base, offset).Set(field::kDest, dest.index);
}

Instruction StoreFrame(Width width, int offset, Reg source, Reg base) {
  return Memory(Op::kStl, Form::kRegReg, width, base, offset).Set(field::kSourceB, source.index);
}

Instruction LoadGlobal(Width width, Scope scope, Reg dest, Reg address, int offset) {
  return Memory(Op::kLdg, Form::kRegReg, width, address, offset)
      .Set(field::kDest, dest.index)
      .Set(field::kAddressIs64, 1)
      .Set(field::kMemoryOrder, static_cast<int>(scope))
      .Set(field::kPredOut, kPT.index);
}

Instruction StoreSystem(Width width, Reg address, int offset, Reg source) {
  return Memory(Op::kStg, Form::kRegReg, width, address, offset)
      .Set(field::kSourceB, source.index)
      .Set(field::kAddressIs64, 1)
      .Set(field::kMemoryOrder, static_cast<int>(Scope::kSystem));
}

Instruction Atomic(AtomicOperation operation, Reg dest, Reg address, int offset, Reg source) {
  return Memory(Op::kAtomg, Form::kRegReg, Width::k32, address, offset)
      .Set(field::kDataType, 0)  // Atomics number their types differently: this is 32 bits.
      .Set(field::kDest, dest.index)
      .Set(field::kSourceB, source.index)
      .Set(field::kAddressIs64, 1)
      .Set(field::kMemoryOrder, kDeviceScope)
      .Set(field::kPredOut, kPT.index)
      .Set(field::kAtomicOperation, static_cast<int>(operation));
}

Instruction IsGlobal(Pred result, Reg address) {
  return Make(Op::kQspc, Form::kRegReg)
      .Set(field::kDest, kRZ.index)
      .Set(field::kSourceA, address.index)
      .Set(field::kAddressIs64, 1)
      .Set(field::kPredOut, result.index);
}

Instruction IsShared(Pred result, Reg address) {
  constexpr Field kSpace{73, 2};
  return IsGlobal(result, address).Set(kSpace, 2);
}

Instruction DeviceFence() {
  constexpr int kWholeDevice = 2;
  return Make(Op::kMembar, Form::kImmReg).Set(kFenceScope, kWholeDevice).Stall(6);
}

Instruction ErrorBarrier() { return Make(Op::kErrbar, Form::kImmReg).Stall(kMaxStall); }

Instruction LoadProgramCounter(Reg dest) {
  return Make(Op::kLepc, Form::kImmReg).Set(field::kDest, dest.index);
}

Instruction Exit() { return Control(Op::kExit); }

Instruction Branch() { return Control(Op::kBra); }

Instruction BranchIfAll(Pred condition) {
  constexpr int kTogether = 1;
  return Branch().If(condition).Set(field::kBranchMode, kTogether);
}

Instruction BranchIfAny(Pred condition) {
  return BranchIfAll(condition).Set(field::kBranchIfAny, 1);
}

Instruction Call() { return Control(Op::kCall).Set(kKeepCallDepth, 1); }

Instruction Return(Reg offset) {
  return Control(Op::kRet).Set(kKeepCallDepth, 1).Set(field::kSourceA, offset.index);
}

Instruction ForArchitecture(Instruction built, const Architecture& architecture) {
  Instruction instruction = Instruction(built).In(architecture);
  if (architecture.has_ldcu) return instruction;
  const Op op = built.op();
  const auto narrow = [&](Field at) { instruction.Set(at, 0).SetUniform(at, built.Uniform(at)); };
  if (op == Op::kLdcu) {
    const bool indexed = built.Uniform(field::kSourceA) != kURZ;
    instruction = Make(indexed ? Op::kUldcIndexed : Op::kUldc, Const{0})
                      .SetConstantOffset(built.ConstantOffset());
    instruction.In(architecture)
        .Set(field::kDataType, built.Get(field::kDataType))
        .If(built.guard());
    if (indexed) narrow(field::kSourceA);
    instruction.Set(field::kHasUReg, indexed ? 1 : 0).Wait(built.Int(field::kWaitMask));
    narrow(field::kDest);
  } else if (op == Op::kUiadd3 || op == Op::kUlea || op == Op::kUlop3 || op == Op::kUshf) {
    for (const Field at : {field::kDest, field::kSourceA, field::kSourceC}) narrow(at);
  } else if (built.Has(field::kHasUReg)) {
    narrow(field::kSourceB);
  } else if (architecture.scope_and_strength &&
             (op == Op::kLdg || op == Op::kStg || op == Op::kAtomg)) {
    SplitOrder(instruction);
  } else if (op == Op::kLepc && !architecture.relative_lepc) {
    instruction.Set(field::kForm, static_cast<int>(Form::kRegReg));
  } else if (op == Op::kR2ur && architecture.late_r2ur) {
    instruction.Set(field::kOpcode, static_cast<int>(Op::kR2urLate));
  }
  return instruction;
}

Instruction FrameFrom(UReg base, Instruction access) {
  return access.Set(field::kSourceA, kRZ.index)
      .Set(field::kForm, static_cast<int>(Form::kImmReg))
      .Set(field::kHasUReg, 1)
      .SetUniform(access.op() == Op::kLdl ? field::kSourceB : field::kSourceC, base);
}

}  // namespace cushadow::sass
