#include "sass/emit/slow_search.h"

#include "sass/abi/tensor_map.h"

namespace cushadow::sass {
namespace {

constexpr int kMostLevels = 15;

}  // namespace

void SlowSearch::InMap(Key key) {
  constexpr size_t kSnapshot = offsetof(abi::LaunchHeader, snapshot);
  constexpr size_t kVersion = offsetof(abi::MapSnapshot, version);
  static_assert(offsetof(abi::Replay, snapshot) == 0);
  // A cached word will do. Nodes that are reused while the kernel runs hold memory that came later.
  LoadOfReplay(w_, kSnapshot + kVersion, kVersion);
  LoadHeader(k64, y_, offsetof(abi::LaunchHeader, map));
  out_.Emit(LoadGlobal(k64, Scope::kCached, x_, y_, offsetof(abi::MapHeader, oldest_version)));
  Compare64(kSearching, kGe, w_, x_, kSearching);
  LoadOfReplay(w_, kSnapshot, 0);
  Descend({offsetof(abi::LaunchHeader, map), 0, abi::kMapNodes, Scope::kCached, key});
}

void SlowSearch::InHints() {
  const Reg first = x_;
  const Reg bound = y_;
  const Reg at = w_;
  const Reg key = w_.high();
  const auto load = [&](Width width, uint32_t offset) {
    out_.Emit(LoadConstant(width, bound, static_cast<int>(layout_.parameter_base + offset), at));
  };
  constexpr uint32_t kKeyBytes = sizeof(uint32_t);
  out_.Emit(LoadFrame(k64, first, frame::kFirst));
  out_.Emit(Mov(at, kRZ));
  out_.Emit(ShiftRight(key, first, abi::kHintKeyShift));
  out_.Emit(MultiplyAdd(key, first.high(), Imm{1 << (32 - abi::kHintKeyShift)}, key));
  for (uint32_t step = layout_.hints() / 2 * kKeyBytes; step >= kKeyBytes; step /= 2) {
    load(k32, layout_.hints_offset + step);
    out_.Emit(Setp(kOther, kGe, key, bound));
    out_.Emit(Add(at, at, Imm{step}).If(kOther));
  }
  out_.Emit(MultiplyAdd(at, at, Imm{sizeof(abi::Bounds) / kKeyBytes}, kRZ));
  load(k64, layout_.HintBoundsOffset() + offsetof(abi::Bounds, low));
  // A null base is in no allocation, so any may hold the tile.
  out_.Emit(TestAny(kOther, address_, address_.high(), kRZ));
  Compare64(kOther, kLt, address_, bound, kOther);
  out_.Emit(TestBits(kOther, address_, Imm{TensorMap::kStrideUnit - 1}, kOther));
  Compare64(kTest, kGe, first, bound, !kOther);
  load(k64, layout_.HintBoundsOffset() + offsetof(abi::Bounds, high));
  out_.Emit(Mov(key, Imm{layout_.hint_end}));
  out_.Emit(MultiplyAddWide(bound, key, Imm{1}, bound, false));
  Compare64(kTest, kLt, address_, bound, kTest);
  Compare64(kTest, kLt, last_, bound, kTest);
}

void SlowSearch::InAnswer(Scope scope) {
  out_.Emit(Mov(w_, x_.high()));
  out_.Emit(ShiftRight(w_.high(), x_.high(), abi::kAnswerLevelsShift));
  Descend({offsetof(abi::LaunchHeader, host_page), offsetof(abi::HostPage, nodes),
           abi::kAnswerNodes, scope, std::nullopt});
}

// Turns a leaf's value into the end of what this access may reach.
void SlowSearch::EmptyIfDenied(Reg value) {
  constexpr int kShift = abi::kDenialsShift - 32;
  LoadHeader(k32, w_, offsetof(abi::LaunchHeader, denials));
  out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kWrites}));
  out_.Emit(And(w_.high(), w_, Imm{abi::kNoReading << kShift}));
  out_.Emit(Select(w_, w_, w_.high(), kTest));
  out_.Emit(TestBits(kTest, value.high(), w_));
  out_.Emit(And(value.high(), value.high(), Imm{(1 << kShift) - 1}));
  out_.Emit(Select(value.high(), kRZ, value.high(), kTest));
}

// Whatever the nodes hold, it stays among them and ends.
void SlowSearch::Descend(const Tree& tree) {
  const Reg node = w_;
  const Reg levels = w_.high();
  const Reg entry = y_;
  constexpr int kEntryBytes = sizeof(abi::MapEntry);
  const auto load = [&](int offset) {
    out_.Emit(LoadGlobal(k64, tree.scope, x_, entry, tree.offset + offset).If(kSearching));
  };

  out_.Emit(And(levels, levels, Imm{kMostLevels}));
  const Label descend = out_.NewLabel();
  out_.Bind(descend);
  LoadHeader(k64, entry, tree.base);
  out_.Emit(And(node, node, Imm{tree.nodes - 1}));
  out_.Emit(MultiplyAddWide(entry, node, Imm{sizeof(abi::MapNode)}, entry, false));
  constexpr int kSectorBytes = 32;
  // A tile's warp is alone in its search, so it asks for whole nodes, and waits for the host once.
  for (int at = 0; tree.key == Key::kBase && at < static_cast<int>(sizeof(abi::MapNode));
       at += kSectorBytes)
    out_.Emit(LoadGlobal(k32, tree.scope, kRZ, entry, tree.offset + at).If(kSearching));
  for (int step = abi::kMapFanout / 2 * kEntryBytes; step >= kEntryBytes; step /= 2) {
    load(step);
    Compare64(kTest, kGe, address_, x_, kSearching);
    out_.Emit(Add(entry, entry, Imm{step}).If(kTest));
  }
  load(offsetof(abi::MapEntry, value));
  out_.Emit(Mov(node, x_));
  out_.Emit(Add(levels, levels, Imm{-1}));
  out_.Emit(Signed(Setp(kTest, kGt, levels, kRZ, kAnd, kSearching)));
  out_.Emit(BranchIfAny(kTest), descend);

  EmptyIfDenied(x_);
  Compare64(kTest, kLt, last_, x_, kSearching);
  Compare64(kOther, kLt, address_, x_, kSearching);
  load(offsetof(abi::MapEntry, begin));
  Compare64(kOther, kGe, address_, x_, kOther);
  out_.Emit(Logic(kTest, kA & kB, kTest, kOther));
  if (tree.key == Key::kRoot) {
    out_.Emit(LoadFrame(k64, w_, frame::kFirst));
    Compare64(kTest, kGe, w_, x_, kTest);
  }
  if (tree.key) out_.Emit(StoreFrame(k64, frame::kFound, entry).If(kTest));
  Accept(kTest);
  out_.Emit(Logic(kSearching, kA & kB, kSearching, kUnproven));
}

}  // namespace cushadow::sass
