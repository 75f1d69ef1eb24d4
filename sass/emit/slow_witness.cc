#include "sass/emit/slow_witness.h"

namespace cushadow::sass {

// Into kOther: those whose access has its granule's sample.
void SlowWitness::ChooseThreads() {
  out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kShared | abi::kZeroFill}));
  out_.Emit(Setp(kLegal, kNe, descriptor_, kRZ, kAnd, !kTest));
  out_.Emit(Logic(kLegal, kA & ~kB, kLegal, kBad));
  out_.Emit(Subtract(extent_, last_, address_));
  out_.Emit(Setp(kTest, kLe, extent_, Imm{abi::Witness::kLongestExtent}));
  out_.Emit(Select(extent_, extent_, Imm{abi::Witness::kLongestExtent}, kTest));
  out_.Emit(Mov(x_, address_));
  for (const int shift : abi::kSampleShifts) {
    out_.Emit(ShiftRight(y_, address_, shift));
    out_.Emit(Xor(x_, x_, y_));
  }
  out_.Emit(MultiplyAdd(x_, x_, factor_, kRZ));
  out_.Emit(And(x_, x_, Imm{(1 << abi::kCoarsestGranuleBits) - 1}));
  // The sample may lie in a part of the access that need not be legal.
  LoadAlignmentMask(y_);
  out_.Emit(Or(y_, y_, extent_));
  out_.Emit(MultiplyAdd(y_, y_, factor_, kRZ));
  out_.Emit(Setp(kOther, kLe, x_, y_, kAnd, kLegal));
  if (!layout_.has_tiles) return;
  // Tiles are aligned, and would crowd into a few cells. Only the one at its tensor map's base is a
  // witness, in a cell that its address is hashed to.
  out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kTile}));
  out_.Emit(LoadFrame(k32, x_, frame::kBase).If(kTest));
  out_.Emit(Setp(kOther, kEq, x_, address_, kAnd, kLegal).If(kTest));
  out_.Emit(Mov(factor_, Imm{abi::kPlaceFactor}).If(kTest));
}

void SlowWitness::FindCell() {
  const Reg offset = x_;
  out_.Emit(MultiplyAdd(offset, address_, factor_, kRZ));
  out_.Emit(ShiftRight(offset, offset, abi::kCoarsestGranuleBits));
  out_.Emit(TestBits(kTest, descriptor_, Imm{abi::kWrites}));
  out_.Emit(Add(offset, offset, Imm{abi::kWitnessCells}).If(kTest));
  // A class's ranges are at a multiple of 16.
  out_.Emit(ShiftRight(y_, descriptor_, 4));
  out_.Emit(And(y_, y_, tables_));
  out_.Emit(And(y_, y_, Imm{abi::kMostLaunchTables - 1}));
  out_.Emit(ShiftRight(y_.high(), tables_, abi::kFirstTableShift));
  out_.Emit(And(y_.high(), y_.high(), Imm{abi::kWitnessTables - 1}));
  out_.Emit(Add(y_, y_, y_.high()));
  out_.Emit(MultiplyAdd(offset, y_, Imm{2 * abi::kWitnessCells}, offset));
  LoadHeader(k64, cell_, offsetof(abi::LaunchHeader, host_page));
  out_.Emit(MultiplyAddWide(cell_, offset, Imm{sizeof(abi::Witness)}, cell_, false));
}

// Most threads find their cell filled, and write nothing. A lower address takes a higher one's
// place.
void SlowWitness::Write() {
  constexpr int kWitnesses = offsetof(abi::HostPage, witnesses);
  const Reg upper = x_;
  out_.Emit(And(upper, tables_, Imm{UINT32_MAX << abi::kWitnessTagShift}));
  out_.Emit(Add(upper, upper, address_.high()));
  out_.Emit(LoadGlobal(k64, Scope::kCached, w_, cell_, kWitnesses).If(kOther));
  out_.Emit(Setp(kTest, kNe, w_.high(), upper));
  out_.Emit(Setp(kTest, kLt, address_, w_, kOr, kTest));
  out_.Emit(Logic(kOther, kA & kB, kOther, kTest));
  out_.Emit(Mov(w_, address_));
  out_.Emit(Mov(w_.high(), upper));
  out_.Emit(Mov(x_, address_));
  out_.Emit(MultiplyAdd(extent_, link_, Imm{abi::Witness::kSiteFactor}, extent_));
  out_.Emit(StoreSystem(k64, cell_, kWitnesses + offsetof(abi::Witness, low_again), x_).If(kOther));
  out_.Emit(StoreSystem(k64, cell_, kWitnesses, w_).If(kOther));
}

void SlowWitness::Leave() {
  LoadHeader(k64, w_, offsetof(abi::LaunchHeader, witnesses));
  out_.Emit(Setp(kTest, kNe, tables_, kRZ));
  IfAny(kTest, [&] {
    ChooseThreads();
    IfAny(kOther, [&] {
      FindCell();
      Write();
    });
  });
}

}  // namespace cushadow::sass
