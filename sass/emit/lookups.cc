#include "sass/emit/lookups.h"

#include "sass/isa/encode.h"

namespace cushadow::sass {

void Lookups::EmitEmpty(const HeldRange& range) {
  out_.Emit(UMov(range.low.high(), Imm{abi::kSearchMap.low >> 32}));
  out_.Emit(UMov(range.high.high(), Imm{abi::kSearchMap.high >> 32}));
}

void Lookups::EmitPrologue() {
  if (plan_.layout.hint_cells_offset != 0)
    out_.Emit(ULoadConstant(plan_.hint_shift.value(), Place(plan_.layout.HintShiftOffset())));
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
    out_.Emit(ULoadConstant(probe, Place(layout.hints_offset + step), step == half ? kURZ : at));
    out_.Emit(USetp(test, Compare::kGe, key, probe));
    out_.Emit(UAdd(at, at, Imm{step}, kPT).If(test));
  }
  if (range.root) {
    out_.Emit(ULoadConstant(probe, Place(layout.LastKeysOffset()), at));
    out_.Emit(USetp(test, Compare::kGt, key, probe));
    out_.Emit(UMov(at, Imm{0}).If(test));
  }
  out_.Emit(UShiftAdd(at, at, 2, Imm{Place(layout.HintBoundsOffset())}));
  out_.Emit(ULoadConstantPair(range.high, offsetof(abi::Bounds, high), at));
  out_.Emit(ULoadConstantPair(range.low, offsetof(abi::Bounds, low), at));
  EmitSum(range.high, range.high, int64_t{layout.hint_end} - range.end);
  EmitSum(range.low, range.low, -int64_t{range.first});
  RestorePredicate();
}

void Lookups::EmitForAddress(const HeldRange& range, Reg address, Pred guard) {
  out_.Emit(ToUniform(range.low, address).If(guard));
  out_.Emit(ToUniform(range.low.high(), address.high()).If(guard));
  EmitSearch(range, range.low);
}

void Lookups::LoadByUniform(const HeldRange& range, UReg at) {
  const uint32_t bounds = plan_.layout.HintBoundsOffset();
  out_.Emit(ULoadConstant(at, Place(plan_.layout.hint_cells_offset), at));
  out_.Emit(ULoadConstantPair(range.low, Place(bounds), at));
  out_.Emit(ULoadConstantPair(range.high, Place(bounds + offsetof(abi::Bounds, high)), at));
}

void Lookups::LoadByTemporary(const RootLookup& lookup, UReg at) {
  const HeldRange& range = plan_.held.ranges[lookup.range];
  const uint32_t bounds = plan_.layout.HintBoundsOffset();
  constexpr int kReadCycles = 5;  // Until that copy has surely read its register.
  const Reg word = lookup.temporary.value();
  const auto load = [&](UReg dest, uint32_t offset) {
    out_.Emit(LoadConstant(Width::k32, word, Place(offset), word)
                  .Set(field::kWriteScoreboard, lookup.scoreboard));
    out_.Emit(ToUniform(dest, word));
    out_.StallFor(kReadCycles);
  };
  out_.Emit(Mov(word, at));
  load(at, plan_.layout.hint_cells_offset);
  load(range.low, bounds);
  out_.Emit(Mov(word, at));
  load(range.high, bounds + offsetof(abi::Bounds, high));
  out_.Emit(Mov(word, at));
  load(range.low.high(), bounds + sizeof(uint32_t));
  out_.Emit(ToUniform(range.high.high(), word));
}

// A range that holds the root's lower word, but not its upper one, admits none of its accesses.
void Lookups::EmitByCell(const RootLookup& lookup) {
  const TwinLayout& layout = plan_.layout;
  const HeldRange& range = plan_.held.ranges[lookup.range];
  const UReg at = plan_.scratch_pair.value();
  out_.Emit(UShiftRightBy(at, range.root.value(), plan_.hint_shift.value()));
  out_.Emit(UAnd(at, at, Imm{(layout.hint_cells() - 1) * int64_t{sizeof(uint32_t)}}));
  out_.Emit(UBallot(range.lanes, !lookup.test));
  // The uniform loads' cache holds about a kibibyte, and takes one miss at a time.
  if (lookup.temporary && layout.hint_bits > abi::kHintBits.front()) {
    LoadByTemporary(lookup, at);
  } else {
    LoadByUniform(range, at);
  }
  out_.Emit(
      Setp(lookup.test, Compare::kLt, lookup.pointer, range.low, Combine::kAnd, lookup.guard));
  out_.Emit(Setp(lookup.test, Compare::kGt, lookup.pointer, range.high, Combine::kOr, lookup.test)
                .If(lookup.guard));
  const Search& search = searches_.emplace_back(Search{range, out_.NewLabel(), out_.NewLabel()});
  out_.Emit(BranchIfAny(lookup.test), search.start);
  EmitAdd(range.high, range.high, int64_t{layout.hint_end} - range.end);
  EmitAdd(range.low, range.low, -int64_t{range.first});
  out_.Settle();
  out_.Bind(search.back);
}

void Lookups::EmitSearches() {
  for (const Search& each : searches_) {
    out_.Bind(each.start);
    out_.AssumeRecentWrites();
    EmitSearch(each.range, each.range.root.value());
    out_.Settle();
    out_.Emit(Branch(), each.back);
  }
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
  if (plan_.layout.hint_cells_offset != 0) {
    EmitByCell(lookup);
  } else {
    EmitSearch(range, root);
    out_.Emit(UBallot(range.lanes, !lookup.test));
    out_.Settle();
  }
  if (lookup.repeats) out_.Bind(done);
}

void Lookups::EmitForRoots(Index index) {
  for (auto [each, end] = plan_.held.lookups.equal_range(index); each != end; ++each)
    EmitForRoot(each->second);
}

}  // namespace cushadow::sass
