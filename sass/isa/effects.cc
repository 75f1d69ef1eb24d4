#include "sass/isa/effects.h"

#include <algorithm>

#include "sass/isa/encode.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

constexpr Field kAccumulates32Bits{76, 1};  // Of HMMA.
constexpr Field kMatrixColumns{53, 5};      // Of HGMMA and QGMMA, in eights, less one.
constexpr Field kSparseMetadata{40, 8};     // Of HMMA and IMMA.
constexpr Field kSecondScale{52, 8};

struct Widths {
  int dest, a, b, c;
};

Widths WidthsOf(const Instruction& instruction, const Opcode& opcode) {
  using enum Op;
  Widths widths{opcode.widths[0], opcode.widths[1], opcode.widths[2], opcode.widths[3]};
  const auto resize_data = [&](int registers) {
    for (int* width : {&widths.dest, &widths.b, &widths.c}) *width = *width != 0 ? registers : 0;
  };
  if (IsWide(instruction)) return {2 * widths.dest, 2 * widths.a, 2 * widths.b, 0};
  const bool register_form = instruction.form() == Form::kRegReg;
  switch (instruction.op()) {
    case kSt:  // Its short form has a wide offset where the data would be.
      if (register_form) std::swap(widths.b, widths.c);
      [[fallthrough]];
    case kLd:
    case kLdg:
    case kLdc:
    case kLdl:
    case kLds:
    case kStg:
    case kStl:
    case kSts:
    case kUldc:
    case kUldcIndexed:
    case kLdcu:
    case kAtom:
    case kAtomCas:
    case kAtoms:
    case kAtomsCas:
    case kRedg:
    case kAtomFloat:
    case kAtomgFloat:
    case kRedgFloat:
    case kMulticastLoad:
    case kMulticastLoadFloat:
    case kAtomg:
    case kAtomgCas: resize_data(std::max(1, DataBytes(instruction) / 4)); break;
    case kLdsm:
    case kStsm: resize_data(MatrixCount(instruction)); break;
    case kF2fWide:
    case kF2iWide:
    case kI2fWide:
    case kFrndWide:
      widths.dest = instruction.Get(field::kConvertedSize) == 3 ? 2 : 1;
      widths.b = instruction.Get(field::kUnconvertedSize) == 3 ? 2 : 1;
      break;
    case kBmovFrom:
      if (!register_form) widths.dest = 0;  // From one barrier to another.
      break;
    case kCs2r: widths.dest = instruction.Has(field::kWideClock) ? 2 : 1; break;
    case kHmma: widths.dest = widths.c = instruction.Has(kAccumulates32Bits) ? 4 : 2; break;
    case kHgmma:
    case kQgmma:
      widths.dest = widths.c = 4 * (instruction.Int(kMatrixColumns) + 1);
      [[fallthrough]];
    case kIgmma:
    case kBgmma:
      if (instruction.form() == Form::kImmReg) widths.a = 0;  // Matrix A is in shared memory.
      break;
    case kCall:
    case kCallAbsolute:
    case kWarpsync:
      if (!register_form) widths.a = 0;
      if (instruction.op() == kWarpsync && !instruction.architecture().sync_mask_in_a)
        std::swap(widths.a, widths.b);
      break;
    case kShfl:
      if (instruction.form() >= Form::kImmReg) widths.b = 0;
      if (!register_form && instruction.form() != Form::kImmReg) widths.c = 0;
      break;
    default: break;
  }
  return widths;
}

Operand RegisterOperand(const Instruction& instruction, Field at, bool uniform) {
  const int id = uniform ? Id(instruction.Uniform(at)) : instruction.Int(at);
  if (id == Id(kURZ) || id == Id(kRZ)) return {};
  return {.kind = Operand::Kind::kRegister, .id = id};
}

void AddOperand(RegisterSet& set, const Operand& operand, int width) {
  if (operand.kind != Operand::Kind::kRegister) return;
  const int limit = operand.id < kFirstUReg ? Id(kRZ) : Id(kURZ);
  for (int id = operand.id; id < std::min(operand.id + width, limit); ++id) set.set(id);
}

void AddPredicate(RegisterSet& set, uint64_t bits, bool uniform) {
  const int index = Pred::FromBits(bits).index;
  if (index != kPT.index) set.set((uniform ? kFirstUPred : kFirstPred) + index);
}

void AddSources(const Instruction& instruction, const Opcode& opcode, const Widths& widths,
                RegisterSet& reads) {
  const bool uniform = opcode.Is(trait::kUniform);
  std::array<Operand, 3> operands = {RegisterOperand(instruction, field::kSourceA, uniform),
                                     RegisterOperand(instruction, field::kSourceB, uniform),
                                     RegisterOperand(instruction, field::kSourceC, uniform)};
  if (opcode.Is(trait::kArithmetic)) operands = OperandsOf(instruction);
  AddOperand(reads, operands[0], widths.a);
  AddOperand(reads, operands[1], widths.b);
  AddOperand(reads, operands[2], widths.c);

  const bool uniform_third =
      instruction.op() == Op::kPlop3 && instruction.Has(field::kThirdIsUniform);
  if (opcode.Is(trait::kPredIn)) AddPredicate(reads, instruction.Get(field::kPredIn), uniform);
  if (opcode.Is(trait::kPredIn2)) AddPredicate(reads, instruction.Get(field::kPredIn2), uniform);
  if (opcode.Is(trait::kPredIn3)) {
    AddPredicate(reads, instruction.Get(field::kPredIn3), uniform || uniform_third);
  }
  AddPredicate(reads, instruction.Get(field::kGuard), uniform);
  AddPredicate(reads, instruction.LoadCondition().bits(), false);
}

// Operands that do not follow from the opcode's row.
void AddIrregular(const Instruction& instruction, const Opcode& opcode, Effects& effects) {
  constexpr int kAllPredicates = 0x7f;
  const RegisterSet masked(instruction.form() == Form::kImmReg
                               ? instruction.Get(field::kImmediate) & kAllPredicates
                               : kAllPredicates);
  switch (instruction.op()) {
    case Op::kP2r: effects.reads |= masked << kFirstPred; break;
    case Op::kR2p: effects.writes |= masked << kFirstPred; break;
    case Op::kUr2up: effects.writes |= masked << kFirstUPred; break;
    case Op::kLdgsts:
      AddOperand(effects.reads, RegisterOperand(instruction, field::kDest, false), 1);
      break;
    case Op::kLdg256:
      AddOperand(effects.writes, RegisterOperand(instruction, field::kSourceC, false), 4);
      break;
    case Op::kStg256:
      AddOperand(effects.reads, RegisterOperand(instruction, field::kDest, false), 4);
      break;
    case Op::kQmma:
    case Op::kOmma:  // Their scale factors, if they have any.
      for (const Field at : {kSparseMetadata, kSecondScale})
        AddOperand(effects.reads, RegisterOperand(instruction, at, false), 2);
      break;
    case Op::kHmma:
    case Op::kImma:
      if (instruction.Has(kSparseMetadata)) {
        AddOperand(effects.reads, RegisterOperand(instruction, kSparseMetadata, false), 1);
      }
      break;
    case Op::kCallAbsolute:  // The driver's own functions take arguments in R4 to R15.
      AddOperand(effects.reads, {Operand::Kind::kRegister, 0}, 22);
      AddOperand(effects.writes, {Operand::Kind::kRegister, 4}, 12);
      break;
    default:
      if (opcode.name.starts_with('T')) {  // A texture fetch has a second result.
        AddOperand(effects.writes, RegisterOperand(instruction, field::kSourceC, false), 2);
      } else if (opcode.name == "SYNCS" && instruction.form() == Form::kRegImm &&
                 !opcode.Is(trait::kUniform)) {
        effects.writes.reset();  // A phase test gives only a predicate.
        AddPredicate(effects.writes, instruction.Get(field::kPredOut), false);
      }
  }
}

}  // namespace

std::array<Operand, 3> OperandsOf(const Instruction& instruction) {
  const Opcode& opcode = *Describe(instruction);
  const bool uniform = opcode.Is(trait::kUniform);
  const Form form = instruction.form();
  Operand first = RegisterOperand(instruction, field::kSourceA, uniform);
  Operand in_b = RegisterOperand(instruction, field::kSourceB, uniform || form >= Form::kURegReg);
  Operand in_c = RegisterOperand(instruction, field::kSourceC, uniform);
  if (ReadsConstant(instruction)) {
    in_b = {.kind = Operand::Kind::kConstant,
            .value = instruction.ConstantOffset(),
            .bank = instruction.Int(field::kConstantBank)};
  }
  first.negated = instruction.Has(field::kNegateA);
  in_b.negated = instruction.Has(field::kNegateB);
  in_c.negated = instruction.Has(field::kNegateC);
  if (form == Form::kRegImm || form == Form::kImmReg) {
    in_b = {.kind = Operand::Kind::kImmediate, .value = instruction.Signed(field::kImmediate)};
  }
  const bool swapped = form == Form::kRegImm || form == Form::kRegConst || form == Form::kRegUReg;
  if (swapped && opcode.widths[3] != 0) return {first, in_c, in_b};
  return {first, in_b, in_c};
}

std::optional<Operand> ComplementedOperand(const Instruction& instruction) {
  if (instruction.op() != Op::kLop3 && instruction.op() != Op::kUlop3) return std::nullopt;
  const auto [a, b, c] = OperandsOf(instruction);
  for (auto [operand, table] : {std::pair(a, kA), {b, kB}, {c, kC}}) {
    operand.negated = true;
    if (instruction.Int(field::kLookupTable) == (~table & 0xff)) return operand;
  }
  return std::nullopt;
}

Effects EffectsOf(const Instruction& instruction) {
  const Opcode& opcode = *Describe(instruction);
  const Widths widths = WidthsOf(instruction, opcode);
  Effects effects;
  AddSources(instruction, opcode, widths, effects.reads);

  const bool uniform_dest = opcode.Is(trait::kUniform | trait::kUniformDest);
  const bool uniform_predicate = opcode.Is(trait::kUniform) || opcode.name == "VOTEU";
  AddOperand(effects.writes, RegisterOperand(instruction, field::kDest, uniform_dest), widths.dest);
  if (instruction.op() == Op::kAtomsCas && instruction.form() == Form::kRegImm) {
    effects.writes.reset();  // On Blackwell it can give only a predicate.
    AddPredicate(effects.writes, instruction.Get(field::kPredOut), false);
  }
  if (opcode.Is(trait::kPredOut)) {
    AddPredicate(effects.writes, instruction.Get(field::kPredOut), uniform_predicate);
  }
  if (opcode.Is(trait::kPredOut2)) {
    AddPredicate(effects.writes, instruction.Get(field::kPredOut2), uniform_predicate);
  }
  AddIrregular(instruction, opcode, effects);

  const bool vague = opcode.Is(trait::kVagueWidth) || instruction.op() == Op::kCallAbsolute ||
                     instruction.LoadCondition() != kPT ||
                     (instruction.op() == Op::kR2p && instruction.form() != Form::kImmReg);
  if (instruction.guard() == kPT && !vague) effects.kills = effects.writes;
  return effects;
}

}  // namespace cushadow::sass
