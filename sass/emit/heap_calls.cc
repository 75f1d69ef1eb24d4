#include "sass/emit/heap_calls.h"

#include <algorithm>

#include "sass/emit/slow_posts.h"
#include "sass/image/driver_functions.h"

namespace cushadow::sass {
namespace {

using enum Width;
using Label = Assembler::Label;

constexpr Reg kArgument{4};  // And the result.
constexpr Reg kReturnAddress{20};
constexpr Pred kMatches{0};
constexpr Pred kCarryPredicate{1};
constexpr int kSizeSlotBytes = 16;  // Keeps the stack's alignment.

}  // namespace

absl::Status HeapCalls::Prepare() {
  for (Index i = 0; i < kernel_.code.size(); ++i) {
    Instruction& call = kernel_.code[i];
    if (call.op() != Op::kCallAbsolute) continue;
    const auto named = std::ranges::find(kernel_.relocations, i, [](const auto& each) {
      return static_cast<Index>(each.offset / kInstructionBytes);
    });
    const std::string_view callee =
        named != kernel_.relocations.end() ? kernel_.cubin->symbols()[named->symbol].name : "";
    if (!callee.empty() && !IsMalloc(callee) && !IsFree(callee)) continue;
    calls_[i] = {call.guard(), callee};
    call = call.If(kPT);
  }
  GuardLateWrites(kernel_, ~RegisterSet());
  return absl::OkStatus();
}

// Into kMatches.
void HeapCalls::TestCallee(Index index, NameTest wanted) {
  const std::string_view name = calls_.at(index).callee;
  out_.Emit(Setp(kMatches, wanted(name) ? Compare::kEq : Compare::kNe, kRZ, kRZ));
  if (!name.empty()) return;
  const Reg callee{kernel_.code[index].Int(field::kSourceA)};
  const std::map<int64_t, Cubin::Relocation> addresses(kernel_.bank_addresses.begin(),
                                                       kernel_.bank_addresses.end());
  for (const auto& [offset, relocation] : addresses) {
    if (!wanted(kernel_.cubin->symbols()[relocation.symbol].name)) continue;
    out_.Emit(LoadConstant(k64, kReturnAddress, static_cast<int>(offset))
                  .Set(field::kConstantBank, kAddressBank));
    out_.Emit(Setp(kCarryPredicate, Compare::kEq, callee, kReturnAddress));
    out_.Emit(Setp(kCarryPredicate, Compare::kEq, callee.high(), kReturnAddress.high(),
                   Combine::kAnd, kCarryPredicate));
    out_.Emit(Logic(kMatches, kA | kB, kMatches, kCarryPredicate));
  }
}

// Overwrites the callee's registers, but for its first argument and `kept`.
void HeapCalls::Post(Reg kept, bool frees) {
  std::array<Reg, 6> pairs{kArgument, kArgument};
  Reg next = kArgument;
  for (Reg& each : std::span(pairs).subspan(frame::kLastPair)) {
    next.index += next.index + 2 == kept.index ? 4 : 2;
    each = next;
  }
  const Reg size = pairs[frame::kLastPair];
  if (frees) {
    out_.Emit(Mov(size, Imm{-1}));
    out_.Emit(Mov(size.high(), Imm{-1}));
  } else {
    out_.Emit(LoadFrame(k64, size, 0));
    out_.Emit(Add(kStackPointer, kStackPointer, Imm{kSizeSlotBytes}));
  }
  SlowPosts({layout_, pairs, out_}).PostHeapCall();
}

// Both labels are bound, and the second is for the threads with kMatches.
void HeapCalls::SetReturnAddress(Label usual, Label from_malloc) {
  out_.Emit(LoadProgramCounter(kReturnAddress));
  const int64_t here = out_.size() - (kernel_.architecture->relative_lepc ? 0 : 1);
  for (const auto& [label, guard] : {std::pair(usual, !kMatches), {from_malloc, kMatches}}) {
    const Imm back{(out_.PositionOf(label) - here) * kInstructionBytes};
    out_.Emit(Add(kReturnAddress, kReturnAddress, back, kCarryPredicate).If(guard));
  }
  out_.Emit(AddCarry(kReturnAddress.high(), kReturnAddress.high(), Imm{-1}, kCarryPredicate));
}

void HeapCalls::Before(Index index) {
  const auto call = calls_.find(index);
  if (call == calls_.end()) return;
  const auto await_all = [&] { out_.Emit(Nop().Wait(kAllScoreboards).Stall(kMaxStall)); };
  const auto bind = [&](Label label) {
    out_.Settle();
    out_.Bind(label);
    out_.AssumeRecentWrites();
  };
  const Label begin = out_.NewLabel();
  const Label from_malloc = out_.NewLabel();
  const Label usual = out_.NewLabel();
  const Label not_free = out_.NewLabel();
  after_ = out_.NewLabel();
  const auto& [guard, name] = call->second;

  await_all();
  out_.Emit(Branch().If(guard), begin);
  bind(usual);
  out_.Emit(Branch(), after_);
  bind(from_malloc);
  await_all();
  if (!IsFree(name)) Post(kRZ, false);
  out_.Settle();
  out_.Emit(Branch(), after_);

  bind(begin);
  if (!IsMalloc(name)) {
    TestCallee(index, IsFree);
    out_.Settle();
    out_.Emit(Branch().If(!kMatches), not_free);
    Post(name.empty() ? Reg{kernel_.code[index].Int(field::kSourceA)} : kRZ, true);
    bind(not_free);
  }
  TestCallee(index, IsMalloc);
  out_.Emit(Add(kStackPointer, kStackPointer, Imm{-kSizeSlotBytes}).If(kMatches));
  out_.Emit(StoreFrame(k64, 0, kArgument).If(kMatches));
  SetReturnAddress(usual, from_malloc);
  out_.Settle();
  await_all();
}

void HeapCalls::After(Index index) {
  if (!calls_.contains(index)) return;
  out_.Bind(after_);
  out_.AssumeRecentWrites();
}

}  // namespace cushadow::sass
