#include "sass/emit/slow_path.h"

#include "sass/abi/slow_frame.h"
#include "sass/abi/tensor_map.h"
#include "sass/abi/twin_abi.h"
#include "sass/emit/slow_routine.h"
#include "sass/emit/tile_extent.h"
#include "sass/isa/encode.h"

namespace cushadow::sass {
namespace {

using enum Compare;
using enum Width;
using frame::kAddressPair;
using frame::kAllPredicates;
using frame::kLinkPair;
using frame::PairSlot;
using Label = Assembler::Label;
using Space = MemoryAccess::Space;

Imm Descriptor(const MemoryAccess& access, int needed_bytes, const RangesPlace& ranges) {
  const uint32_t alignment = access.bytes;  // For a tile, that of its map's base.
  const uint32_t bits =
      needed_bytes << abi::kNeededBytesShift |
      (std::countr_one(abi::kWidestMask) - std::countr_zero(alignment)) << abi::kAlignmentShift |
      (ranges.count > 1 ? abi::kSecondRange : 0) | (ranges.count > 2 ? abi::kThirdRange : 0) |
      (access.generic ? abi::kGeneric : 0) | (access.zero_fill ? abi::kZeroFill : 0) |
      (access.kind != MemoryAccess::Kind::kLoad ? abi::kWrites : 0) |
      (access.space == Space::kShared ? abi::kShared : 0) |
      (access.space == Space::kTile ? abi::kTile : 0) | (access.stray_call ? abi::kStrayCall : 0);
  return {int64_t{bits} + ranges.offset};
}

}  // namespace

void ReadyToBorrow(const Kernel& kernel, const Resources& resources, Assembler& out) {
  out.Settle();
  if (resources.in_matrices.any()) out.StallFor(2 * kMaxStall);
  if (resources.stack_pointer_is_spare)
    out.Emit(LoadConstant(k32, kStackPointer, kernel.architecture->words.stack_top));
}

SlowPath::SlowPath(const Kernel& kernel, const Resources& resources, CheckPlan& plan,
                   Assembler& out, Label start)
    : kernel_(kernel),
      resources_(resources),
      plan_(plan),
      layout_(plan.layout),
      out_(out),
      start_(start),
      routine_(out.NewLabel()),
      link_(resources.slow_path_pairs[kLinkPair]),
      descriptor_(link_.high()),
      address_(resources.slow_path_pairs[kAddressPair]) {}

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

void SlowPath::SaveCallPairs() {
  out_.Emit(StoreFrame(k64, PairSlot(kAddressPair), address_).Wait(kAllScoreboards));
  out_.Emit(StoreFrame(k64, PairSlot(kLinkPair), link_));
}

void SlowPath::RestoreCallPairs() {
  out_.Emit(LoadFrame(k64, address_, PairSlot(kAddressPair)));
  out_.Emit(LoadFrame(k64, link_, PairSlot(kLinkPair)));
}

void SlowPath::EmitCall(const Site& site, const MemoryAccess& access, uint32_t class_index) {
  if (!plan_.held.ranges.empty()) {
    const bool held = site.held_range && access.space == Space::kGlobal;
    if (held) out_.Emit(Mov(link_, Imm{*site.held_range + 1 + (site.rooted ? frame::kRooted : 0)}));
    out_.Emit(StoreFrame(k32, frame::kHeld, held ? link_ : kRZ));
  }
  SiteForm form = SiteForm::Of(access);
  form.rooted = site.rooted && access.space == Space::kGlobal;
  form.gathers = access.gathers;
  const LocalRange local = access.local.value_or(LocalRange());
  form.local_object = local.object;
  form.local_bytes = local.bytes;
  form.kinds = site.kinds;
  const Label back = out_.NewLabel();
  out_.EmitOffsetOf(link_, back);
  out_.Emit(Call(), routine_);
  out_.Bind(back);
  layout_.sites.push_back({out_.PositionOf(back) * kInstructionBytes,
                           {site.index * kInstructionBytes},
                           class_index,
                           form,
                           std::string(local.variable)});
}

// PyTorch adds to one 16-bit element by adding zero to its neighbour too, even past the last one.
void SlowPath::ExcuseZeroHalf(const Site& site) {
  constexpr int64_t kUpperMagnitude = 0x7fff0000;
  Reg data{kernel_.code[site.index].Int(field::kSourceB)};
  for (const size_t pair : {kLinkPair, kAddressPair}) {
    const int word = data.index - resources_.slow_path_pairs[pair].index;
    if (word != 0 && word != 1) continue;
    out_.Emit(LoadFrame(k32, link_, PairSlot(pair) + 4 * word));
    data = link_;
    break;
  }
  out_.Emit(And(link_, data, Imm{kUpperMagnitude}));
  out_.Emit(Add(link_, link_, Imm{-1}));
  out_.Emit(ShiftRight(link_, link_, 31));
  out_.Emit(MultiplyAdd(descriptor_, link_, Imm{-(2 << abi::kNeededBytesShift)}, descriptor_)
                .If(site.access.guard));
}

void SlowPath::EmitGlobal(const Site& site, const Instruction& instruction, uint32_t class_index,
                          const RangesPlace& ranges) {
  const MemoryAccess& access = site.access;
  SaveCallPairs();
  out_.Emit(Mov(address_, access.base));
  out_.Emit(Mov(address_.high(), access.base_is_pair ? access.base.high() : kRZ));
  if (access.uniform_base != kURZ) {  // Multiplying by one adds without a predicate for the carry.
    out_.Emit(Mov(link_, access.uniform_base));
    out_.Emit(MultiplyAddWide(address_, link_, Imm{1}, address_, false));
    out_.Emit(Add(address_.high(), address_.high(), access.uniform_base.high()));
  }
  if (access.offset != 0) {
    out_.Emit(Mov(link_, Imm{access.offset}));
    out_.Emit(MultiplyAddWide(address_, link_, Imm{1}, address_, true));
  }
  out_.Emit(Select(descriptor_, kRZ, Descriptor(access, site.needed_bytes, ranges), !access.guard));
  if (ranges.index != kURZ) {
    for (int i = 0; i < 2; ++i)
      out_.Emit(Add(descriptor_, descriptor_, ranges.index).If(access.guard));
  }
  if (access.condition != kPT) out_.Emit(Select(descriptor_, descriptor_, kRZ, access.condition));
  if (access.adds_two_halves) ExcuseZeroHalf(site);
  EmitCall(site, access, class_index);

  out_.Emit(LoadFrame(k64, link_, PairSlot(kLinkPair)));
  const Reg holder = AddressPair(site).value();
  if (holder != address_) {
    out_.Emit(StoreFrame(k64, frame::kExtraPair, holder));
    out_.Emit(Mov(holder, address_));
    out_.Emit(Mov(holder.high(), address_.high()));
    out_.Emit(LoadFrame(k64, address_, PairSlot(kAddressPair)));
  }
  out_.EmitAccess(WithAddress(instruction, holder));
  out_.Emit(
      LoadFrame(k64, holder, holder != address_ ? frame::kExtraPair : PairSlot(kAddressPair)));
}

// Saves a predicate that the instruction does not use. Needs the call pairs saved.
Pred SlowPath::BorrowGuard(const Instruction& instruction) {
  const Effects effects = EffectsOf(instruction);
  Pred guard{0};
  while ((effects.reads | effects.writes)[Id(guard)]) ++guard.index;
  out_.Emit(SavePredicates(link_, kAllPredicates));
  out_.Emit(StoreFrame(k32, frame::kGuard, link_));
  out_.Emit(LoadFrame(k64, link_, PairSlot(kLinkPair)));
  return guard;
}

void SlowPath::ReturnGuard(Pred guard) {
  SaveCallPairs();
  out_.Emit(LoadFrame(k32, link_, frame::kGuard));
  out_.Emit(RestorePredicates(link_, 1 << guard.index));
  RestoreCallPairs();
  out_.Settle();  // The original's next instruction may have it as its guard.
}

// Sets `allowed` in the threads that are to make the access.
void SlowPath::JudgeShared(const Site& site, const MemoryAccess& access, Pred allowed) {
  out_.Emit(ShiftAdd(address_, access.base, access.scale, access.uniform_base));
  const std::optional<LocalRange>& local = access.local;
  out_.Emit(Add(address_, address_, Imm{int64_t{access.offset} - (local ? local->begin : 0)}));
  const auto subtract = [&](int word) {
    out_.Emit(LoadConstant(k32, link_, word));
    out_.Emit(Subtract(address_, address_, link_));
  };
  if (local && local->from_stack_pointer) {
    out_.Emit(Subtract(address_, address_, kStackPointer));
  } else if (local) {
    subtract(kernel_.architecture->words.stack_top);
  }
  if (access.in_local_window) subtract(kernel_.architecture->words.local_window);
  out_.Emit(And(address_, address_, Imm{UINT32_MAX >> abi::kSharedShift}));
  if (local) {
    // All local sites share one range for the routine, which an upper word of 1 is outside of.
    out_.Emit(Setp(allowed, kLt, address_, Imm{local->bytes}));
    out_.Emit(Select(address_.high(), kRZ, Imm{1}, allowed));
  } else {
    out_.Emit(Mov(address_.high(), kRZ));
  }
  const RangesPlace ranges{local ? static_cast<int>(layout_.parameter_base + layout_.local_offset)
                                 : layout_.HeaderWord(offsetof(abi::LaunchHeader, shared))};
  out_.Emit(Select(descriptor_, kRZ, Descriptor(access, access.bytes, ranges), !access.guard));
  if (access.matrix_rows != 0) {
    out_.Emit(ReadSpecial(link_, SpecialRegister::kLaneId));
    out_.Emit(Setp(allowed, kLt, link_, Imm{access.matrix_rows}));
    out_.Emit(Select(descriptor_, descriptor_, kRZ, allowed));
  }
  EmitCall(site, access, kNoClass);
  out_.Emit(LoadFrame(k32, link_, frame::kRefused));
  if (access.matrix_rows != 0) {
    out_.Emit(Setp(allowed, kNe, link_, kRZ));
    out_.Emit(Ballot(link_, allowed));
  }
  out_.Emit(Setp(allowed, kEq, link_, kRZ, Combine::kAnd, access.guard));
}

// Shared memory has no harmless place, so a refused access is left out.
void SlowPath::EmitShared(const Site& site, uint32_t class_index, const RangesPlace& ranges) {
  Instruction instruction = kernel_.code[site.index];
  SaveCallPairs();
  const Pred allowed = BorrowGuard(instruction);
  const MemoryAccess& shared = site.destination ? *site.destination : site.access;
  JudgeShared(site, shared, allowed);
  RestoreCallPairs();
  if (site.destination) {
    EmitGlobal(site, instruction.If(allowed), class_index, ranges);
  } else {
    // A loop that retries until its swap succeeds must end.
    const bool tells_success =
        instruction.op() == Op::kAtomsCas && instruction.Has(field::kTellsSuccess);
    ForEachId(kernel_.effects[site.index].writes, [&](int id) {
      if (id >= kFirstPred) {
        const Pred result{id - kFirstPred};
        out_.Emit(Logic(result, kA | (kB & ~kC), result, shared.guard, allowed));
      } else {
        out_.Emit(Select(Reg{id}, Reg{id}, Imm{tells_success ? 1 : 0}, allowed).If(shared.guard));
      }
    });
    out_.EmitAccess(instruction.If(allowed));
  }
  ReturnGuard(allowed);
}

// Returns the predicate that says whether the warp makes the copy, and all of that extent is legal.
Pred SlowPath::JudgeQuietly(const Site& site, int whole_axes) {
  constexpr Pred kFits{0};
  Site whole = site;
  whole.access.zero_fill = true;  // That makes the routine quiet.
  JudgeWarpCopy(whole, kNoClass, {}, whole_axes);
  out_.Emit(LoadFrame(k32, link_, frame::kRefused));
  out_.Emit(FromUniform(kFits, kernel_.code[site.index].guard()));
  out_.Emit(Setp(kFits, kEq, link_, kRZ, Combine::kAnd, kFits));
  return kFits;
}

// Asks about the tile's slice, and remembers it if it fits. Then it goes on at `fits`.
void SlowPath::JudgeSlice(const Site& site, Label fits) {
  constexpr Pred kMeasured{0};  // Then each tile is to leave its witness.
  const Label done = out_.NewLabel();
  out_.Emit(LoadConstant(k32, link_, layout_.HeaderWord(offsetof(abi::LaunchHeader, witnesses))));
  out_.Emit(Setp(kMeasured, kNe, link_, kRZ));
  out_.Settle();
  out_.Emit(BranchIfAny(kMeasured), done);
  const Pred legal = JudgeQuietly(site, WholeAxesOfSlice(site.access));
  for (const Instruction& each : SliceKey(link_, site.access)) out_.Emit(each);
  out_.Emit(Select(link_, link_, Imm{1}, legal));
  out_.Emit(ToUniform(site.last_tensor_map.value(), link_));
  out_.Settle();
  out_.Emit(BranchIfAny(legal), fits);
  out_.Bind(done);
}

// The same for the whole tensor map.
void SlowPath::JudgeWholeTensorMap(const Site& site, Label fits) {
  const Pred legal = JudgeQuietly(site, site.access.rank);
  out_.Emit(Mov(link_, site.access.uniform_base));
  if (site.tensor_map_check == TensorMapCheck::kUntilFence) {
    // A warp that has never fenced leaves that to another, and would not know when to forget.
    out_.Emit(Add(link_, link_, plan_.unfenced.value()));
    out_.Emit(Select(link_, link_, Imm{1}, legal));
    out_.Emit(ToUniform(site.last_tensor_map.value(), link_));
  } else {
    out_.Emit(ShiftRight(address_, link_, frame::kFittingTensorMapShift));
    out_.Emit(And(address_, address_, Imm{frame::kFittingTensorMapMask}));
    out_.Emit(Add(address_, address_, kStackPointer));
    out_.Emit(Add(link_, link_, Imm{1}));
    out_.Emit(StoreFrame(k32, frame::kFittingTensorMaps, link_, address_).If(legal));
  }
  out_.Settle();
  out_.Emit(BranchIfAny(legal), fits);
}

void SlowPath::JudgeWarpCopy(const Site& site, uint32_t class_index, const RangesPlace& ranges,
                             int whole_axes) {
  const MemoryAccess& access = site.access;
  const std::array<Reg, 6>& pairs = resources_.slow_path_pairs;
  const Reg last = pairs[frame::kLastPair];
  constexpr Pred kTouches{0};
  for (size_t i = frame::kLastPair; i < pairs.size(); ++i)
    out_.Emit(StoreFrame(k64, PairSlot(i), pairs[i]));
  out_.Emit(FromUniform(kTouches, kernel_.code[site.index].guard()));
  if (access.space == Space::kTile) {
    EmitTileExtent(access, whole_axes,
                   kernel_.changes_tensor_maps ? Scope::kSystem : Scope::kCached, pairs, kTouches,
                   Pred{1}, out_);
    out_.Emit(LoadFrame(k64, address_, frame::kBase));
  } else {
    out_.Emit(Mov(address_, access.uniform_base));
    out_.Emit(Mov(address_.high(), access.uniform_base.high()));
    out_.Emit(Mov(link_, access.extent));
    out_.Emit(And(link_, link_, Imm{UINT16_MAX}));
    out_.Emit(Setp(kTouches, kNe, link_, kRZ, Combine::kAnd, kTouches));
    out_.Emit(ShiftAdd(link_, link_, 4, Imm{-1}));
    out_.Emit(MultiplyAddWide(last, link_, Imm{1}, address_, false));
    out_.Emit(StoreFrame(k64, frame::kLast, last));
  }
  for (size_t i = frame::kLastPair; i < pairs.size(); ++i)
    out_.Emit(LoadFrame(k64, pairs[i], PairSlot(i)));
  out_.Emit(Select(descriptor_, kRZ, Descriptor(access, 0, ranges), !kTouches));
  if (ranges.index != kURZ) {
    for (int i = 0; i < 2; ++i) out_.Emit(Add(descriptor_, descriptor_, ranges.index).If(kTouches));
  }
  EmitCall(site, access, class_index);
}

// The hardware faults on a map with a misaligned base, wherever the tile lies. So the base is
// rounded down, after a pause that lets another warp's post arrive even if the map is read-only.
void SlowPath::AlignTensorMap(UReg map, Pred scratch) {
  constexpr int kPauseNs = 2'000'000;
  constexpr int kLowBits = TensorMap::kStrideUnit - 1;
  const auto load_base = [&] {
    out_.Emit(Mov(address_, map));
    out_.Emit(Mov(address_.high(), map.high()));
    out_.Emit(LoadGlobal(k32, Scope::kSystem, link_, address_, offsetof(TensorMap, base)));
  };
  const Label pause = out_.NewLabel();
  const Label done = out_.NewLabel();
  load_base();
  out_.Emit(TestBits(scratch, link_, Imm{kLowBits}));
  out_.Settle();
  out_.Emit(BranchIfAny(!scratch), done);
  out_.Emit(ReadTime(address_));
  out_.Settle();
  out_.Bind(pause);
  out_.Emit(ReadTime(link_));
  out_.Emit(Subtract(link_, link_, address_));
  out_.Emit(Setp(scratch, kLt, link_, Imm{kPauseNs}));
  out_.Settle();
  out_.Emit(BranchIfAny(scratch), pause);
  load_base();
  out_.Emit(And(link_, link_, Imm{~kLowBits}));
  out_.Emit(StoreSystem(k32, address_, offsetof(TensorMap, base), link_));
  out_.Settle();
  out_.Emit(DeviceFence());
  out_.Emit(ErrorBarrier());
  out_.Settle();
  out_.Bind(done);
}

// A refused store is left out. A refused load must still complete its barrier, so a bulk copy reads
// zeros, and a tile is moved outside its tensor map, where the hardware fills in for it.
void SlowPath::EmitWarpCopy(const Site& site, uint32_t class_index, const RangesPlace& ranges) {
  const MemoryAccess& access = site.access;
  const Instruction& instruction = kernel_.code[site.index];
  const bool tile = access.space == Space::kTile;
  SaveCallPairs();
  const Pred refused = BorrowGuard(instruction);
  const Label allowed = out_.NewLabel();
  if (site.tensor_map_check == TensorMapCheck::kRemember ||
      (site.tensor_map_check == TensorMapCheck::kUntilFence && site.last_tensor_map))
    JudgeWholeTensorMap(site, allowed);
  if (site.RemembersSlices()) JudgeSlice(site, allowed);
  JudgeWarpCopy(site, class_index, ranges);
  out_.Emit(LoadFrame(k32, link_, frame::kRefused));
  out_.Emit(Setp(refused, kNe, link_, kRZ));

  const Label harmless = out_.NewLabel();
  const Label done = out_.NewLabel();
  out_.Emit(BranchIfAny(refused), access.kind == MemoryAccess::Kind::kLoad ? harmless : done);
  out_.Bind(allowed);
  out_.EmitAccess(instruction);
  if (access.kind == MemoryAccess::Kind::kLoad) {
    out_.Emit(Branch(), done);
    out_.Bind(harmless);
    if (tile) AlignTensorMap(access.uniform_base, refused);

    const UReg operand = tile ? access.extent : access.uniform_base;
    const auto swap_in = [&](Reg pair) {
      out_.Emit(ToUniform(operand, pair).Wait(kAllScoreboards));
      if (!tile) out_.Emit(ToUniform(operand.high(), pair.high()));
      out_.StallFor(2 * kMaxStall);
    };
    out_.Emit(Mov(link_, operand));
    if (tile) {
      out_.Emit(Mov(address_, Imm{access.gathers ? 1 << 30 : -(1 << 30)}));
    } else {
      out_.Emit(Mov(link_.high(), operand.high()));
    }
    swap_in(address_);
    out_.EmitAccess(instruction);
    swap_in(link_);
  }
  out_.Settle();
  out_.Bind(done);
  out_.Emit(LoadFrame(k32, link_, frame::kGuard));
  out_.Emit(RestorePredicates(link_, kAllPredicates));
  RestoreCallPairs();
}

void SlowPath::EmitSite(const Site& site, uint32_t class_index, const RangesPlace& ranges) {
  ReadyToBorrow(kernel_, resources_, out_);
  if (site.access.ForWholeWarp()) {
    EmitWarpCopy(site, class_index, ranges);
  } else if (site.access.space == Space::kShared || site.destination) {
    EmitShared(site, class_index, ranges);
  } else {
    EmitGlobal(site, kernel_.code[site.index], class_index, ranges);
  }
}

void SlowPath::EmitRoutine() {
  out_.Bind(routine_);
  out_.AssumeRecentWrites();
  EmitSlowRoutine(kernel_, plan_, resources_, out_, start_);
}

}  // namespace cushadow::sass
