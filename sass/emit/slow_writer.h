// What the parts of the slow routine share: its registers and predicates, and a few idioms.
#pragma once

#include <array>

#include "sass/abi/slow_frame.h"
#include "sass/abi/twin_abi.h"
#include "sass/abi/twin_layout.h"
#include "sass/emit/assembler.h"
#include "sass/isa/encode.h"

namespace cushadow::sass {

class SlowWriter {
 public:
  SlowWriter(const TwinLayout& layout, const std::array<Reg, 6>& pairs, Assembler& out)
      : layout_(layout), pairs_(pairs), out_(out) {}

 protected:
  using enum Compare;
  using enum Combine;
  using enum Width;
  using Label = Assembler::Label;

  static constexpr Pred kUnproven{0};  // The thread's access is not yet known to be legal.
  static constexpr Pred kBad = kUnproven;
  static constexpr Pred kMisaligned{1};
  static constexpr Pred kSearching{2};
  static constexpr Pred kLeader = kSearching;
  static constexpr Pred kUnjudged{3};  // Only the host can tell whether it is bad.
  static constexpr Pred kTest{4};
  static constexpr Pred kOther{5};
  static constexpr Pred kLowerHalf{6};

  // Around a routine. Its caller has saved the link and the address.
  void SaveRegisters() {
    for (size_t i = frame::kLastPair; i < pairs_.size(); ++i)
      out_.Emit(StoreFrame(k64, frame::PairSlot(i), pairs_[i]));
    out_.Emit(SavePredicates(w_, frame::kAllPredicates));
    out_.Emit(StoreFrame(k32, frame::kPredicates, w_));
  }

  void RestoreAndReturn(Label start) {
    out_.Emit(LoadFrame(k32, w_, frame::kPredicates));
    out_.Emit(RestorePredicates(w_, frame::kAllPredicates));
    for (size_t i = frame::kLastPair; i < pairs_.size(); ++i)
      out_.Emit(LoadFrame(k64, pairs_[i], frame::PairSlot(i)));
    out_.Emit(Mov(descriptor_, kRZ));
    out_.Settle();
    out_.Emit(Return(link_), start);
  }

  void JumpIfAny(Pred condition, Label target) {
    out_.Settle();
    out_.Emit(BranchIfAny(condition), target);
  }

  void Bind(Label label) {
    out_.Settle();
    out_.Bind(label);
  }

  template <class Body>
  void IfAny(Pred condition, Body body) {
    const Label inside = out_.NewLabel();
    const Label after = out_.NewLabel();
    JumpIfAny(condition, inside);
    out_.Emit(Branch(), after);
    out_.Bind(inside);
    body();
    Bind(after);
  }

  void Compare64(Pred result, Compare compare, Reg a, Reg b, Pred with) {
    out_.Emit(Setp(kLowerHalf, compare, a, b));
    out_.Emit(SetpHigh(result, compare, a.high(), b.high(), kAnd, with, kLowerHalf));
  }

  // The lower bits of the address that its alignment fixes.
  void LoadAlignmentMask(Reg dest) {
    out_.Emit(ShiftRight(dest, descriptor_, abi::kAlignmentShift));
    out_.Emit(And(dest, dest, Imm{7}));
    out_.Emit(ShiftRightBy(dest, Imm{abi::kWidestMask}, dest));
  }

  void Accept(Pred legal) { out_.Emit(Logic(kUnproven, kA & ~kB, kUnproven, legal)); }

  void LoadHeader(Width width, Reg dest, size_t member) {
    out_.Emit(LoadConstant(width, dest, layout_.HeaderWord(member)));
  }

  // From the launch's header or, in a graph, from the replay's record. Overwrites x_ and kTest.
  void LoadOfReplay(Reg dest, size_t in_header, size_t in_replay) {
    LoadHeader(k64, x_, offsetof(abi::LaunchHeader, replay));
    LoadHeader(k64, dest, in_header);
    out_.Emit(Setp(kTest, kNe, x_.high(), kRZ));
    out_.Emit(LoadGlobal(k64, Scope::kCached, dest, x_, static_cast<int>(in_replay)).If(kTest));
  }

  const TwinLayout& layout_;
  const std::array<Reg, 6>& pairs_;
  Assembler& out_;
  const Reg link_ = pairs_[frame::kLinkPair];
  const Reg descriptor_ = link_.high();
  const Reg address_ = pairs_[frame::kAddressPair];
  const Reg last_ = pairs_[frame::kLastPair];
  const Reg w_ = pairs_[3];
  const Reg x_ = pairs_[4];
  const Reg y_ = pairs_[5];
};

}  // namespace cushadow::sass
