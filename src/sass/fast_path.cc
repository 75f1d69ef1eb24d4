#include "sass/fast_path.h"

#include <map>

namespace cushadow::sass {
namespace {

int BorrowedMask(const Run& run) { return 1 << run.miss.index | 1 << run.scratch.index; }

}  // namespace

int FastPath::SlotOffset(uint32_t slot, bool upper) const {
  const TwinLayout& layout = plan_.layout;
  return static_cast<int>(layout.parameter_base + layout.slots_offset + slot * sizeof(abi::Bounds) +
                          (upper ? offsetof(abi::Bounds, high) : 0));
}

void FastPath::EmitPrologue() {
  if (!resources_.sets_stack_pointer)
    out_.Emit(LoadConstant(Width::k32, kStackPointer, kStackTopWord));
  // Sorted, so that the same kernel always gives the same twin.
  for (const auto& [slot, pairs] : std::map(plan_.pinned_slots.begin(), plan_.pinned_slots.end())) {
    out_.Emit(ULoadConstantPair(pairs.first, SlotOffset(slot, false)));
    out_.Emit(ULoadConstantPair(pairs.second, SlotOffset(slot, true)));
  }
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
      load.op() == Op::kLdc
          ? ToUniform(copy->second.index, Reg{load.Int(field::kSourceA)})
          : UAdd(copy->second.index, UReg{load.Int(field::kUSourceA)}, Imm{0}, kPT);
  out_.Emit(instruction.If(load.guard()).Wait(load.Int(field::kWaitMask)));
  out_.Settle();
}

void FastPath::EmitSave(const Run& run) {
  if (run.predicate_store)
    out_.Emit(SavePredicates(*run.predicate_store, BorrowedMask(run)).Wait(run.wait_mask));
}

void FastPath::EmitRestore(const Run& run) {
  if (!run.predicate_store) return;
  out_.Emit(RestorePredicates(*run.predicate_store, BorrowedMask(run)));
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
  if (!plan_.scratch_pair) return Const{SlotOffset(source.slot, upper)};
  out_.Emit(ULoadConstantPair(*plan_.scratch_pair, SlotOffset(source.slot, upper)));
  return *plan_.scratch_pair;
}

// The register's low bits must cancel the offset's: some must be clear, and the others set.
void FastPath::EmitAlignmentTest(const Run& run, const Term& term, Reg address) {
  const int mask = term.alignment - 1;
  const int set = -term.access.offset & mask;
  const int clear = mask & ~set;
  if (clear != 0)
    out_.Emit(TestBits(run.miss, address, Imm{clear}, run.miss).If(term.access.guard));
  if (set != 0) {
    out_.Emit(TestBits(run.miss, address, Imm{set}, run.miss)
                  .Set(field::kLookupTable, ~kA & kB)
                  .If(term.access.guard));
  }
}

void FastPath::EmitCompares(const Run& run, size_t tier) {
  int wait_mask = run.wait_mask;
  const auto emit = [&](Instruction instruction, Pred guard) {
    out_.Emit(instruction.If(guard).Wait(std::exchange(wait_mask, 0)));
  };
  for (const Term& term : run.terms) {
    const GlobalAccess& access = term.access;
    const Pred guard = access.guard;
    Reg address = access.base;
    if (access.uniform_base != kURZ || !access.base_is_pair) {
      address = run.sum_pair.value();
      emit(Add(address, access.base, access.uniform_base, run.scratch), kPT);
      emit(AddCarry(address.high(), access.base_is_pair ? access.base.high() : kRZ,
                    access.uniform_base.high(), run.scratch),
           kPT);
    }
    const Source low = LoadBound(term, term.tiers[tier], false);
    emit(Setp(run.scratch, Compare::kLt, address, low), kPT);
    if (&term == &run.terms.front()) {  // This one also clears `miss` in inactive threads.
      emit(SetpHigh(run.miss, Compare::kLt, address.high(), High(low), Combine::kAnd, guard,
                    run.scratch),
           kPT);
    } else {
      emit(SetpHigh(run.miss, Compare::kLt, address.high(), High(low), Combine::kOr, run.miss,
                    run.scratch),
           guard);
    }
    const Source high = LoadBound(term, term.tiers[tier], true);
    emit(Setp(run.scratch, Compare::kGt, address, high), kPT);
    if (term.alignment > 1) EmitAlignmentTest(run, term, address);
    emit(SetpHigh(run.miss, Compare::kGt, address.high(), High(high), Combine::kOr, run.miss,
                  run.scratch),
         guard);
  }
  const Pred condition = run.terms.front().access.condition;
  if (condition != kPT) emit(Logic(run.miss, kA & kB, run.miss, condition), kPT);
}

}  // namespace cushadow::sass
