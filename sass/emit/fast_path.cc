#include "sass/emit/fast_path.h"

#include <bit>
#include <map>

#include "sass/abi/slow_frame.h"
#include "sass/abi/tensor_map.h"
#include "sass/emit/tile_extent.h"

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
int FastPath::FittingTensorMaps() const {
  return resources_.fixed_stack_offset.value_or(0) + frame::kFittingTensorMaps;
}

void FastPath::EmitPrologue() {
  const int stack_top = kernel_.architecture->words.stack_top;
  if (resources_.uniform_stack_pointer) {
    out_.Emit(ULoadConstant(*resources_.uniform_stack_pointer, stack_top));
  } else if (!resources_.sets_stack_pointer && !resources_.stack_pointer_is_spare) {
    out_.Emit(LoadConstant(Width::k32, kStackPointer, stack_top));
  }
  if (plan_.layout.remembers_tensor_maps) {
    out_.Emit(LoadConstant(Width::k32, kStackPointer, stack_top));
    for (int at = 0; at < frame::kFittingTensorMapBytes; at += 8)
      out_.Emit(StoreFrame(Width::k64, FittingTensorMaps() + at, kRZ));
  }
  // Sorted, so that the same kernel always gives the same twin.
  for (const auto& [slot, pairs] :
       std::map(plan_.preloaded_slots.begin(), plan_.preloaded_slots.end())) {
    out_.Emit(ULoadConstantPair(pairs.first, SlotOffset(slot, false)));
    if (pairs.second != kURZ) out_.Emit(ULoadConstantPair(pairs.second, SlotOffset(slot, true)));
  }
  lookups_.EmitPrologue();
  ForgetTensorMaps();
  if (plan_.unfenced) out_.Emit(UMov(*plan_.unfenced, Imm{1}));
  // Until a root is loaded, its index names the first word of the parameters.
  for (const auto& [load, place] : std::map(plan_.index_copies.begin(), plan_.index_copies.end())) {
    const int64_t first_word =
        int64_t{plan_.layout.parameter_base} - UnindexedPointerOffset(kernel_.code[load]);
    out_.Emit(UMov(place.index, Imm{first_word}));
  }
}

void FastPath::ForgetTensorMaps() {
  for (const UReg last : plan_.last_tensor_maps) out_.Emit(UMov(last, Imm{1}));  // No map is there.
}

void FastPath::EmitBefore(Index index) {
  EmitIndexCopy(index);
  const Instruction& fence = kernel_.code[index];
  if (!plan_.unfenced || !FencesTensorMap(fence)) return;
  ForgetTensorMaps();
  out_.Emit(UMov(*plan_.unfenced, Imm{0}).If(fence.guard()));
  out_.Settle();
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

void FastPath::EmitRemember(const Run& run, size_t tier) {
  const Term& term = run.terms.front();
  if (term.access.space != MemoryAccess::Space::kTile || term.tiers[tier].by_slice) return;
  out_.Emit(
      UAdd(term.tiers.front().last_tensor_map.value(), term.access.uniform_base, Imm{0}, kPT));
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
  if (term.held_range) {
    const HeldRange& range = plan_.held.ranges[*term.held_range];
    const UReg held = upper ? range.high : range.low;
    const int64_t slack = upper ? int64_t{range.end} - term.end : int64_t{range.first} - term.first;
    if (source.held == BoundsSource::Held::kAsItIs || slack == 0) return held;
    lookups_.EmitAdd(plan_.scratch_pair.value(), held, slack);
    return *plan_.scratch_pair;
  }
  if (source.mirror_entry) {
    // The host cannot fold a term's offsets into every entry of the mirror, so the twin does.
    const UReg pair = plan_.scratch_pair.value();
    out_.Emit(UShiftAdd(pair, source.mirror_entry->index, 1, Imm{source.mirror_entry->offset}));
    out_.Emit(ULoadConstantPair(pair, upper ? offsetof(abi::Bounds, high) : 0, pair));
    lookups_.EmitAdd(pair, pair, -int64_t{upper ? term.end : term.first});
    return pair;
  }
  if (const auto preloaded = plan_.preloaded_slots.find(source.slot);
      preloaded != plan_.preloaded_slots.end()) {
    return upper ? preloaded->second.second : preloaded->second.first;
  }
  return LoadPair(SlotOffset(source.slot, upper));
}

Source FastPath::LoadPair(int offset) {
  if (!plan_.scratch_pair) return Const{offset};
  out_.Emit(ULoadConstantPair(*plan_.scratch_pair, offset));
  return *plan_.scratch_pair;
}

Source FastPath::LoadStackTop() {
  const int word = kernel_.architecture->words.stack_top;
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
  const int64_t begin = plan_.layout.shared_begin;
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
    Emit(ShiftAdd(*run.temporary, address, shift,
                  Imm{static_cast<int32_t>((term.first - begin) << shift)}));
    address = *run.temporary;
  } else if (term.first < begin) {
    Accumulate(run, access.guard, Setp(run.miss, Compare::kLt, address, Imm{begin - term.first}));
  }
  Accumulate(run, access.guard, Setp(run.miss, Compare::kGe, address, limit));
  EmitAlignmentTest(run, access.guard, address, mask << shift, (-offset & mask) << shift);
}

void FastPath::EmitLocal(const Run& run, const Term& term) {
  const MemoryAccess& access = term.access;
  const Reg place = run.temporary.value();
  const LocalRange& range = access.local.value();
  Emit(Subtract(place, access.base, range.from_stack_pointer ? kStackPointer : LoadStackTop()));
  if (access.in_local_window)
    Emit(Subtract(place, place, LoadPair(kernel_.architecture->words.local_window)));
  if (access.uniform_base != kURZ) Emit(Add(place, place, access.uniform_base));
  Emit(Add(place, place, Imm{int64_t{term.first} - range.begin}));
  const int64_t first_bad =
      std::max<int64_t>(0, int64_t{range.bytes} - (term.end - term.first) + 1);
  Accumulate(run, access.guard, Setp(run.miss, Compare::kGe, place, Imm{first_bad}));
  const int mask = term.alignment - 1;
  EmitAlignmentTest(run, access.guard, place, mask, (term.first - access.offset) & mask);
}

// Passes a tensor map that is known to fit its allocation.
void FastPath::EmitTile(const Run& run, const Term& term, size_t tier) {
  const Reg place = run.temporary.value();
  const UReg map = term.access.uniform_base;
  if (tier < term.tiers.size() && (term.tiers[tier].by_slice || term.tiers[tier].by_any_last)) {
    for (const Instruction& each :
         term.tiers[tier].by_slice ? SliceKey(place, term.access) : std::vector{Mov(place, map)})
      Emit(each);
    // Several sites often take the tiles of one slice, or of one tensor map.
    for (const UReg last : plan_.last_tensor_maps)
      Emit(Setp(run.miss, Compare::kNe, place, last, Combine::kAnd,
                std::exchange(accumulating_, true) ? run.miss : kPT));
    return;
  }
  if (tier < term.tiers.size() && term.tiers[tier].last_tensor_map) {
    Emit(Mov(place, map));
    return Accumulate(run, kPT,
                      Setp(run.miss, Compare::kNe, place, *term.tiers[tier].last_tensor_map));
  }
  if (plan_.sites[run.first_site].tensor_map_check == TensorMapCheck::kRemember) {
    Emit(Mov(place, map));
    Emit(ShiftRight(place, place, frame::kFittingTensorMapShift));
    Emit(And(place, place, Imm{frame::kFittingTensorMapMask}));
    Emit(Add(place, place, LoadStackTop()));
    Emit(LoadFrame(Width::k32, place, FittingTensorMaps(), place)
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
                 Imm{-std::rotr(layout.window_offset + layout.FirstTensorMapPlace(), kBits)}));
  Accumulate(run, kPT, Setp(run.miss, Compare::kGe, place, Imm{layout.TensorMapPlaces()}));
  Emit(And(place, place, Imm{layout.TensorMapPlaces() - 1}));
  const auto table =
      static_cast<int>(layout.parameter_base + layout.fitting_tensor_maps_offset.value());
  Emit(LoadConstant(Width::k8, place, table, place).Set(field::kWriteScoreboard, kQuietScoreboard));
  Accumulate(run, kPT, Setp(run.miss, Compare::kEq, place, kRZ));
}

void FastPath::EmitCompares(const Run& run, size_t tier, Assembler::Label missed) {
  wait_mask_ = run.wait_mask;
  bool looked_up = false;
  for (const Term& term : run.terms) {
    if (term.access.space != MemoryAccess::Space::kGlobal) continue;
    condition_ = term.access.condition;
    const BoundsSource& source = term.tiers[tier];
    if (run.narrow) {
      EmitNarrow(run, term, source);
      continue;
    }
    const Reg address = EmitAddress(run, term.access);
    if (source.held == BoundsSource::Held::kLookedUp && !std::exchange(looked_up, true))
      lookups_.EmitForAddress(plan_.held.ranges[term.held_range.value()], address,
                              term.access.guard);
    EmitWide(run, term, source, address, missed);
  }
  ApplyCondition(run);
  condition_ = kPT;
  for (const Term& term : run.terms) {
    if (term.access.local) {
      EmitLocal(run, term);
    } else if (term.access.space == MemoryAccess::Space::kShared) {
      EmitShared(run, term);
    }
    if (term.access.space != MemoryAccess::Space::kTile) continue;
    EmitTile(run, term, tier);
    // A warp that skips the copy may hold anything in place of the tensor map's address.
    const Pred guard = kernel_.code[plan_.sites[run.first_site].index].guard();
    if (guard != kPT) Emit(AndUniform(run.miss, run.miss, guard));
  }
  EmitBranch(run, missed);
}

}  // namespace cushadow::sass
