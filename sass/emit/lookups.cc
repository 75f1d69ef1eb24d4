#include "sass/emit/lookups.h"

#include "sass/isa/encode.h"

namespace cushadow::sass {

void Lookups::EmitEmpty(const HeldRange& range) {
  out_.Emit(UMov(range.low.high(), Imm{abi::kSearchMap.low >> 32}));
  out_.Emit(UMov(range.high.high(), Imm{abi::kSearchMap.high >> 32}));
}

void Lookups::EmitPrologue() {
  for (const HeldRange& range : plan_.held.ranges) {
    if (!range.starts_empty) continue;
    EmitEmpty(range);
    if (!range.root) continue;
    out_.Emit(UMov(range.root->high(), Imm{-1}));
    out_.Emit(UMov(range.lanes, Imm{0}));
  }
}

void Lookups::SavePredicate() {
  if (!plan_.saved_predicate) return;
  out_.Emit(UMov(*plan_.saved_predicate, Imm{0}));
  out_.Emit(UMov(*plan_.saved_predicate, Imm{1}).If(resources_.uniform_predicate));
}

void Lookups::RestorePredicate() {
  if (!plan_.saved_predicate) return;
  out_.Emit(USetp(resources_.uniform_predicate, Compare::kNe, *plan_.saved_predicate, kURZ));
  out_.Settle();
}

void Lookups::EmitAdd(UReg dest, UReg source, int64_t amount) {
  if (amount == 0 && dest == source) return;
  SavePredicate();
  EmitSum(dest, source, amount);
  RestorePredicate();
}

void Lookups::EmitSum(UReg dest, UReg source, int64_t amount) {
  if (amount == 0 && dest == source) return;
  const Pred carry = resources_.uniform_predicate;
  out_.Emit(UAdd(dest, source, Imm{amount}, carry));
  out_.Emit(UAddCarry(dest.high(), source.high(), Imm{amount < 0 ? -1 : 0}, carry));
}

// Every hint is legal, so the keys need not be exact. But a root that lies in no hint must get
// none, or its accesses could pass in a neighbour.
void Lookups::EmitSearch(const HeldRange& range, UReg pointer) {
  const TwinLayout& layout = plan_.layout;
  if (layout.hints() == 0) return EmitEmpty(range);
  const auto place = [&](uint32_t offset) {
    return static_cast<int>(layout.parameter_base + offset);
  };
  const UReg key = range.high;
  const UReg at = plan_.scratch_pair.value();
  const UReg probe = at.high();
  const Pred test = resources_.uniform_predicate;
  constexpr uint32_t kKeyBytes = sizeof(uint32_t);
  const uint32_t half = layout.hints() / 2 * kKeyBytes;
  SavePredicate();
  out_.Emit(UMov(at, Imm{0}));
  out_.Emit(UShiftPairRight(key, pointer, abi::kHintKeyShift));
  for (uint32_t step = half; step >= kKeyBytes; step /= 2) {
    out_.Emit(ULoadConstant(probe, place(layout.hints_offset + step), step == half ? kURZ : at));
    out_.Emit(USetp(test, Compare::kGe, key, probe));
    out_.Emit(UAdd(at, at, Imm{step}, kPT).If(test));
  }
  if (range.root) {
    out_.Emit(ULoadConstant(probe, place(layout.LastKeysOffset()), at));
    out_.Emit(USetp(test, Compare::kGt, key, probe));
    out_.Emit(UMov(at, Imm{0}).If(test));
  }
  out_.Emit(UShiftAdd(at, at, 2, Imm{place(layout.HintBoundsOffset())}));
  out_.Emit(ULoadConstantPair(range.high, offsetof(abi::Bounds, high), at));
  out_.Emit(ULoadConstantPair(range.low, offsetof(abi::Bounds, low), at));
  EmitSum(range.high, range.high, -int64_t{range.end});
  EmitSum(range.low, range.low, -int64_t{range.first});
  RestorePredicate();
}

void Lookups::EmitForAddress(const HeldRange& range, Reg address, Pred guard) {
  out_.Emit(ToUniform(range.low, address).If(guard));
  out_.Emit(ToUniform(range.low.high(), address.high()).If(guard));
  EmitSearch(range, range.low);
}

// The threads may have loaded different pointers. The root is one thread's, and counts only for
// those that have the same.
void Lookups::EmitForRoot(const RootLookup& lookup) {
  const HeldRange& range = plan_.held.ranges[lookup.range];
  const UReg root = range.root.value();
  const auto find_others = [&](int wait_mask) {
    out_.Emit(Setp(lookup.test, Compare::kNe, lookup.pointer, root).Wait(wait_mask));
    out_.Emit(Setp(lookup.test, Compare::kNe, lookup.pointer.high(), root.high(), Combine::kOr,
                   lookup.test));
  };
  const Assembler::Label done = out_.NewLabel();
  if (lookup.repeats) {
    const Assembler::Label changed = out_.NewLabel();
    find_others(lookup.wait_mask);
    out_.Emit(BranchIfAny(lookup.test), changed);
    out_.Emit(Branch(), done);
    out_.Bind(changed);
  }
  out_.Emit(ToUniform(root, lookup.pointer).If(lookup.guard).Wait(lookup.wait_mask));
  out_.Emit(ToUniform(root.high(), lookup.pointer.high()).If(lookup.guard));
  find_others(0);
  EmitSearch(range, root);
  out_.Emit(UBallot(range.lanes, !lookup.test));
  out_.Settle();
  if (lookup.repeats) out_.Bind(done);
}

void Lookups::EmitForRoots(Index index) {
  for (auto [each, end] = plan_.held.lookups.equal_range(index); each != end; ++each)
    EmitForRoot(each->second);
}

}  // namespace cushadow::sass
