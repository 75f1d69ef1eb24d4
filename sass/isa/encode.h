// Builders for the instructions that checks are made of. They leave scheduling to the Assembler.
#pragma once

#include <cstdint>
#include <variant>

#include "sass/isa/instruction.h"

namespace cushadow::sass {

struct Imm {
  int64_t value;  // Signed or unsigned, 32 bits.
  bool operator==(const Imm&) const = default;
};
struct Const {
  int offset;  // In constant bank 0.
  bool operator==(const Const&) const = default;
};
using Source = std::variant<Reg, UReg, Imm, Const>;

// The upper half of a 64-bit source.
Source High(const Source& source);

enum class Compare : uint8_t { kLt = 1, kEq, kLe, kGt, kNe, kGe };
enum class Combine : uint8_t { kAnd, kOr };
enum class Width : uint8_t { k8 = 0, k32 = 4, k64 = 5 };
enum class Scope : uint8_t { kCached = 0, kSystem = 10 };
enum class AtomicOperation : uint8_t { kAdd = 0, kExchange = 8 };

// Operands of a lookup table: `kA & ~kB` is the table for "a and not b".
inline constexpr int kA = 0xf0, kB = 0xcc, kC = 0xaa;

Instruction Nop();
Instruction Mov(Reg dest, const Source& source);
Instruction Select(Reg dest, Reg if_true, const Source& if_false, Pred condition);
Instruction Add(Reg dest, Reg a, const Source& b, Pred carry_out = kPT);
Instruction AddCarry(Reg dest, Reg a, const Source& b, Pred carry_in);
Instruction MultiplyAdd(Reg dest, Reg a, const Source& b, Reg c);
Instruction MultiplyAddWide(Reg dest, Reg a, const Source& b, Reg c, bool is_signed);
// `b` is no immediate.
Instruction Subtract(Reg dest, Reg a, const Source& b);
Instruction ShiftRight(Reg dest, Reg source, int bits);
// Gives zero for 32 bits or more. `source` is no plain register.
Instruction ShiftRightBy(Reg dest, const Source& source, Reg bits);
// dest = (a << bits) + b
Instruction ShiftAdd(Reg dest, Reg a, int bits, const Source& b);
// dest = (source rotated right by `bits`) + b
Instruction RotateAdd(Reg dest, Reg source, int bits, const Source& b);
Instruction And(Reg dest, Reg a, const Source& b);
Instruction Or(Reg dest, Reg a, const Source& b);
Instruction Xor(Reg dest, Reg a, const Source& b);
// result = (a & b) != 0 || also
Instruction TestBits(Pred result, Reg a, const Source& b, Pred also = !kPT);
// result = (a | b | c) != 0
Instruction TestAny(Pred result, Reg a, Reg b, Reg c);
// result = (a `compare` b) `combine` with, unsigned.
Instruction Setp(Pred result, Compare compare, Reg a, const Source& b,
                 Combine combine = Combine::kAnd, Pred with = kPT);
// The same for the upper halves of a 64-bit comparison, given the result for the lower ones.
Instruction SetpHigh(Pred result, Compare compare, Reg a, const Source& b, Combine combine,
                     Pred with, Pred lower);
Instruction Signed(Instruction compare);
Instruction FromUniform(Pred result, Pred uniform);
Instruction AndUniform(Pred result, Pred a, Pred uniform);
Instruction Logic(Pred result, int table, Pred a, Pred b, Pred c = kPT);
Instruction Ballot(Reg dest, Pred source);
Instruction SavePredicates(Reg dest, int mask);
Instruction RestorePredicates(Reg source, int mask);
Instruction ReadSpecial(Reg dest, SpecialRegister source);
// Nanoseconds, into a pair.
Instruction ReadTime(Reg dest);
Instruction ReadClusterSize(Reg dest);
// Into a pair: the next instruction's address or, without Architecture::relative_lepc, its own.
Instruction LoadProgramCounter(Reg dest);

Instruction UMov(UReg dest, Imm value);
Instruction ToUniform(UReg dest, Reg source);
// `carry` is a uniform predicate.
Instruction UAdd(UReg dest, UReg a, Imm b, Pred carry);
Instruction UAddCarry(UReg dest, UReg a, Imm b, Pred carry);
Instruction UShiftAdd(UReg dest, UReg a, int bits, Imm b);
// The lower word of the pair, shifted right.
Instruction UShiftPairRight(UReg dest, UReg pair, int bits);
Instruction UShiftRightBy(UReg dest, UReg source, UReg bits);
Instruction UAnd(UReg dest, UReg a, Imm b);
// `result` is a uniform predicate.
Instruction USetp(Pred result, Compare compare, UReg a, UReg b);
Instruction UBallot(UReg dest, Pred source);
Instruction ULoadConstant(UReg dest, int offset, UReg index = kURZ);
Instruction ULoadConstantPair(UReg dest, int offset, UReg index = kURZ);

Instruction LoadConstant(Width width, Reg dest, int offset, Reg index = kRZ);
Instruction LoadFrame(Width width, Reg dest, int offset, Reg base = kStackPointer);
Instruction StoreFrame(Width width, int offset, Reg source, Reg base = kStackPointer);
Instruction LoadGlobal(Width width, Scope scope, Reg dest, Reg address, int offset);
Instruction StoreSystem(Width width, Reg address, int offset, Reg source);
Instruction Atomic(AtomicOperation operation, Reg dest, Reg address, int offset, Reg source);
Instruction IsGlobal(Pred result, Reg address);
Instruction IsShared(Pred result, Reg address);
Instruction DeviceFence();
Instruction ErrorBarrier();
Instruction Exit();

// Their displacements are left at zero.
Instruction Branch();
// Taken by all active threads together, if `condition` holds in all, or in any.
Instruction BranchIfAll(Pred condition);
Instruction BranchIfAny(Pred condition);
Instruction Call();
Instruction Return(Reg offset);

// The builders write for sm_100, which has the widest fields.
Instruction ForArchitecture(Instruction built, const Architecture& architecture);

// The same load or store of the frame, with another base, for the same architecture.
Instruction FrameFrom(UReg base, Instruction access);

}  // namespace cushadow::sass
