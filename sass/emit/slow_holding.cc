#include "sass/emit/slow_holding.h"

#include <algorithm>

#include "sass/emit/slow_posts.h"
#include "sass/emit/slow_search.h"

namespace cushadow::sass {

// Leaves kOther set in the threads that have a loaded root, and the root in x_ and in the frame.
void SlowHolding::LoadRoot() {
  const Reg lanes = y_;
  const Reg lane = y_.high();
  out_.Emit(LoadFrame(k32, w_, frame::kHeld));
  out_.Emit(ReadSpecial(lane, SpecialRegister::kLanesBelow));
  out_.Emit(Mov(lanes, kRZ));
  for (size_t i = 0; i < ranges_.size(); ++i) {
    const std::optional<UReg> root = ranges_[i].root;
    if (!root) continue;
    out_.Emit(Setp(kTest, kNe, w_, Imm{static_cast<int64_t>(i) + 1 + frame::kRooted}));
    out_.Emit(Select(x_, x_, *root, kTest));
    out_.Emit(Select(x_.high(), x_.high(), root->high(), kTest));
    out_.Emit(Select(lanes, lanes, ranges_[i].lanes, kTest));
  }
  out_.Emit(Add(lane, lane, Imm{1}));
  out_.Emit(TestBits(kOther, lanes, lane));
  for (const Reg word : {x_, x_.high()}) out_.Emit(Select(word, word, kRZ, kOther));
  out_.Emit(TestBits(kTest, w_, Imm{frame::kRooted}));
  out_.Emit(StoreFrame(k64, frame::kBase, x_).If(kTest));
}

// An access belongs to the allocation that holds its root. If none does, any may hold it.
void SlowHolding::SearchFromRoot() {
  out_.Emit(StoreFrame(k64, frame::kFirst, address_));
  out_.Emit(Select(address_, x_, address_, kOther));
  out_.Emit(Select(address_.high(), x_.high(), address_.high(), kOther));
  SlowSearch(*this).InMap(SlowSearch::Key::kRoot);
  out_.Emit(Logic(kSearching, kA & ~kB, kSearching, kOther));
  out_.Emit(LoadFrame(k64, address_, frame::kFirst));
}

// From the range in x_ and y_ of the thread with kTest.
void SlowHolding::Hold(const HeldRange& range) {
  for (const auto& [held, bound, offset] :
       {std::tuple(range.low, x_, range.first), std::tuple(range.high, y_, range.end)}) {
    out_.Emit(Mov(w_.high(), Imm{-int64_t{offset}}));
    out_.Emit(MultiplyAddWide(bound, w_.high(), Imm{1}, bound, true));
    out_.Emit(ToUniform(held, bound).If(kTest));
    out_.Emit(ToUniform(held.high(), bound.high()).If(kTest));
  }
}

// A held range serves reads and writes alike, so one that this device is denied either is not kept.
void SlowHolding::Keep() {
  out_.Emit(LoadFrame(k64, y_, frame::kFound));
  LoadHeader(k32, w_, offsetof(abi::LaunchHeader, notes));
  out_.Emit(TestAny(kOther, y_, y_.high(), kRZ));
  out_.Emit(Setp(kOther, kNe, w_, kRZ, kAnd, kOther));
  IfAny(kOther, [&] {
    SlowPosts(*this).ChooseLeader(kOther);
    out_.Emit(LoadGlobal(k64, Scope::kCached, x_, y_, offsetof(abi::MapEntry, begin)).If(kLeader));
    out_.Emit(LoadGlobal(k64, Scope::kCached, y_, y_, offsetof(abi::MapEntry, value)).If(kLeader));
    LoadHeader(k32, w_, offsetof(abi::LaunchHeader, denials));
    out_.Emit(StoreFrame(k64, frame::kFound, x_));
    out_.Emit(TestBits(kTest, y_.high(), w_));
    out_.Emit(Logic(kLeader, kA & ~kB, kLeader, kTest));
    out_.Emit(And(y_.high(), y_.high(), Imm{(1 << (abi::kDenialsShift - 32)) - 1}));
    if (!ranges_.empty()) out_.Emit(LoadFrame(k32, w_, frame::kHeld));
    for (size_t i = 0; i < ranges_.size(); ++i) {
      const int64_t code = static_cast<int64_t>(i) + 1 + (ranges_[i].root ? frame::kRooted : 0);
      out_.Emit(Setp(kTest, kEq, w_, Imm{code}, kAnd, kLeader));
      IfAny(kTest, [&] { Hold(ranges_[i]); });
    }
    SlowPosts(*this).Note();
  });
}

void SlowHolding::Search() {
  const bool rooted =
      std::ranges::any_of(ranges_, [](const HeldRange& each) { return each.root.has_value(); });
  if (rooted) LoadRoot();
  IfAny(kSearching, [&] {
    if (rooted) IfAny(kOther, [&] { SearchFromRoot(); });
    IfAny(kSearching, [&] { SlowSearch(*this).InMap(SlowSearch::Key::kAddress); });
  });
  if (!layout_.classes.empty() || layout_.has_tiles) Keep();
}

}  // namespace cushadow::sass
