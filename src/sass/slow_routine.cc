#include "sass/slow_routine.h"

#include <algorithm>

#include "sass/isa/encode.h"
#include "sass/slow_frame.h"
#include "sass/twin_abi.h"

namespace cushadow::sass {
namespace {

using enum Compare;
using enum Combine;
using enum Width;
using frame::kAddressPair;
using frame::kAllPredicates;
using frame::PairSlot;
using Label = Assembler::Label;

class Routine {
 public:
  Routine(const Kernel& kernel, const TwinLayout& layout, const std::array<Reg, 6>& pairs,
          Assembler& out)
      : kernel_(kernel), layout_(layout), pairs_(pairs), out_(out) {}

  void Emit(Label start) {
    for (size_t i = kAddressPair + 1; i < pairs_.size(); ++i)
      out_.Emit(StoreFrame(k64, PairSlot(i), pairs_[i]));
    out_.Emit(SavePredicates(w_, kAllPredicates));
    out_.Emit(StoreFrame(k32, frame::kPredicates, w_));
    if (layout_.variant.posts_once) ExcuseIfPosted();
    out_.Emit(Setp(kUnproven, kNe, descriptor_, kRZ));
    out_.Emit(Setp(kExpired, kNe, kRZ, kRZ));
    FindLastByte();
    AcceptOwnRanges();
    if (AnySite([](const MemoryAccess& access) { return access.generic; })) {
      out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kGeneric}));
      IfAny(kTest, [&] { AcceptWindows(); });
    }
    if (layout_.has_tiles) {
      out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kTile}));
      IfAny(kTest, [&] { SearchFromBase(); });
    }
    IfAny(kSearching, [&] { SearchMap(false); });
    out_.Emit(Logic(kBad, kA | kB, kUnproven, kMisaligned));
    out_.Emit(And(w_, descriptor_, Imm{abi::kTile | abi::kQuiet}));
    out_.Emit(Setp(kTest, kNe, w_, Imm{abi::kTile | abi::kQuiet}, kAnd, kBad));
    IfAny(kTest, [&] { Refuse(); });
    out_.Emit(Select(w_, kRZ, Imm{1}, !kBad));
    out_.Emit(StoreFrame(k32, frame::kRefused, w_));

    out_.Emit(LoadFrame(k32, w_, frame::kPredicates));
    out_.Emit(RestorePredicates(w_, kAllPredicates));
    for (size_t i = kAddressPair + 1; i < pairs_.size(); ++i)
      out_.Emit(LoadFrame(k64, pairs_[i], PairSlot(i)));
    out_.Emit(Mov(descriptor_, kRZ));
    out_.Settle();
    out_.Emit(Return(link_), start);
  }

 private:
  static constexpr Pred kUnproven{0};  // The thread's access is not yet known to be legal.
  static constexpr Pred kBad = kUnproven;
  static constexpr Pred kMisaligned{1};
  static constexpr Pred kSearching{2};
  static constexpr Pred kLeader = kSearching;
  static constexpr Pred kExpired{3};
  static constexpr Pred kTest{4};
  static constexpr Pred kOther{5};
  static constexpr Pred kLowerHalf{6};

  template <class Body>
  void IfAny(Pred condition, Body body) {
    const Label inside = out_.NewLabel();
    const Label after = out_.NewLabel();
    out_.Settle();
    out_.Emit(BranchIfAny(condition), inside);
    out_.Emit(Branch(), after);
    out_.Bind(inside);
    body();
    out_.Settle();
    out_.Bind(after);
  }

  template <class Test>
  bool AnySite(Test test) const {
    return std::ranges::any_of(kernel_.sites, [&](const Site& site) { return test(site.access); });
  }

  void Compare64(Pred result, Compare compare, Reg a, Reg b, Pred with) {
    out_.Emit(Setp(kLowerHalf, compare, a, b));
    out_.Emit(SetpHigh(result, compare, a.high(), b.high(), kAnd, with, kLowerHalf));
  }

  void Accept(Pred legal) { out_.Emit(Logic(kUnproven, kA & ~kB, kUnproven, legal)); }

  void LoadLaunchMark(Reg dest) {
    out_.Emit(LoadConstant(k32, dest, layout_.HeaderWord(offsetof(abi::LaunchHeader, launch))));
    out_.Emit(Add(dest, dest, Imm{1}));
  }

  void ExcuseIfPosted() {
    out_.Emit(LoadConstant(k64, x_, layout_.HeaderWord(offsetof(abi::LaunchHeader, device_page))));
    out_.Emit(LoadGlobal(k32, Scope::kSystem, y_, x_, offsetof(abi::DevicePage, last_posted)));
    LoadLaunchMark(w_);
    out_.Emit(Setp(kTest, kNe, w_, y_));
    out_.Emit(Select(descriptor_, descriptor_, kRZ, kTest));
  }

  // Shared memory, local memory and the parameters are not in the map.
  void AcceptWindows() {
    out_.Emit(IsGlobal(kTest, address_));
    out_.Emit(IsShared(kOther, address_));
    out_.Emit(Logic(kSearching, kA & kB, kSearching, kTest));
    out_.Emit(LoadConstant(
        k32, x_,
        layout_.HeaderWord(offsetof(abi::LaunchHeader, shared) + offsetof(abi::Bounds, high))));
    out_.Emit(And(w_, last_, Imm{UINT32_MAX >> abi::kSharedShift}));
    out_.Emit(Logic(kOther, kA & kB, kOther, kUnproven));
    out_.Emit(Add(descriptor_, descriptor_, Imm{abi::kShared}).If(kOther));
    out_.Emit(Setp(kOther, kGe, w_, x_, kAnd, kOther));
    out_.Emit(Logic(kUnproven, kA & (kB | kC), kUnproven, kTest, kOther));
    if (!kernel_.window_word) return;
    out_.Emit(LoadConstant(k64, x_, *kernel_.window_word));
    out_.Emit(Mov(w_, Imm{layout_.window_offset + layout_.original_bytes}));
    out_.Emit(MultiplyAddWide(y_, w_, Imm{1}, x_, false));
    Compare64(kTest, kGe, address_, x_, kPT);
    Compare64(kTest, kLt, address_, y_, kTest);
    Accept(kTest);
    out_.Emit(Logic(kSearching, kA & kB, kSearching, kUnproven));
  }

  void FindLastByte() {
    const Reg low_bits = w_;
    const Reg count = w_.high();
    out_.Emit(ShiftRight(low_bits, descriptor_, abi::kAlignmentShift));
    out_.Emit(ShiftRight(count, descriptor_, abi::kNeededBytesShift));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kZeroFill}));
    out_.Emit(And(low_bits, low_bits, Imm{7}));
    out_.Emit(And(count, count, Imm{abi::kNeededBytesMask >> abi::kNeededBytesShift}));
    out_.Emit(ShiftRightBy(low_bits, Imm{abi::kWidestMask}, low_bits));
    out_.Emit(And(low_bits, low_bits, address_));
    out_.Emit(Add(count, count, Imm{-1}));
    // With zero fill, the low bits are both added to the address and taken off the size.
    out_.Emit(MultiplyAdd(count, low_bits, Imm{-2}, count).If(kTest));
    out_.Emit(Setp(kMisaligned, kNe, low_bits, kRZ, kAnd, !kTest));
    out_.Emit(Logic(kMisaligned, kA & kB, kMisaligned, kUnproven));
    out_.Emit(MultiplyAddWide(last_, count, Imm{1}, address_, true));
    if (!AnySite([](const MemoryAccess& access) { return access.ForWholeWarp(); })) return;
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kNeededBytesMask}));
    out_.Emit(LoadFrame(k64, last_, frame::kLast).If(!kTest));
  }

  void AcceptOwnRanges() {
    uint32_t most = 1;
    for (const TwinLayout::Class& each : layout_.classes) most = std::max(most, each.range_count);
    out_.Emit(And(w_, descriptor_, Imm{abi::kRangesOffsetMask}));
    for (uint32_t rank = 0; rank < most; ++rank) {
      const auto at = static_cast<int>(rank * sizeof(abi::Bounds));
      // A class with fewer ranges may be the last thing in the bank.
      const Pred present = rank == 0 ? kPT : kOther;
      if (rank != 0) {
        out_.Emit(
            TestBits(kOther, descriptor_, Imm{rank == 1 ? abi::kSecondRange : abi::kThirdRange}));
      }
      out_.Emit(LoadConstant(k64, x_, at, w_).If(present));
      out_.Emit(LoadConstant(k64, y_, at + 8, w_).If(present));
      if (rank == 0) out_.Emit(Setp(kSearching, kGe, x_.high(), Imm{abi::kSearchMap.low >> 32}));
      Compare64(kTest, kGe, address_, x_, present);
      Compare64(kTest, kLt, last_, y_, kTest);
      Accept(kTest);
    }
    out_.Emit(Logic(kSearching, kA & kB, kSearching, kUnproven));
  }

  // A tile belongs to the allocation that holds its map's base. If none does, any may hold it.
  void SearchFromBase() {
    for (const Pred each : {kUnproven, kSearching}) out_.Emit(Setp(each, kNe, descriptor_, kRZ));
    SearchMap(true);
    out_.Emit(Logic(kSearching, kA & ~kB, kSearching, kOther));
    out_.Emit(LoadFrame(k64, address_, frame::kFirst));
  }

  // From the launch's header or, in a graph, from the replay's record. Overwrites x_ and kTest.
  void LoadOfReplay(Reg dest, size_t in_header, size_t in_replay) {
    out_.Emit(LoadConstant(k64, x_, layout_.HeaderWord(offsetof(abi::LaunchHeader, replay))));
    out_.Emit(LoadConstant(k64, dest, layout_.HeaderWord(in_header)));
    out_.Emit(Setp(kTest, kNe, x_.high(), kRZ));
    out_.Emit(LoadGlobal(k64, Scope::kSystem, dest, x_, static_cast<int>(in_replay)).If(kTest));
  }

  // Turns a leaf's value into the end of what this access may reach. Overwrites w_ and kTest.
  void EmptyIfDenied(Reg value) {
    constexpr int kShift = abi::kDenialsShift - 32;
    out_.Emit(LoadConstant(k32, w_, layout_.HeaderWord(offsetof(abi::LaunchHeader, denials))));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kWrites}));
    out_.Emit(And(w_.high(), w_, Imm{abi::kNoReading << kShift}));
    out_.Emit(Select(w_, w_, w_.high(), kTest));
    out_.Emit(TestBits(kTest, value.high(), w_));
    out_.Emit(And(value.high(), value.high(), Imm{(1 << kShift) - 1}));
    out_.Emit(Select(value.high(), kRZ, value.high(), kTest));
  }

  // Leaves kOther set where the address itself is in some range. If the nodes are `cold`, each is
  // asked for whole, so that the steps of its search do not each wait for the host.
  void SearchMap(bool cold) {
    const Reg node = w_;
    const Reg levels = w_.high();
    const Reg entry = y_;
    constexpr int kEntryBytes = sizeof(abi::MapEntry);
    constexpr size_t kSnapshot = offsetof(abi::LaunchHeader, snapshot);
    constexpr size_t kVersion = offsetof(abi::MapSnapshot, version);
    static_assert(offsetof(abi::Replay, snapshot) == 0);
    const auto load = [&](Scope scope, int offset) {
      out_.Emit(LoadGlobal(k64, scope, x_, entry, offset).If(kSearching));
    };
    LoadOfReplay(w_, kSnapshot, 0);
    const Label descend = out_.NewLabel();
    out_.Bind(descend);
    out_.Emit(LoadConstant(k64, entry, layout_.HeaderWord(offsetof(abi::LaunchHeader, map))));
    out_.Emit(And(node, node, Imm{abi::kMapNodes - 1}));  // An expired node can hold anything.
    out_.Emit(MultiplyAddWide(entry, node, Imm{sizeof(abi::MapNode)}, entry, false));
    constexpr int kSectorBytes = 32;
    for (int at = 0; cold && at < static_cast<int>(sizeof(abi::MapNode)); at += kSectorBytes)
      out_.Emit(LoadGlobal(k32, Scope::kCached, kRZ, entry, at).If(kSearching));
    for (int step = abi::kMapFanout / 2 * kEntryBytes; step >= kEntryBytes; step /= 2) {
      load(Scope::kCached, step);
      Compare64(kTest, kGe, address_, x_, kSearching);
      out_.Emit(Add(entry, entry, Imm{step}).If(kTest));
    }
    load(Scope::kCached, offsetof(abi::MapEntry, value));
    out_.Emit(Mov(node, x_));
    out_.Emit(Add(levels, levels, Imm{-1}));
    out_.Emit(Setp(kTest, kNe, levels, kRZ));
    out_.Emit(BranchIfAny(kTest), descend);

    EmptyIfDenied(x_);
    Compare64(kTest, kLt, last_, x_, kSearching);
    Compare64(kOther, kLt, address_, x_, kSearching);
    load(Scope::kCached, offsetof(abi::MapEntry, begin));
    Compare64(kOther, kGe, address_, x_, kOther);
    out_.Emit(Logic(kTest, kA & kB, kTest, kOther));
    Accept(kTest);

    out_.Emit(Logic(kSearching, kA & kB, kSearching, kUnproven));
    out_.Emit(LoadConstant(k64, entry, layout_.HeaderWord(offsetof(abi::LaunchHeader, map))));
    LoadOfReplay(w_, kSnapshot + kVersion, kVersion);
    load(Scope::kSystem, offsetof(abi::MapHeader, oldest_version));
    Compare64(kExpired, kLt, w_, x_, kSearching);
  }

  // Leaves one bit of abi::kAnyAccess. Overwrites w_, x_, last_ and kTest.
  void Classify(Reg dest) {
    out_.Emit(And(w_, descriptor_, Imm{abi::kRangesOffsetMask}));
    out_.Emit(LoadConstant(k64, x_, offsetof(abi::Bounds, low), w_));
    out_.Emit(LoadConstant(k64, last_, offsetof(abi::Bounds, high), w_));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kSecondRange | abi::kTile}));
    Compare64(kTest, kLt, x_, last_, !kTest);
    out_.Emit(Mov(dest, Imm{abi::kOverrunOfOnlyRange}));
    out_.Emit(Select(dest, dest, Imm{abi::kOtherAccess}, kTest));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kShared}));
    out_.Emit(Select(dest, dest, Imm{abi::kSharedAccess}, !kTest));
    out_.Emit(Select(dest, dest, Imm{abi::kMisalignedAccess}, !kMisaligned));
  }

  void Refuse() {
    const Reg page = y_;
    const Reg key = w_;
    out_.Emit(Ballot(x_, kBad));
    out_.Emit(ReadSpecial(x_.high(), SpecialRegister::kLanesBelow));
    out_.Emit(TestBits(kTest, x_, x_.high()));
    out_.Emit(Logic(kLeader, kA & ~kB, kBad, kTest));

    // The key is odd, unlike a fresh claim. The factors only mix bits.
    LoadOfReplay(y_, offsetof(abi::LaunchHeader, launch), offsetof(abi::Replay, launch));
    out_.Emit(LoadConstant(k32, key, layout_.HeaderWord(offsetof(abi::LaunchHeader, launch))));
    out_.Emit(MultiplyAdd(key, key, Imm{0x3c6ef372}, link_));
    out_.Emit(MultiplyAdd(key, y_, Imm{0x2545f490}, key));
    out_.Emit(
        LoadConstant(k64, page, layout_.HeaderWord(offsetof(abi::LaunchHeader, device_page))));
    out_.Emit(Add(key, key, Imm{1}));
    out_.Emit(MultiplyAdd(w_.high(), key, Imm{0x61c88647}, kRZ));
    out_.Emit(ShiftRight(w_.high(), w_.high(), 32 - abi::kClaimBits));
    out_.Emit(MultiplyAddWide(x_, w_.high(), Imm{sizeof(uint32_t)}, page, false));
    out_.Emit(
        Atomic(AtomicOperation::kExchange, w_.high(), x_, offsetof(abi::DevicePage, claims), key)
            .If(kLeader));
    out_.Emit(Setp(kLeader, kNe, w_.high(), key, kAnd, kLeader));
    IfAny(kLeader, [&] { Post(page); });

    static_assert(offsetof(abi::DevicePage, zeros) == 0);
    Classify(x_);
    out_.Emit(LoadConstant(k32, w_, layout_.HeaderWord(offsetof(abi::LaunchHeader, go_ahead))));
    out_.Emit(TestBits(kTest, w_, x_));
    out_.Emit(Logic(kBad, kA & ~kB & ~kC, kBad, kExpired, kTest));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kWrites}));
    out_.Emit(Select(w_, kRZ, Imm{offsetof(abi::DevicePage, sink)}, !kTest));
    out_.Emit(MultiplyAddWide(address_, w_, Imm{1}, page, false).If(kBad));
  }

  void Post(Reg page) {
    const Reg ticket = w_;
    const Reg seal = ticket;
    const Reg value = w_.high();
    const Reg post = y_;
    const auto store = [&](Width width, uint32_t member, Reg source) {
      out_.Emit(StoreSystem(width, post, static_cast<int>(member), source).If(kLeader));
      out_.Emit(MultiplyAdd(seal, source, Imm{abi::SealFactor(member)}, seal));
      if (width == k64)
        out_.Emit(MultiplyAdd(seal, source.high(), Imm{abi::SealFactor(member + 4)}, seal));
    };
    out_.Emit(Mov(value, Imm{1}));
    out_.Emit(Atomic(AtomicOperation::kAdd, ticket, page, offsetof(abi::DevicePage, tickets), value)
                  .If(kLeader));
    out_.Emit(LoadConstant(k64, post, layout_.HeaderWord(offsetof(abi::LaunchHeader, mailbox))));
    out_.Emit(And(value, ticket, Imm{abi::kMailboxPosts - 1}));
    out_.Emit(MultiplyAddWide(post, value, Imm{sizeof(abi::Post)}, post, false));
    out_.Emit(Add(value, ticket, Imm{1}));
    out_.Emit(Mov(seal, kRZ));
    store(k32, offsetof(abi::Post, ticket), value);
    store(k32, offsetof(abi::Post, site), link_);
    store(k64, offsetof(abi::Post, last), last_);
    out_.Emit(LoadFrame(k64, last_, frame::kBase));
    store(k64, offsetof(abi::Post, base), last_);
    LoadOfReplay(last_, offsetof(abi::LaunchHeader, launch), offsetof(abi::Replay, launch));
    store(k64, offsetof(abi::Post, replay), last_);
    out_.Emit(LoadConstant(k64, last_, layout_.HeaderWord(offsetof(abi::LaunchHeader, launch))));
    store(k64, offsetof(abi::Post, launch), last_);
    store(k64, offsetof(abi::Post, address), address_);
    store(k32, offsetof(abi::Post, descriptor), descriptor_);
    out_.Emit(Select(value, kRZ, Imm{1}, !kExpired));
    store(k32, offsetof(abi::Post, expired), value);
    for (const auto& [member, first] :
         {std::pair(offsetof(abi::Post, block), SpecialRegister::kBlockX),
          std::pair(offsetof(abi::Post, thread), SpecialRegister::kThreadX)}) {
      for (size_t axis = 0; axis < 3; ++axis) {
        out_.Emit(
            ReadSpecial(value, static_cast<SpecialRegister>(static_cast<size_t>(first) + axis)));
        store(k32, member + axis * sizeof(uint32_t), value);
      }
    }
    out_.Emit(StoreSystem(k32, post, offsetof(abi::Post, seal), seal).If(kLeader));
    out_.Settle();
    out_.Emit(DeviceFence());  // The kernel may fault next.
    out_.Emit(ErrorBarrier());
    out_.Emit(
        LoadConstant(k64, page, layout_.HeaderWord(offsetof(abi::LaunchHeader, device_page))));
    if (!layout_.variant.posts_once) return;
    LoadLaunchMark(value);
    out_.Emit(StoreSystem(k32, page, offsetof(abi::DevicePage, last_posted), value).If(kLeader));
  }

  const Kernel& kernel_;
  const TwinLayout& layout_;
  const std::array<Reg, 6>& pairs_;
  Assembler& out_;
  const Reg link_ = pairs_[frame::kLinkPair];
  const Reg descriptor_ = link_.high();
  const Reg address_ = pairs_[kAddressPair];
  const Reg last_ = pairs_[frame::kLastPair];
  const Reg w_ = pairs_[3];
  const Reg x_ = pairs_[4];
  const Reg y_ = pairs_[5];
};

}  // namespace

void EmitSlowRoutine(const Kernel& kernel, const TwinLayout& layout, const Resources& resources,
                     Assembler& out, Label start) {
  Routine(kernel, layout, resources.slow_path_pairs, out).Emit(start);
}

}  // namespace cushadow::sass
