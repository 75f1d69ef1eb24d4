#include "sass/emit/slow_routine.h"

#include <algorithm>

#include "sass/emit/slow_holding.h"
#include "sass/emit/slow_posts.h"
#include "sass/emit/slow_search.h"
#include "sass/emit/slow_witness.h"

namespace cushadow::sass {
namespace {

class Routine : SlowWriter {
 public:
  Routine(const Kernel& kernel, std::span<const HeldRange> held, const SlowWriter& writer)
      : SlowWriter(writer), kernel_(kernel), held_(held) {}

  void Emit(Label start) {
    SaveRegisters();
    if (layout_.variant.posts_once) SlowPosts(*this).ExcuseIfPosted();
    const Label judged = out_.NewLabel();
    if (layout_.variant.tile_hints && layout_.has_tiles && layout_.hints() != 0) TryHints(judged);
    out_.Emit(StoreFrame(k64, frame::kFound, kRZ));
    out_.Emit(Setp(kUnproven, kNe, descriptor_, kRZ));
    out_.Emit(Setp(kUnjudged, kNe, kRZ, kRZ));
    FindLastByte();
    AcceptOwnRanges();
    NoteGoodNeighbours();
    AcceptDriverMemory();
    if (AnySite([](const MemoryAccess& access) { return access.generic; })) {
      out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kGeneric}));
      IfAny(kTest, [&] { AcceptWindows(); });
    }
    if (layout_.has_tiles) {
      out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kTile}));
      IfAny(kTest, [&] { SearchFromBase(); });
    }
    SlowHolding(*this, held_).Search();
    if (!layout_.variant.posts_once) IfAny(kUnproven, [&] { AskAboutGlobal(); });
    out_.Emit(Logic(kBad, kA | kB, kUnproven, kMisaligned));
    SlowWitness(*this).Leave();
    out_.Emit(And(w_, descriptor_, Imm{abi::kTile | abi::kQuiet}));
    out_.Emit(Setp(kTest, kNe, w_, Imm{abi::kTile | abi::kQuiet}, kAnd, kBad));
    IfAny(kTest, [&] { Refuse(); });
    Bind(judged);
    out_.Emit(Select(w_, kRZ, Imm{1}, !kBad));
    out_.Emit(StoreFrame(k32, frame::kRefused, w_));
    RestoreAndReturn(start);
  }

 private:
  template <class Test>
  bool AnySite(Test test) const {
    return std::ranges::any_of(kernel_.sites, [&](const Site& site) { return test(site.access); });
  }

  // Goes on at `fits` with a tile that a hint holds, unless it may have to leave a witness.
  void TryHints(Label fits) {
    LoadHeader(k32, w_, offsetof(abi::LaunchHeader, witnesses));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kTile}));
    out_.Emit(Setp(kTest, kEq, w_, kRZ, kAnd, kTest));
    const Label others = out_.NewLabel();
    JumpIfAny(!kTest, others);
    out_.Emit(LoadFrame(k64, last_, frame::kLast));
    SlowSearch(*this).InHints();
    out_.Emit(Setp(kBad, kNe, kRZ, kRZ));
    JumpIfAny(kTest, fits);
    Bind(others);
  }

  void NoteGoodNeighbours() {
    out_.Emit(Setp(kTest, kNe, descriptor_, kRZ, kAnd, !kUnproven));
    out_.Emit(Ballot(w_, kTest));
    out_.Emit(Setp(kTest, kEq, w_, kRZ));
    out_.Emit(Select(w_, kRZ, Imm{abi::kBesideGood}, kTest));
    out_.Emit(StoreFrame(k32, frame::kFlags, w_));
  }

  // No answer could excuse a misaligned or shared access, a stray call, or a quiet look at a map.
  void AskAboutGlobal() {
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kZeroFill}));
    out_.Emit(TestBits(kOther, descriptor_, Imm{abi::kWrites | abi::kTile}));
    out_.Emit(Logic(kTest, (kA & kB) | kC, kTest, kOther, kMisaligned));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kShared}, kTest));
    out_.Emit(Logic(kUnjudged, kA & ~kB, kUnproven, kTest));
    IfAny(kUnjudged, [&] { SlowPosts(*this).Ask(); });
  }

  // From the address in x_ on.
  void AcceptFrom(uint32_t bytes) {
    out_.Emit(Mov(w_, Imm{bytes}));
    out_.Emit(MultiplyAddWide(y_, w_, Imm{1}, x_, false));
    Compare64(kTest, kGe, address_, x_, kPT);
    Compare64(kTest, kLt, address_, y_, kTest);
    Accept(kTest);
    out_.Emit(Logic(kSearching, kA & kB, kSearching, kUnproven));
  }

  // The parameters, the constants and a grid's workspace, if the kernel takes their address.
  void AcceptDriverMemory() {
    constexpr uint32_t kWorkspaceBytes = 256;
    const DriverWords words = kernel_.architecture->words;
    if (kernel_.window_word) {
      out_.Emit(LoadConstant(k64, x_, *kernel_.window_word));
      AcceptFrom(layout_.window_offset + layout_.original_bytes);
    }
    if (layout_.needs_constants_address) {
      LoadHeader(k64, x_, offsetof(abi::LaunchHeader, constants));
      AcceptFrom(kernel_.cubin->ConstantBytes());
    }
    if (kernel_.reads_constant_window && kernel_.reads_user_constants) {
      out_.Emit(LoadConstant(k64, x_, words.constant_window));
      AcceptFrom(kernel_.cubin->ConstantBytes());
    }
    if (kernel_.reads_grid_workspace) {
      const Reg shift = words.workspace_step != 0 ? w_ : kRZ;
      if (shift != kRZ) {
        out_.Emit(ReadClusterSize(shift));
        out_.Emit(MultiplyAdd(shift, shift, Imm{words.workspace_step}, kRZ));
      }
      out_.Emit(LoadConstant(k32, x_.high(), words.grid_workspace, shift));
      out_.Emit(LoadConstant(k32, x_, words.grid_workspace + 4, shift));
      out_.Emit(TestAny(kOther, x_, x_.high(), kRZ));  // Only a cooperative launch has one.
      IfAny(kOther, [&] { AcceptFrom(kWorkspaceBytes); });
    }
  }

  // Shared and local memory are not in the map.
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
  }

  void FindLastByte() {
    const Reg low_bits = w_;
    const Reg count = w_.high();
    LoadAlignmentMask(low_bits);
    out_.Emit(ShiftRight(count, descriptor_, abi::kNeededBytesShift));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kZeroFill}));
    out_.Emit(And(count, count, Imm{abi::kNeededBytesMask >> abi::kNeededBytesShift}));
    out_.Emit(And(low_bits, low_bits, address_));
    out_.Emit(Add(count, count, Imm{-1}));
    // With zero fill, the low bits are both added to the address and taken off the size.
    out_.Emit(MultiplyAdd(count, low_bits, Imm{-2}, count).If(kTest));
    out_.Emit(Setp(kMisaligned, kNe, low_bits, kRZ, kAnd, !kTest));
    if (layout_.has_tiles) {  // A quiet look has the bit for zero fill.
      out_.Emit(TestBits(kOther, descriptor_, Imm{abi::kTile}));
      out_.Emit(Setp(kMisaligned, kNe, low_bits, kRZ).If(kOther));
    }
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
    SlowSearch(*this).InMap(SlowSearch::Key::kBase);
    out_.Emit(Logic(kSearching, kA & ~kB, kSearching, kOther));
    out_.Emit(LoadFrame(k64, address_, frame::kFirst));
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
    SlowPosts(*this).PostBad();
    LoadHeader(k64, page, offsetof(abi::LaunchHeader, device_page));
    static_assert(offsetof(abi::DevicePage, zeros) == 0);
    Classify(x_);
    out_.Emit(
        LoadConstant(k32, w_, layout_.HeaderWord(offsetof(abi::LaunchHeader, unrefused_kinds))));
    out_.Emit(TestBits(kTest, w_, x_));
    out_.Emit(Logic(kBad, kA & ~kB & ~kC, kBad, kUnjudged, kTest));
    out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kWrites}));
    out_.Emit(Select(w_, kRZ, Imm{offsetof(abi::DevicePage, sink)}, !kTest));
    out_.Emit(MultiplyAddWide(address_, w_, Imm{1}, page, false).If(kBad));
  }

  const Kernel& kernel_;
  const std::span<const HeldRange> held_;
};

}  // namespace

void EmitSlowRoutine(const Kernel& kernel, const CheckPlan& plan, const Resources& resources,
                     Assembler& out, Assembler::Label start) {
  Routine(kernel, plan.held.ranges, {plan.layout, resources.slow_path_pairs, out}).Emit(start);
}

}  // namespace cushadow::sass
