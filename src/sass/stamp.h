// The start of every twin: its first block writes the time to host memory. After a fault nothing
// else can tell how far the GPU had come.
#pragma once

#include "sass/assembler.h"
#include "sass/encode.h"
#include "sass/twin_layout.h"

namespace cushadow::sass {

class Stamp {
 public:
  static constexpr int kRegisters = 16;  // A twin has no fewer.

  explicit Stamp(Assembler& out) : out_(out) {}

  // At the entry, where no register is in use.
  void EmitTest() {
    out_.Emit(ReadSpecial(kTime, SpecialRegister::kBlockX));
    out_.Emit(ReadSpecial(kTime.high(), SpecialRegister::kBlockY));
    out_.Emit(ReadSpecial(kIndex, SpecialRegister::kBlockZ));
    out_.Emit(TestAny(kLater, kTime, kTime.high(), kIndex));
    out_.Emit(BranchIfAny(!kLater), store_);
    out_.Bind(back_);
  }

  // Out of line.
  void EmitStore(const TwinLayout& layout) {
    out_.Bind(store_);
    out_.Emit(ReadTime(kTime));
    out_.Emit(ReadSpecial(kIndex, SpecialRegister::kThreadX));
    out_.Emit(
        LoadConstant(Width::k64, kAddress, layout.HeaderWord(offsetof(abi::LaunchHeader, stamp))));
    out_.Emit(Setp(kLater, Compare::kNe, kIndex, kRZ));
    out_.Emit(StoreSystem(Width::k64, kAddress, 0, kTime).If(!kLater));
    out_.Settle();
    out_.Emit(Branch(), back_);
  }

 private:
  static constexpr Reg kTime{2}, kAddress{4}, kIndex{6};
  static constexpr Pred kLater{0};

  Assembler& out_;
  const Assembler::Label store_ = out_.NewLabel();
  const Assembler::Label back_ = out_.NewLabel();
};

}  // namespace cushadow::sass
