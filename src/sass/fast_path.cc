#include "sass/fast_path.h"

#include <bit>
#include <map>

#include "sass/slow_frame.h"
#include "sass/tensor_map.h"

namespace cushadow::sass {
namespace {

int BorrowedMask(const Run& run) {
  return 1 << run.miss.index | 1 << run.scratch.value_or(run.miss).index;
}

}  // namespace

int FastPath::SlotOffset(uint32_t slot, bool upper) const {
  const TwinLayout& layout = plan_.layout;
  return static_cast<int>(layout.parameter_base + layout.slots_offset + slot * sizeof(abi::Bounds) +
                          (upper ? offsetof(abi::Bounds, high) : 0));
}

// From the top of the stack.
int FastPath::FittingMaps() const {
  return resources_.fixed_stack_offset.value_or(0) + frame::kFittingMaps;
}

void FastPath::EmitPrologue() {
  const int stack_top = WordsOf(kernel_.family).stack_top;
  if (resources_.uniform_stack_pointer) {
    out_.Emit(ULoadConstant(*resources_.uniform_stack_pointer, stack_top));
  } else if (!resources_.sets_stack_pointer && !resources_.stack_pointer_is_spare) {
    out_.Emit(LoadConstant(Width::k32, kStackPointer, stack_top));
  }
  if (plan_.layout.remembers_maps) {
    out_.Emit(LoadConstant(Width::k32, kStackPointer, stack_top));
    for (int at = 0; at < frame::kFittingMapBytes; at += 8)
      out_.Emit(StoreFrame(Width::k64, FittingMaps() + at, kRZ));
  }
  // Sorted, so that the same kernel always gives the same twin.
  for (const auto& [slot, pairs] : std::map(plan_.pinned_slots.begin(), plan_.pinned_slots.end())) {
    out_.Emit(ULoadConstantPair(pairs.first, SlotOffset(slot, false)));
    if (pairs.second != kURZ) out_.Emit(ULoadConstantPair(pairs.second, SlotOffset(slot, true)));
  }
  for (const UReg last : plan_.last_maps) out_.Emit(UMov(last, Imm{1}));  // No map is there.
  // Until a root is loaded, its index names the first word of the parameters.
  for (const auto& [load, place] : std::map(plan_.index_copies.begin(), plan_.index_copies.end())) {
    const int64_t first_word =
        int64_t{plan_.layout.parameter_base} - UnindexedPointerOffset(kernel_.code[load]);
    out_.Emit(UMov(place.index, Imm{first_word}));
  }
}

void FastPath::EmitIndexCopy(Index index) {
  const auto copy = plan_.index_copies.find(index);
  if (copy == plan_.index_copies.end()) return;
  const Instruction& load = kernel_.code[index];
  Instruction instruction =
      load.op() == Op::kLdc ? ToUniform(copy->second.index, Reg{load.Int(field::kSourceA)})
                            : UAdd(copy->second.index, load.Uniform(field::kSourceA), Imm{0}, kPT);
  out_.Emit(instruction.If(load.guard()).Wait(load.Int(field::kWaitMask)));
  out_.Settle();
}

void FastPath::EmitRemember(const Run& run) {
  const Term& term = run.terms.front();
  if (!term.tiers.front().last_map) return;
  out_.Emit(UAdd(*term.tiers.front().last_map, term.access.uniform_base, Imm{0}, kPT));
  out_.Settle();
}

void FastPath::EmitSpill(const Run& run, Instruction access) {
  if (resources_.stack_pointer_is_spare) out_.Emit(Mov(kStackPointer, LoadStackTop()));
  out_.Emit(access.Set(field::kWriteScoreboard, kQuietScoreboard).Wait(run.wait_mask));
}

void FastPath::EmitSave(const Run& run) {
  if (run.spilled) EmitSpill(run, StoreFrame(Width::k32, frame::kExtraPair, *run.spilled));
  if (run.predicate_store)
    out_.Emit(SavePredicates(*run.predicate_store, BorrowedMask(run)).Wait(run.wait_mask));
}

void FastPath::EmitRestore(const Run& run) {
  if (run.terms.empty() || (!run.predicate_store && !run.borrows_stack_pointer && !run.spilled))
    return;
  if (run.predicate_store) out_.Emit(RestorePredicates(*run.predicate_store, BorrowedMask(run)));
  if (run.borrows_stack_pointer) {
    out_.Emit(Mov(kStackPointer, LoadStackTop()));
    out_.Emit(Add(kStackPointer, kStackPointer, Imm{resources_.fixed_stack_offset.value()}));
  }
  if (run.spilled) EmitSpill(run, LoadFrame(Width::k32, *run.spilled, frame::kExtraPair));
  out_.Settle();
}

Source FastPath::LoadBound(const Term& term, const BoundsSource& source, bool upper) {
  if (source.mirror_entry) {
    // The host cannot fold a term's offsets into every entry of the mirror, so the twin does.
    const UReg pair = plan_.scratch_pair.value();
    const Pred carry = resources_.uniform_predicate.value();
    out_.Emit(UShiftAdd(pair, source.mirror_entry->index, 1, Imm{source.mirror_entry->offset}));
    out_.Emit(ULoadConstantPair(pair, upper ? offsetof(abi::Bounds, high) : 0, pair));
    if (const int64_t shift = -int64_t{upper ? term.end : term.first}; shift != 0) {
      out_.Emit(UAdd(pair, pair, Imm{shift}, carry));
      out_.Emit(UAddCarry(pair.high(), pair.high(), Imm{shift < 0 ? -1 : 0}, carry));
    }
    return pair;
  }
  if (const auto pinned = plan_.pinned_slots.find(source.slot);
      pinned != plan_.pinned_slots.end()) {
    return upper ? pinned->second.second : pinned->second.first;
  }
  return LoadPair(SlotOffset(source.slot, upper));
}

Source FastPath::LoadPair(int offset) {
  if (!plan_.scratch_pair) return Const{offset};
  out_.Emit(ULoadConstantPair(*plan_.scratch_pair, offset));
  return *plan_.scratch_pair;
}

Source FastPath::LoadStackTop() {
  const int word = WordsOf(kernel_.family).stack_top;
  const Source pair = LoadPair(word & ~7);
  return word % 8 == 0 ? pair : High(pair);
}

// Of the bits in `mask`, exactly those in `set` must be set.
void FastPath::EmitAlignmentTest(const Run& run, Pred guard, Reg address, int mask, int set) {
  if (mask != set) Emit(TestBits(run.miss, address, Imm{mask & ~set}, run.miss), guard);
  if (set != 0)
    Emit(TestBits(run.miss, address, Imm{set}, run.miss).Set(field::kLookupTable, ~kA & kB), guard);
}

void FastPath::Emit(Instruction instruction, Pred guard) {
  out_.Emit(instruction.If(guard).Wait(std::exchange(wait_mask_, 0)));
}

void FastPath::ApplyCondition(const Run& run) {
  if (accumulating_ && condition_ != kPT) Emit(Logic(run.miss, kA & kB, run.miss, condition_));
}

void FastPath::EmitBranch(const Run& run, Assembler::Label missed) {
  ApplyCondition(run);
  if (!std::exchange(accumulating_, false)) return;
  out_.Emit(BranchIfAny(run.miss), missed);
}

Reg FastPath::EmitAddress(const Run& run, const MemoryAccess& access) {
  if (!access.IsSum()) return access.base;
  const Reg sum = run.sum_pair.value();
  const Pred carry = run.scratch.value();
  Emit(Add(sum, access.base, access.uniform_base, carry));
  Emit(AddCarry(sum.high(), access.base_is_pair ? access.base.high() : kRZ,
                access.uniform_base.high(), carry));
  return sum;
}

// The first compare also clears `miss` in inactive threads.
void FastPath::Accumulate(const Run& run, Pred guard, Instruction compare) {
  const bool first = !std::exchange(accumulating_, true);
  compare.Set(field::kCompareCombine, static_cast<int>(first ? Combine::kAnd : Combine::kOr));
  Emit(compare.Set(field::kPredIn, (first ? guard : run.miss).bits()), first ? kPT : guard);
}

void FastPath::EmitNarrow(const Run& run, const Term& term, const BoundsSource& source) {
  const MemoryAccess& access = term.access;
  const Reg word = run.temporary.value();
  const bool sums = access.IsSum();
  if (sums) Emit(Add(word, access.base, access.uniform_base, run.scratch.value()));
  const Source lower = LoadBound(term, source, false);
  Emit(RotateAdd(word, sums ? word : access.base, std::countr_zero<unsigned>(term.alignment),
                 lower));
  const Instruction within = Setp(run.miss, Compare::kGt, word, High(lower));
  // The other compare fills the wait for the rotation, unless it needs the same registers.
  const bool shares = sums || lower == Source(plan_.scratch_pair.value_or(kURZ));
  if (shares) Accumulate(run, access.guard, within);
  if (sums)
    Emit(AddCarry(word, access.base_is_pair ? access.base.high() : kRZ, access.uniform_base.high(),
                  *run.scratch));
  Accumulate(run, access.guard,
             Setp(run.miss, Compare::kNe, sums ? word : access.base.high(),
                  LoadBound(term, source, true)));
  if (!shares) Accumulate(run, access.guard, within);
}

void FastPath::EmitWide(const Run& run, const Term& term, const BoundsSource& source, Reg address,
                        Assembler::Label missed) {
  const Pred halfway = run.scratch.value_or(run.miss);
  for (const Compare compare : {Compare::kLt, Compare::kGt}) {
    if (!run.scratch) EmitBranch(run, missed);  // That frees the only predicate.
    const Source bound = LoadBound(term, source, compare == Compare::kGt);
    Emit(Setp(halfway, compare, address, bound));
    Accumulate(
        run, term.access.guard,
        SetpHigh(run.miss, compare, address.high(), High(bound), Combine::kAnd, kPT, halfway));
  }
  const int mask = term.alignment - 1;
  EmitAlignmentTest(run, term.access.guard, address, mask, -term.access.offset & mask);
}

void FastPath::EmitShared(const Run& run, const Term& term) {
  const MemoryAccess& access = term.access;
  const int mask = term.alignment - 1;
  const Source limit = LoadBound(term, term.tiers.front(), false);
  Reg address = access.base;
  int shift = 0;
  int offset = access.offset;
  if (run.temporary) {
    if (access.uniform_base != kURZ || access.scale != 0) {
      Emit(ShiftAdd(*run.temporary, address, access.scale, access.uniform_base));
      address = *run.temporary;
    }
    shift = abi::kSharedShift;
    offset -= term.first;
    Emit(ShiftAdd(*run.temporary, address, shift, Imm{int64_t{term.first} << shift}));
    address = *run.temporary;
  }
  Accumulate(run, access.guard, Setp(run.miss, Compare::kGe, address, limit));
  EmitAlignmentTest(run, access.guard, address, mask << shift, (-offset & mask) << shift);
}

// Passes a tensor map that is known to fit its allocation.
void FastPath::EmitTile(const Run& run, const Term& term, size_t tier) {
  const Reg place = run.temporary.value();
  const UReg map = term.access.uniform_base;
  if (tier < term.tiers.size() && term.tiers[tier].last_map) {
    Emit(Mov(place, map));
    return Accumulate(run, kPT, Setp(run.miss, Compare::kNe, place, *term.tiers[tier].last_map));
  }
  if (plan_.sites[run.first_site].map_check == MapCheck::kRemember) {
    Emit(Mov(place, map));
    Emit(ShiftRight(place, place, frame::kFittingMapShift));
    Emit(And(place, place, Imm{frame::kFittingMapMask}));
    Emit(Add(place, place, LoadStackTop()));
    Emit(LoadFrame(Width::k32, place, FittingMaps(), place)
             .Set(field::kWriteScoreboard, kQuietScoreboard));
    Emit(Add(place, place, Imm{-1}));
    return Accumulate(run, kPT, Setp(run.miss, Compare::kNe, place, map));
  }
  const Source window = LoadPair(kernel_.window_word.value());
  Emit(Mov(place, map.high()));
  Accumulate(run, kPT, Setp(run.miss, Compare::kNe, place, High(window)));
  Emit(Mov(place, map));
  Emit(Subtract(place, place, window));
  const TwinLayout& layout = plan_.layout;
  constexpr int kBits = std::countr_zero(sizeof(TensorMap));
  Emit(RotateAdd(place, place, kBits,
                 Imm{-std::rotr(layout.window_offset + layout.FirstMapPlace(), kBits)}));
  Accumulate(run, kPT, Setp(run.miss, Compare::kGe, place, Imm{layout.MapPlaces()}));
  Emit(And(place, place, Imm{layout.MapPlaces() - 1}));
  const auto table = static_cast<int>(layout.parameter_base + layout.fitting_maps_offset.value());
  Emit(LoadConstant(Width::k8, place, table, place).Set(field::kWriteScoreboard, kQuietScoreboard));
  Accumulate(run, kPT, Setp(run.miss, Compare::kEq, place, kRZ));
}

void FastPath::EmitCompares(const Run& run, size_t tier, Assembler::Label missed) {
  wait_mask_ = run.wait_mask;
  for (const Term& term : run.terms) {
    if (term.access.space != MemoryAccess::Space::kGlobal) continue;
    condition_ = term.access.condition;
    if (run.narrow) {
      EmitNarrow(run, term, term.tiers[tier]);
    } else {
      EmitWide(run, term, term.tiers[tier], EmitAddress(run, term.access), missed);
    }
  }
  ApplyCondition(run);
  condition_ = kPT;
  for (const Term& term : run.terms) {
    if (term.access.space == MemoryAccess::Space::kShared) EmitShared(run, term);
    if (term.access.space == MemoryAccess::Space::kTile) EmitTile(run, term, tier);
  }
  EmitBranch(run, missed);
}

}  // namespace cushadow::sass
