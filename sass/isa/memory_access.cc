#include "sass/isa/memory_access.h"

#include "absl/strings/str_cat.h"
#include "sass/isa/effects.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

// Where an opcode keeps the parts of its address.
struct Layout {
  MemoryAccess::Kind kind;
  Field offset;
  bool has_uniform;  // Whether the next three apply.
  Field uniform, is_pair, uniform_is_descriptor;
  int offset_unit = 1;
};

std::optional<Layout> LayoutOf(const Instruction& instruction) {
  using enum Op;
  using enum MemoryAccess::Kind;
  using field::kSourceB, field::kSourceC;
  const auto bit = [](int at) { return Field{at, 1}; };
  const Op op = instruction.op();
  const bool moved = instruction.architecture().moved_access_fields;
  const bool uniform = instruction.Has(field::kHasUReg);
  const Field offset =
      !uniform && (op == kLd || op == kSt) ? field::kImmediate : field::kAddressOffset;
  switch (op) {
    case kLd:
    case kLdg: return Layout{kLoad, offset, uniform, kSourceB, bit(90), bit(76)};
    case kSt:
    case kStg: return Layout{kStore, offset, uniform, kSourceC, bit(90), bit(76)};
    case kLdg256: return Layout{kLoad, {40, 17}, uniform, kSourceB, bit(75), bit(76), 32};
    case kStg256: return Layout{kStore, {40, 19}, uniform, kSourceC, bit(75), bit(76), 32};
    case kMulticastLoad:
    case kMulticastLoadFloat:
      return Layout{kLoad, offset, uniform, kSourceC, bit(moved ? 81 : 70), bit(moved ? 82 : 71)};
    case kRedg:
    case kRedgFloat:  // On Blackwell, their uniform register is always a descriptor.
      return Layout{kAtomic, offset, uniform, kSourceC, bit(90), bit(moved ? 91 : 71)};
    case kAtom:
    case kAtomg:
    case kAtomFloat:
    case kAtomgFloat:
    case kAtomCas:
    case kAtomgCas:
      if (!moved || !uniform) return Layout{kAtomic, offset, uniform, kSourceC, bit(70), bit(71)};
      return Layout{kAtomic,  {40, 23}, uniform,
                    kSourceC, bit(63),  bit(op == kAtomFloat || op == kAtomgFloat ? 90 : 76)};
    case kLdgsts:  // In the other form, the uniform register belongs to the shared address.
      return Layout{kLoad,    field::kCopyOffset,   instruction.form() == Form::kRegUReg,
                    kSourceC, bit(moved ? 83 : 70), bit(76)};
    default: return std::nullopt;
  }
}

// Constant and weak come first.
bool IsStrong(const Instruction& instruction) {
  return instruction.architecture().scope_and_strength ? instruction.Int(field::kStrength) >= 2
                                                       : instruction.Int(field::kMemoryOrder) >= 5;
}

bool AddsTwoHalves(const Instruction& instruction) {
  using enum Op;
  const Op op = instruction.op();
  if (!instruction.architecture().float_atomic_opcodes) {
    constexpr int kTwoHalves = 4;
    return (op == kAtom || op == kAtomg || op == kRedg) &&
           instruction.Int(field::kDataType) == kTwoHalves &&
           !instruction.Has(field::kAtomicOperation);
  }
  constexpr int kSingle = 9;  // The other types of four bytes are pairs.
  return (op == kAtomFloat || op == kAtomgFloat || op == kRedgFloat) &&
         DataBytes(instruction) == 4 && instruction.Int(field::kFloatDataType) < kSingle &&
         !instruction.Has(field::kFloatOperation);
}

absl::StatusOr<std::optional<MemoryAccess>> DecodeWarpCopy(const Instruction& instruction) {
  using enum Op;
  using Kind = MemoryAccess::Kind;
  constexpr Field kToShared{73, 1};
  constexpr Field kFromShared{74, 1};
  constexpr Field kRankLessOne{79, 3};
  constexpr Field kTileMode{82, 2};
  const Op op = instruction.op();
  const UReg source = instruction.Uniform(field::kSourceA);
  const UReg target = instruction.Uniform(field::kSourceB);
  MemoryAccess access{.kind = op == kTileReduce || op == kBulkReduce ? Kind::kAtomic : Kind::kStore,
                      .bytes = 16};
  if (op == kBulkCopy || op == kBulkReduce) {
    if (instruction.Has(kToShared) && instruction.Has(kFromShared)) return std::nullopt;
    if (instruction.Has(kToShared) == instruction.Has(kFromShared)) {
      return absl::UnimplementedError("it has an unknown form of bulk copy");
    }
    access.space = MemoryAccess::Space::kBulk;
    if (instruction.Has(kToShared)) access.kind = Kind::kLoad;
    access.uniform_base = access.kind == Kind::kLoad ? source : target;
    access.extent = instruction.Uniform(field::kSourceC);
    return access;
  }
  access.space = MemoryAccess::Space::kTile;
  if (op == kTileLoad) access.kind = Kind::kLoad;
  access.uniform_base = source;
  access.extent = UReg{target.index + (op == kTileLoad ? 2 : 1)};  // After the shared addresses.
  access.rank = instruction.Int(kRankLessOne) + 1;
  access.gathers = instruction.Has(kTileMode);
  return access;
}

}  // namespace

RegisterSet MemoryAccess::Inputs() const {
  RegisterSet inputs;
  inputs.set(Id(base)).set(Id(base_is_pair ? base.high() : base));
  inputs.set(Id(uniform_base))
      .set(Id(space == Space::kShared ? uniform_base : uniform_base.high()));
  inputs.set(Id(guard)).set(Id(condition));
  if (local && local->from_stack_pointer) inputs.set(Id(kStackPointer));
  return inputs.reset(Id(kRZ)).reset(Id(kURZ)).reset(Id(kPT));
}

absl::StatusOr<std::optional<MemoryAccess>> DecodeGlobalAccess(const Instruction& instruction) {
  using enum Op;
  if (Describe(instruction)->Is(trait::kTma)) return DecodeWarpCopy(instruction);
  const std::optional<Layout> layout = LayoutOf(instruction);
  if (!layout) return std::nullopt;
  const Op op = instruction.op();
  const std::string_view name = Describe(instruction)->name;
  MemoryAccess access{
      .kind = layout->kind,
      .bytes = DataBytes(instruction),
      .base = Reg{instruction.Int(field::kSourceA)},
      .offset = static_cast<int32_t>(instruction.Signed(layout->offset) * layout->offset_unit),
      .guard = instruction.guard(),
      .condition = op == kLdgsts ? Pred::FromBits(instruction.Get(field::kPredIn))
                                 : instruction.LoadCondition(),
      .generic = name == "LD" || name == "ST" || name == "ATOM",
      .zero_fill = op == kLdgsts && instruction.Has(field::kZeroFill),
      .strong = IsStrong(instruction),
      .compare_and_swap = op == kAtomCas || op == kAtomgCas,
      .adds_two_halves = AddsTwoHalves(instruction)};
  if (access.guard == !kPT || access.condition == !kPT) return std::nullopt;
  if (access.guard == kPT) std::swap(access.guard, access.condition);
  if (layout->has_uniform && !instruction.Has(layout->uniform_is_descriptor)) {
    access.uniform_base = instruction.Uniform(layout->uniform);
    access.base_is_pair = instruction.Has(layout->is_pair);
  }
  const bool usual = op == kLdgsts ? layout->has_uniform || instruction.Has(layout->is_pair)
                                   : access.bytes == 32 || instruction.Has(field::kAddressIs64);
  const bool unknown_condition =
      ((op == kLd || op == kLdg) && instruction.Has(field::kLoadCondition) &&
       instruction.LoadCondition() == kPT) ||
      (op == kLdg256 && instruction.Has(field::kPredIn));
  if (!usual || unknown_condition || access.bytes == 0) {
    return absl::UnimplementedError(absl::StrCat("it has an unknown form of ", name));
  }
  return access;
}

std::optional<MemoryAccess> DecodeSharedAccess(const Instruction& instruction) {
  using enum Op;
  using Kind = MemoryAccess::Kind;
  const Op op = instruction.op();
  const bool loads = op == kLds || op == kLdsm;
  const bool atomic = op == kAtoms || op == kAtomsCas;
  const bool copies = op == kLdgsts;
  if ((!loads && !atomic && !copies && op != kSts && op != kStsm) || instruction.guard() == !kPT)
    return std::nullopt;
  MemoryAccess access{.kind = loads    ? Kind::kLoad
                              : atomic ? Kind::kAtomic
                                       : Kind::kStore,
                      .space = MemoryAccess::Space::kShared,
                      .base = Reg{instruction.Int(copies ? field::kDest : field::kSourceA)},
                      .base_is_pair = false,
                      .offset = static_cast<int32_t>(instruction.Signed(
                          copies ? field::kCopySharedOffset : field::kAddressOffset)),
                      .guard = instruction.guard()};
  if (instruction.Has(field::kHasUReg) && (!copies || instruction.form() != Form::kRegUReg)) {
    access.uniform_base = instruction.Uniform(loads ? field::kSourceB : field::kSourceC);
  }
  if (op == kLdsm || op == kStsm) {
    access.bytes = 16;
    access.matrix_rows = 8 * MatrixCount(instruction);
  } else {
    access.bytes = std::max(1, DataBytes(instruction));
    if (const int scale = instruction.Int(field::kSharedScale); scale != 0 && !copies)
      access.scale = scale + 1;
  }
  return access;
}

std::optional<MemoryAccess> DecodeIndexedLocalAccess(const Instruction& instruction) {
  const bool loads = instruction.op() == Op::kLdl;
  if ((!loads && instruction.op() != Op::kStl) || instruction.guard() == !kPT) return std::nullopt;
  MemoryAccess access{.kind = loads ? MemoryAccess::Kind::kLoad : MemoryAccess::Kind::kStore,
                      .space = MemoryAccess::Space::kShared,
                      .bytes = DataBytes(instruction),
                      .base = Reg{instruction.Int(field::kSourceA)},
                      .base_is_pair = false,
                      .offset = static_cast<int32_t>(instruction.Signed(field::kAddressOffset)),
                      .guard = instruction.guard()};
  if (instruction.Has(field::kHasUReg))
    access.uniform_base = instruction.Uniform(loads ? field::kSourceB : field::kSourceC);
  const bool fixed =
      access.uniform_base == kURZ && (access.base == kStackPointer || access.base == kRZ);
  return fixed ? std::nullopt : std::optional(access);
}

Instruction WithAddress(Instruction access, Reg address) {
  const Layout layout = LayoutOf(access).value();
  access.Set(field::kSourceA, address.index).Set(layout.offset, 0);
  if (layout.has_uniform && !access.Has(layout.uniform_is_descriptor)) {
    access.SetUniform(layout.uniform, kURZ).Set(layout.is_pair, 1);
  }
  return access;
}

RegisterSet DataRegisters(const Instruction& access) {
  const Effects effects = EffectsOf(LayoutOf(access) ? WithAddress(access, kRZ) : access);
  return effects.reads | effects.writes;
}

}  // namespace cushadow::sass
