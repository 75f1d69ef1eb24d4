#include "sass/isa/encode.h"

#include <gtest/gtest.h>

#include <regex>

#include "absl/strings/str_replace.h"
#include "tools.h"

namespace cushadow::sass {
namespace {

using enum Compare;
using enum Width;

constexpr Reg kR4{4}, kR6{6}, kR9{9};
constexpr UReg kUr8{8}, kUr20{20};
constexpr Pred kP1{1}, kP2{2}, kP5{5};

class Encode : public testing::TestWithParam<int> {
 protected:
  const Architecture& architecture_ = *FindArchitecture(GetParam());
};
INSTANTIATE_TEST_SUITE_P(Each, Encode, testing::ValuesIn(test::kArchitectures));

// Blackwell's listing spells out operands that change nothing, and renames one load. Turing's
// names the scope of a weak access.
std::string Plain(const std::string& text) {
  return absl::StrReplaceAll(
      std::regex_replace(text, std::regex(R"(^(U?IADD3\S* U?R\d+, (U?P\d, )?)(U?PT, )+)"), "$1"),
      {{"LDCU", "ULDC"}, {".64.SYS", ".64"}});
}

TEST_P(Encode, EveryBuilderMeansWhatNvdisasmSays) {
  std::vector<std::pair<Instruction, std::string>> rows = {
      {Nop(), "NOP"},
      {Subtract(kR4, kR9, kUr8), "IADD3 R4, R9, -UR8, RZ"},
      {ShiftRightBy(kR4, kUr8, kR9), "SHF.R.U32.HI R4, RZ, R9, UR8"},
      {ShiftRightBy(kR4, Imm{8}, kR9), "SHF.R.U32.HI R4, RZ, R9, 0x8"},
      {ShiftAdd(kR4, kR9, 8, Imm{-256}), "LEA R4, R9, 0xffffff00, 0x8"},
      {ShiftAdd(kR4, kR9, 0, kUr8), "LEA R4, R9, UR8, 0x0"},
      {MultiplyAddWide(kR4, kR9, kR9, kR6, false), "IMAD.WIDE.U32 R4, R9, R9, R6"},
      {Signed(Setp(kP1, kLt, kR9, kRZ)), "ISETP.LT.AND P1, PT, R9, RZ, PT"},
      {AndUniform(kP1, kP1, kP2), "PLOP3.LUT P1, PT, P1, PT, UP2, 0xa0, 0x0"},
      {FromUniform(kP1, !kP2), "PLOP3.LUT P1, PT, PT, PT, !UP2, 0xaa, 0x0"},
      {IsShared(kP1, kR6), "QSPC.E.S P1, RZ, [R6]"},
      {Mov(kR4, kR9), "MOV R4, R9"},
      {Mov(kR4, kUr8).If(!kP2), "@!P2 MOV R4, UR8"},
      {Mov(kR4, Imm{-2}), "MOV R4, 0xfffffffe"},
      {Select(kR4, kR9, Imm{7}, !kP1), "SEL R4, R9, 0x7, !P1"},
      {Add(kR4, kR9, kUr8, kP1), "IADD3 R4, P1, R9, UR8, RZ"},
      {Add(kR4, kR9, kURZ), "IADD3 R4, R9, URZ, RZ"},
      {LoadConstant(k8, kR4, 0x10, kR9), "LDC.U8 R4, c[0x0][R9+0x10]"},
      {AddCarry(kR4, kR9, kR6, kP1), "IADD3.X R4, R9, R6, RZ, P1, !PT"},
      {MultiplyAdd(kR4, kR9, Imm{-2}, kR6), "IMAD R4, R9, -0x2, R6"},
      {MultiplyAddWide(kR4, kR9, Imm{3}, kR6, true), "IMAD.WIDE R4, R9, 0x3, R6"},
      {MultiplyAddWide(kR4, kR9, Imm{3}, kR6, false), "IMAD.WIDE.U32 R4, R9, 0x3, R6"},
      {ShiftRight(kR4, kR9, 5), "SHF.R.U32.HI R4, RZ, 0x5, R9"},
      {RotateAdd(kR4, kR9, 4, kUr8), "LEA.HI R4, R9, UR8, R9, 0x1c"},
      {Or(kR4, kR9, kR6), "LOP3.LUT R4, R9, R6, RZ, 0xfc, !PT"},
      {Xor(kR4, kR9, kR6), "LOP3.LUT R4, R9, R6, RZ, 0x3c, !PT"},
      {And(kR4, kR9, Imm{15}), "LOP3.LUT R4, R9, 0xf, RZ, 0xc0, !PT"},
      {TestBits(kP1, kR9, Imm{3}, kP2), "LOP3.LUT P1, RZ, R9, 0x3, RZ, 0xc0, P2"},
      {Setp(kP1, kLt, kR9, kUr8), "ISETP.LT.U32.AND P1, PT, R9, UR8, PT"},
      {Setp(kP1, kNe, kR9, kR4, Combine::kOr, !kP2), "ISETP.NE.U32.OR P1, PT, R9, R4, !P2"},
      {SetpHigh(kP1, kGt, kR9, kUr8, Combine::kOr, kP2, kP5),
       "ISETP.GT.U32.OR.EX P1, PT, R9, UR8, P2, P5"},
      {Logic(kP1, kA & ~kB, kP2, kP5), "PLOP3.LUT P1, PT, P2, P5, PT, 0x30, 0x0"},
      {Ballot(kR4, kP2), "VOTE.ANY R4, PT, P2"},
      {SavePredicates(kR4, 0x21), "P2R R4, PR, RZ, 0x21"},
      {RestorePredicates(kR4, 0x21), "R2P PR, R4, 0x21"},
      {ReadSpecial(kR4, SpecialRegister::kLanesBelow), "S2R R4, SR_LTMASK"},
      {ReadTime(kR4), "CS2R R4, SR_GLOBALTIMERLO"},
      {TestAny(kP1, kR4, kR6, kR9), "LOP3.LUT P1, RZ, R4, R6, R9, 0xfe, !PT"},
      {UMov(kUr8, Imm{5}), "UMOV UR8, 0x5"},
      {ToUniform(kUr8, kR9), "R2UR UR8, R9"},
      {UAdd(kUr8, kUr20, Imm{-4}, kP1), "UIADD3 UR8, UP1, UR20, -0x4, URZ"},
      {UAddCarry(kUr8, kUr20, Imm{-1}, kP1), "UIADD3.X UR8, UR20, -0x1, URZ, UP1, !UPT"},
      {UShiftAdd(kUr8, kUr20, 1, Imm{0x300}), "ULEA UR8, UR20, 0x300, 0x1"},
      {UShiftRightBy(kUr8, kUr20, kUr8), "USHF.R.U32.HI UR8, URZ, UR8, UR20"},
      {UAnd(kUr8, kUr20, Imm{0xfc}), "ULOP3.LUT UR8, UR20, 0xfc, URZ, 0xc0, !UPT"},
      {UShiftPairRight(kUr8, kUr20, 8), "ULEA.HI UR8, UR20, 0x0, UR21, 0x18"},
      {USetp(kP1, kGe, kUr8, kURZ), "UISETP.GE.U32.AND UP1, UPT, UR8, URZ, UPT"},
      {USetp(kP1, kGe, kUr8, kUr20), "UISETP.GE.U32.AND UP1, UPT, UR8, UR20, UPT"},
      {UBallot(kUr8, !kP2), "VOTEU.ANY UR8, UPT, !P2"},
      {UMov(kUr8, Imm{4}).If(kP1), "@UP1 UMOV UR8, 0x4"},
      {ULoadConstant(kUr8, 0x37c, kUr20), "ULDC UR8, c[0x0][UR20+0x37c]"},
      {ULoadConstant(kUr8, 0x37c), "ULDC UR8, c[0x0][0x37c]"},
      {ULoadConstantPair(kUr8, 0x230), "ULDC.64 UR8, c[0x0][0x230]"},
      {ULoadConstantPair(kUr8, 8, kUr20), "ULDC.64 UR8, c[0x0][UR20+0x8]"},
      {LoadConstant(k64, kR4, 0x9458), "LDC.64 R4, c[0x0][-0x6ba8]"},
      {LoadConstant(k64, kR4, 0x10, kR9), "LDC.64 R4, c[0x0][R9+0x10]"},
      {LoadFrame(k64, kR4, -8), "LDL.64 R4, [R1+-0x8]"},
      {StoreFrame(k32, -64, kR9), "STL [R1+-0x40], R9"},
      {LoadGlobal(k64, Scope::kCached, kR4, kR6, 16), "LDG.E.64 R4, [R6+0x10]"},
      {LoadGlobal(k32, Scope::kSystem, kR4, kR6, 0), "LDG.E.STRONG.SYS R4, [R6]"},
      {StoreSystem(k64, kR6, 8, kR4), "STG.E.64.STRONG.SYS [R6+0x8], R4"},
      {Atomic(AtomicOperation::kAdd, kR4, kR6, 4, kR9),
       "ATOMG.E.ADD.STRONG.GPU PT, R4, [R6+0x4], R9"},
      {Atomic(AtomicOperation::kExchange, kR4, kR6, 0, kR9),
       "ATOMG.E.EXCH.STRONG.GPU PT, R4, [R6], R9"},
      {IsGlobal(kP1, kR6), "QSPC.E.G P1, RZ, [R6]"},
      {DeviceFence(), "MEMBAR.SC.GPU"},
      {ErrorBarrier(), "ERRBAR"},
      {Exit().If(Pred{2}), "@P2 EXIT"},
  };
  if (architecture_.constant_operands)
    rows.emplace_back(Add(kR4, kR9, Const{0x230}), "IADD3 R4, R9, c[0x0][0x230], RZ");
  if (architecture_.words.workspace_step != 0)
    rows.emplace_back(ReadClusterSize(kR4), "CS2R.32 R4, SR_CgaSize");
  std::vector<Instruction> code;
  code.reserve(rows.size());
  for (const auto& [instruction, text] : rows)
    code.push_back(ForArchitecture(instruction, architecture_));
  const std::vector<test::Listed> listed = test::Disassemble(code, GetParam());
  ASSERT_EQ(listed.size(), rows.size());
  for (size_t i = 0; i < rows.size(); ++i) EXPECT_EQ(Plain(listed[i].text), rows[i].second);
}

TEST_P(Encode, FramesTakeAUniformBase) {
  const std::vector<test::Listed> listed = test::Disassemble(
      std::vector{FrameFrom(kUr20, ForArchitecture(LoadFrame(k64, kR4, -8), architecture_)),
                  FrameFrom(kUr20, ForArchitecture(StoreFrame(k32, -64, kR9), architecture_))},
      GetParam());
  ASSERT_EQ(listed.size(), 2);
  EXPECT_EQ(listed[0].text, "LDL.64 R4, [UR20+-0x8]");
  EXPECT_EQ(listed[1].text, "STL [UR20+-0x40], R9");
}

TEST_P(Encode, BranchesReachTheirTargets) {
  const std::vector<test::Listed> listed =
      test::Disassemble(std::vector{Branch().In(architecture_).SetDisplacement(0x12340),
                                    (GetParam() < 90 ? BranchIfAll : BranchIfAny)(kP2)
                                        .In(architecture_)
                                        .SetDisplacement(-0x20),
                                    Call().In(architecture_).SetDisplacement(0x400),
                                    Return(kR4).In(architecture_).SetDisplacement(-0x40)},
                        GetParam());
  ASSERT_EQ(listed.size(), 4);
  EXPECT_EQ(listed[0].text, "BRA 0x12350");
  EXPECT_EQ(listed[1].text, GetParam() < 90 ? "@P2 BRA.U 0x0" : "@P2 BRA.U.ANY 0x0");
  EXPECT_EQ(listed[2].text, "CALL.REL.NOINC 0x430");
  EXPECT_EQ(listed[3].text, "RET.REL.NODEC R4 0x0");
}

TEST_P(Encode, ProgramCounterIsLoaded) {
  const std::vector<test::Listed> listed = test::Disassemble(
      std::vector{ForArchitecture(LoadProgramCounter(kR4), architecture_)}, GetParam());
  ASSERT_EQ(listed.size(), 1);
  EXPECT_EQ(listed[0].text, GetParam() < 90 ? "LEPC R4" : "LEPC R4, 0x10");
}

TEST(Instruction, RefusesAValueThatDoesNotFit) {
  EXPECT_THROW(LoadConstant(k32, kR4, 0x8000, kR9), std::out_of_range);
}

}  // namespace
}  // namespace cushadow::sass
