#include "sass/slow_path.h"

#include <algorithm>

#include "sass/encode.h"
#include "sass/opcodes.h"
#include "sass/twin_abi.h"

namespace cushadow::sass {
namespace {

using enum Compare;
using enum Combine;
using enum Width;
using Label = Assembler::Label;

// Below the stack pointer: the slow path's pairs, one more pair, and the predicates.
constexpr int PairSlot(size_t pair) { return -8 * static_cast<int>(pair + 1); }
constexpr int kExtraPairSlot = PairSlot(6);
constexpr int kPredicatesSlot = -kSlowPathStackBytes;
constexpr size_t kLinkPair = 0;     // The return offset, and the descriptor.
constexpr size_t kAddressPair = 1;  // Comes back as the address to use.
constexpr int kAllPredicates = 0x7f;

uint32_t Descriptor(const Site& site, uint32_t range_count) {
  const GlobalAccess& access = site.access;
  return site.needed_bytes << abi::kNeededBytesShift |
         (access.bytes - 1) << abi::kAlignmentMaskShift |
         (range_count > 1 ? abi::kSecondRange : 0) | (range_count > 2 ? abi::kThirdRange : 0) |
         (access.generic ? abi::kGeneric : 0) | (access.zero_fill ? abi::kZeroFill : 0) |
         (access.kind != GlobalAccess::Kind::kLoad ? abi::kWrites : 0);
}

bool TakesParameterAddress(const Kernel& kernel) {
  return std::ranges::any_of(kernel.code, [](const Instruction& instruction) {
    return instruction.form() == Form::kConstReg && !instruction.Has(field::kConstantBank) &&
           instruction.Signed(field::kConstantOffset) == kParameterWindowWord;
  });
}

class Routine {
 public:
  Routine(const Kernel& kernel, const TwinLayout& layout, const std::array<Reg, 6>& pairs,
          Assembler& out)
      : kernel_(kernel), layout_(layout), pairs_(pairs), out_(out) {}

  void Emit(Label start) {
    for (size_t i = kAddressPair + 1; i < pairs_.size(); ++i)
      out_.Emit(StoreFrame(k64, PairSlot(i), pairs_[i]));
    out_.Emit(SavePredicates(w_, kAllPredicates));
    out_.Emit(StoreFrame(k32, kPredicatesSlot, w_));
    out_.Emit(Setp(kUnproven, kNe, descriptor_, kRZ));
    out_.Emit(Setp(kExpired, kNe, kRZ, kRZ));
    if (std::ranges::any_of(kernel_.sites, [](const Site& site) { return site.access.generic; })) {
      out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kGeneric}));
      IfAny(kTest, [&] { AcceptWindows(); });
    }
    FindLastByte();
    AcceptOwnRanges();
    IfAny(kSearching, [&] { SearchMap(); });
    out_.Emit(Logic(kBad, kA | kB, kUnproven, kMisaligned));
    IfAny(kBad, [&] { Refuse(); });

    out_.Emit(LoadFrame(k32, w_, kPredicatesSlot));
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

  int Header(size_t member) const {
    return static_cast<int>(layout_.parameter_base + layout_.header_offset + member);
  }

  void Compare64(Pred result, Compare compare, Reg a, Reg b, Pred with) {
    out_.Emit(Setp(kLowerHalf, compare, a, b));
    out_.Emit(SetpHigh(result, compare, a.high(), b.high(), kAnd, with, kLowerHalf));
  }

  void Accept(Pred legal) { out_.Emit(Logic(kUnproven, kA & ~kB, kUnproven, legal)); }

  // Shared memory, local memory and the parameters are not in the map.
  void AcceptWindows() {
    out_.Emit(IsGlobal(kTest, address_));
    Accept(!kTest);
    if (!TakesParameterAddress(kernel_)) return;
    out_.Emit(LoadConstant(k64, x_, kParameterWindowWord));
    out_.Emit(Mov(w_, Imm{layout_.original_bytes}));
    out_.Emit(MultiplyAddWide(y_, w_, Imm{1}, x_, false));
    Compare64(kTest, kGe, address_, x_, kPT);
    Compare64(kTest, kLt, address_, y_, kTest);
    Accept(kTest);
  }

  void FindLastByte() {
    const Reg low_bits = w_;
    const Reg count = w_.high();
    out_.Emit(ShiftRight(low_bits, descriptor_, abi::kAlignmentMaskShift));
    out_.Emit(ShiftRight(count, descriptor_, abi::kNeededBytesShift));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kZeroFill}));
    out_.Emit(And(low_bits, low_bits, Imm{15}));
    out_.Emit(And(count, count, Imm{31}));
    out_.Emit(And(low_bits, low_bits, address_));
    out_.Emit(Add(count, count, Imm{-1}));
    // With zero fill, the low bits are both added to the address and taken off the size.
    out_.Emit(MultiplyAdd(count, low_bits, Imm{-2}, count).If(kTest));
    out_.Emit(Setp(kMisaligned, kNe, low_bits, kRZ, kAnd, !kTest));
    out_.Emit(MultiplyAddWide(last_, count, Imm{1}, address_, true));
  }

  void AcceptOwnRanges() {
    uint32_t most = 1;
    for (const TwinLayout::Class& each : layout_.classes) most = std::max(most, each.range_count);
    out_.Emit(And(w_, descriptor_, Imm{abi::kRangesOffsetMask}));
    for (uint32_t rank = 0; rank < most; ++rank) {
      const auto at = static_cast<int>(rank * sizeof(abi::Bounds));
      out_.Emit(LoadConstant(k64, x_, at, w_));
      out_.Emit(LoadConstant(k64, y_, at + 8, w_));
      if (rank == 0) {
        out_.Emit(Setp(kSearching, kGe, x_.high(), Imm{abi::kSearchMap.low >> 32}));
      } else {
        out_.Emit(
            TestBits(kOther, descriptor_, Imm{rank == 1 ? abi::kSecondRange : abi::kThirdRange}));
      }
      Compare64(kTest, kGe, address_, x_, rank == 0 ? kPT : kOther);
      Compare64(kTest, kLt, last_, y_, kTest);
      Accept(kTest);
    }
    out_.Emit(Logic(kSearching, kA & kB, kSearching, kUnproven));
  }

  void SearchMap() {
    const Reg node = w_;
    const Reg levels = w_.high();
    const Reg entry = y_;
    constexpr int kEntryBytes = sizeof(abi::MapEntry);
    const int snapshot = Header(offsetof(abi::LaunchHeader, snapshot));
    const auto load = [&](Scope scope, int offset) {
      out_.Emit(LoadGlobal(k64, scope, x_, entry, offset).If(kSearching));
    };
    out_.Emit(LoadConstant(k64, w_, snapshot));
    const Label descend = out_.NewLabel();
    out_.Bind(descend);
    out_.Emit(LoadConstant(k64, entry, Header(offsetof(abi::LaunchHeader, map))));
    out_.Emit(And(node, node, Imm{abi::kMapNodes - 1}));  // An expired node can hold anything.
    out_.Emit(MultiplyAddWide(entry, node, Imm{sizeof(abi::MapNode)}, entry, false));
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

    Compare64(kTest, kLt, last_, x_, kSearching);
    load(Scope::kCached, offsetof(abi::MapEntry, begin));
    Compare64(kTest, kGe, address_, x_, kTest);
    Accept(kTest);

    out_.Emit(Logic(kSearching, kA & kB, kSearching, kUnproven));
    out_.Emit(LoadConstant(k64, entry, Header(offsetof(abi::LaunchHeader, map))));
    out_.Emit(
        LoadConstant(k64, w_, snapshot + static_cast<int>(offsetof(abi::MapSnapshot, version))));
    load(Scope::kSystem, offsetof(abi::MapHeader, oldest_version));
    Compare64(kExpired, kLt, w_, x_, kSearching);
  }

  void Refuse() {
    const Reg page = y_;
    const Reg launch = last_;
    const Reg key = w_;
    out_.Emit(Ballot(x_, kBad));
    out_.Emit(ReadSpecial(x_.high(), SpecialRegister::kLanesBelow));
    out_.Emit(TestBits(kTest, x_, x_.high()));
    out_.Emit(Logic(kLeader, kA & ~kB, kBad, kTest));

    // The key is odd, unlike a fresh claim. Both factors only mix bits.
    out_.Emit(LoadConstant(k64, launch, Header(offsetof(abi::LaunchHeader, launch))));
    out_.Emit(LoadConstant(k64, page, Header(offsetof(abi::LaunchHeader, device_page))));
    out_.Emit(MultiplyAdd(key, launch, Imm{0x3c6ef372}, link_));
    out_.Emit(Add(key, key, Imm{1}));
    out_.Emit(MultiplyAdd(w_.high(), key, Imm{0x61c88647}, kRZ));
    out_.Emit(ShiftRight(w_.high(), w_.high(), 32 - abi::kClaimBits));
    out_.Emit(MultiplyAddWide(x_, w_.high(), Imm{sizeof(uint32_t)}, page, false));
    out_.Emit(
        Atomic(AtomicOperation::kExchange, w_.high(), x_, offsetof(abi::DevicePage, claims), key)
            .If(kLeader));
    out_.Emit(Setp(kLeader, kNe, w_.high(), key, kAnd, kLeader));
    IfAny(kLeader, [&] { Post(page, launch); });

    static_assert(offsetof(abi::DevicePage, zeros) == 0);
    out_.Emit(Logic(kBad, kA & ~kB, kBad, kExpired));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kWrites}));
    out_.Emit(Select(w_, kRZ, Imm{offsetof(abi::DevicePage, sink)}, !kTest));
    out_.Emit(MultiplyAddWide(address_, w_, Imm{1}, page, false).If(kBad));
  }

  void Post(Reg page, Reg launch) {
    const Reg ticket = w_;
    const Reg value = w_.high();
    const Reg post = x_;
    const auto store = [&](Width width, size_t member, Reg source) {
      out_.Emit(StoreSystem(width, post, static_cast<int>(member), source).If(kLeader));
    };
    out_.Emit(Mov(value, Imm{1}));
    out_.Emit(Atomic(AtomicOperation::kAdd, ticket, page, offsetof(abi::DevicePage, tickets), value)
                  .If(kLeader));
    out_.Emit(LoadConstant(k64, post, Header(offsetof(abi::LaunchHeader, mailbox))));
    out_.Emit(And(value, ticket, Imm{abi::kMailboxPosts - 1}));
    out_.Emit(MultiplyAddWide(post, value, Imm{sizeof(abi::Post)}, post, false));
    store(k32, offsetof(abi::Post, site), link_);
    store(k64, offsetof(abi::Post, launch), launch);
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
    out_.Emit(Add(ticket, ticket, Imm{1}));
    out_.Settle();
    out_.Emit(SystemFence());
    out_.Emit(ErrorBarrier());
    store(k32, offsetof(abi::Post, ticket), ticket);
  }

  const Kernel& kernel_;
  const TwinLayout& layout_;
  const std::array<Reg, 6>& pairs_;
  Assembler& out_;
  const Reg link_ = pairs_[kLinkPair];
  const Reg descriptor_ = link_.high();
  const Reg address_ = pairs_[kAddressPair];
  const Reg last_ = pairs_[2];  // The address of the last byte that must be legal.
  const Reg w_ = pairs_[3];
  const Reg x_ = pairs_[4];
  const Reg y_ = pairs_[5];
};

}  // namespace

SlowPath::SlowPath(const Kernel& kernel, const Resources& resources, Assembler& out, Label start)
    : kernel_(kernel), resources_(resources), out_(out), start_(start), routine_(out.NewLabel()) {}

// The pair that holds the address while the access runs, so none that the access uses otherwise.
std::optional<Reg> SlowPath::AddressPair(const Site& site) const {
  const RegisterSet free = resources_.borrowable & ~DataRegisters(kernel_.code[site.index]);
  const Reg usual = resources_.slow_path_pairs[kAddressPair];
  return free[Id(usual)] && free[Id(usual.high())] ? usual : FirstPair(free);
}

absl::StatusOr<RegisterSet> SlowPath::Borrowed(const Site& site) const {
  const std::optional<Reg> address = AddressPair(site);
  if (!address) return absl::UnimplementedError("it has no register to spare");
  RegisterSet borrowed = ~RegisterSet() << (kRegisterIds - kPT.index) >> (kRegisterIds - Id(kPT));
  borrowed.set(Id(*address)).set(Id(address->high())).set(Id(kStackPointer));
  for (const Reg pair : resources_.slow_path_pairs) borrowed.set(Id(pair)).set(Id(pair.high()));
  return borrowed;
}

// PyTorch adds to one 16-bit element by adding zero to its neighbour too, even past the last one.
void SlowPath::ExcuseZeroHalf(const Site& site) {
  constexpr int64_t kUpperMagnitude = 0x7fff0000;
  const Reg link = resources_.slow_path_pairs[kLinkPair];
  Reg data{kernel_.code[site.index].Int(field::kSourceB)};
  for (const size_t pair : {kLinkPair, kAddressPair}) {
    const int word = data.index - resources_.slow_path_pairs[pair].index;
    if (word != 0 && word != 1) continue;
    out_.Emit(LoadFrame(k32, link, PairSlot(pair) + 4 * word));
    data = link;
    break;
  }
  out_.Emit(And(link, data, Imm{kUpperMagnitude}));
  out_.Emit(Add(link, link, Imm{-1}));
  out_.Emit(ShiftRight(link, link, 31));
  out_.Emit(MultiplyAdd(link.high(), link, Imm{-(2 << abi::kNeededBytesShift)}, link.high())
                .If(site.access.guard));
}

Label SlowPath::EmitSite(const Site& site, const RangesPlace& ranges) {
  const GlobalAccess& access = site.access;
  const Reg link = resources_.slow_path_pairs[kLinkPair];
  const Reg descriptor = link.high();
  const Reg address = resources_.slow_path_pairs[kAddressPair];

  out_.Settle();
  if (resources_.has_matrices) out_.StallFor(2 * kMaxStall);
  out_.Emit(StoreFrame(k64, PairSlot(kAddressPair), address).Wait(kAllScoreboards));
  out_.Emit(StoreFrame(k64, PairSlot(kLinkPair), link));
  out_.Emit(Mov(address, access.base));
  out_.Emit(Mov(address.high(), access.base_is_pair ? access.base.high() : kRZ));
  if (access.uniform_base != kURZ) {  // Multiplying by one adds without a predicate for the carry.
    out_.Emit(Mov(link, access.uniform_base));
    out_.Emit(MultiplyAddWide(address, link, Imm{1}, address, false));
    out_.Emit(Add(address.high(), address.high(), access.uniform_base.high()));
  }
  if (access.offset != 0) {
    out_.Emit(Mov(link, Imm{access.offset}));
    out_.Emit(MultiplyAddWide(address, link, Imm{1}, address, true));
  }
  const Imm bits{int64_t{Descriptor(site, ranges.count)} + ranges.offset};
  out_.Emit(Select(descriptor, kRZ, bits, !access.guard));
  if (ranges.index != kURZ) {
    for (int i = 0; i < 2; ++i)
      out_.Emit(Add(descriptor, descriptor, ranges.index).If(access.guard));
  }
  if (access.condition != kPT) out_.Emit(Select(descriptor, descriptor, kRZ, access.condition));
  if (access.adds_two_halves) ExcuseZeroHalf(site);
  const Label back = out_.NewLabel();
  out_.EmitOffsetOf(link, back);
  out_.Emit(Call(), routine_);
  out_.Bind(back);

  out_.Emit(LoadFrame(k64, link, PairSlot(kLinkPair)));
  const Reg holder = AddressPair(site).value();
  if (holder != address) {
    out_.Emit(StoreFrame(k64, kExtraPairSlot, holder));
    out_.Emit(Mov(holder, address));
    out_.Emit(Mov(holder.high(), address.high()));
    out_.Emit(LoadFrame(k64, address, PairSlot(kAddressPair)));
  }
  out_.EmitAccess(WithAddress(kernel_.code[site.index], holder));
  out_.Emit(LoadFrame(k64, holder, holder != address ? kExtraPairSlot : PairSlot(kAddressPair)));
  return back;
}

void SlowPath::EmitRoutine(const TwinLayout& layout) {
  out_.Bind(routine_);
  out_.AssumeRecentWrites();
  Routine(kernel_, layout, resources_.slow_path_pairs, out_).Emit(start_);
}

}  // namespace cushadow::sass
