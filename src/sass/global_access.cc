#include "sass/global_access.h"

#include "absl/strings/str_cat.h"
#include "sass/effects.h"
#include "sass/opcodes.h"

namespace cushadow::sass {
namespace {

// Where an opcode keeps the parts of its address.
struct Layout {
  GlobalAccess::Kind kind;
  Field offset;
  bool has_uniform;  // Whether the next three apply.
  Field uniform, is_pair, uniform_is_descriptor;
};

std::optional<Layout> LayoutOf(const Instruction& instruction) {
  using enum Op;
  using Kind = GlobalAccess::Kind;
  constexpr Field kLowPairBit{70, 1};
  constexpr Field kHighPairBit{90, 1};
  constexpr Field kAtomicDescriptorBit{71, 1};
  constexpr Field kDescriptorBit{76, 1};
  const bool uniform = instruction.Has(field::kHasUReg);
  const bool wide_offset = !uniform && (instruction.op() == kLd || instruction.op() == kSt);
  const Field offset = wide_offset ? field::kImmediate : field::kAddressOffset;
  switch (instruction.op()) {
    case kLd:
    case kLdg:
      return Layout{Kind::kLoad, offset, uniform, field::kUSourceB, kHighPairBit, kDescriptorBit};
    case kSt:
    case kStg:
      return Layout{Kind::kStore, offset, uniform, field::kUSourceC, kHighPairBit, kDescriptorBit};
    case kRedg:
    case kRedgFloat:
      return Layout{Kind::kAtomic,    offset,       uniform,
                    field::kUSourceC, kHighPairBit, kAtomicDescriptorBit};
    case kAtom:
    case kAtomg:
    case kAtomFloat:
    case kAtomgFloat:
    case kAtomCas:
    case kAtomgCas:
      return Layout{Kind::kAtomic,    offset,      uniform,
                    field::kUSourceC, kLowPairBit, kAtomicDescriptorBit};
    case kLdgsts:  // In the other form, the uniform register belongs to the shared address.
      return Layout{Kind::kLoad,      field::kCopyOffset, instruction.form() == Form::kRegUReg,
                    field::kUSourceC, kLowPairBit,        kDescriptorBit};
    default: return std::nullopt;
  }
}

}  // namespace

RegisterSet GlobalAccess::Inputs() const {
  RegisterSet inputs;
  inputs.set(Id(base)).set(Id(base_is_pair ? base.high() : base));
  inputs.set(Id(uniform_base)).set(Id(uniform_base.high())).set(Id(guard)).set(Id(condition));
  return inputs.reset(Id(kRZ)).reset(Id(kURZ)).reset(Id(kPT));
}

absl::StatusOr<std::optional<GlobalAccess>> DecodeGlobalAccess(const Instruction& instruction) {
  using enum Op;
  const std::optional<Layout> layout = LayoutOf(instruction);
  if (!layout) return std::nullopt;
  const Op op = instruction.op();
  const std::string_view name = Describe(instruction)->name;
  constexpr int kFirstStrongOrder = 5;  // After weak and constant.
  GlobalAccess access{
      .kind = layout->kind,
      .bytes = DataBytes(instruction),
      .base = Reg{instruction.Int(field::kSourceA)},
      .offset = static_cast<int32_t>(instruction.Signed(layout->offset)),
      .guard = instruction.guard(),
      .condition = op == kLdgsts ? Pred::FromBits(instruction.Get(field::kPredIn)) : kPT,
      .generic = name == "LD" || name == "ST" || name == "ATOM",
      .zero_fill = op == kLdgsts && instruction.Has(field::kZeroFill),
      .strong = instruction.Int(field::kMemoryOrder) >= kFirstStrongOrder,
      .compare_and_swap = op == kAtomCas || op == kAtomgCas};
  if (op == kAtomFloat || op == kAtomgFloat || op == kRedgFloat) {
    constexpr int kSingle = 9;  // The other types of four bytes are pairs.
    access.adds_two_halves = access.bytes == 4 &&
                             instruction.Int(field::kFloatDataType) < kSingle &&
                             !instruction.Has(field::kFloatOperation);
  }
  if (access.guard == !kPT || access.condition == !kPT) return std::nullopt;
  if (access.guard == kPT) std::swap(access.guard, access.condition);
  if (layout->has_uniform && !instruction.Has(layout->uniform_is_descriptor)) {
    access.uniform_base = UReg{instruction.Int(layout->uniform)};
    access.base_is_pair = instruction.Has(layout->is_pair);
  }
  const bool usual = op == kLdgsts ? layout->has_uniform || instruction.Has(layout->is_pair)
                                   : instruction.Has(field::kAddressIs64);
  const bool conditional_load = (op == kLd || op == kLdg) && instruction.Has(field::kLoadCondition);
  if (!usual || conditional_load || access.bytes == 0) {
    return absl::UnimplementedError(absl::StrCat("it has an unknown form of ", name));
  }
  return access;
}

Instruction WithAddress(Instruction access, Reg address) {
  const Layout layout = LayoutOf(access).value();
  access.Set(field::kSourceA, address.index).Set(layout.offset, 0);
  if (layout.has_uniform && !access.Has(layout.uniform_is_descriptor)) {
    access.Set(layout.uniform, kURZ.index).Set(layout.is_pair, 1);
  }
  return access;
}

RegisterSet DataRegisters(const Instruction& access) {
  const Effects effects = EffectsOf(WithAddress(access, kRZ));
  return effects.reads | effects.writes;
}

}  // namespace cushadow::sass
