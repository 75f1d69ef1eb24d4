// One 128-bit SASS instruction, its fields and its registers.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>

#include "sass/image/bytes.h"
#include "sass/isa/architecture.h"

namespace cushadow::sass {

inline constexpr int kInstructionBytes = 16;
inline constexpr int kScoreboards = 6;
inline constexpr int kQuietScoreboard = 5;  // The compiler takes this one last.
inline constexpr int kNoScoreboard = 7;
inline constexpr int kAllScoreboards = 0x3f;
inline constexpr int kMaxStall = 15;

struct Reg {
  int index;
  constexpr Reg high() const { return {index == 255 ? index : index + 1}; }
  bool operator==(const Reg&) const = default;
};
struct UReg {
  int index;
  constexpr UReg high() const { return {index == 95 ? index : index + 1}; }
  bool operator==(const UReg&) const = default;
};
struct Pred {
  int index;
  bool negated = false;
  constexpr Pred operator!() const { return {index, !negated}; }
  constexpr uint32_t bits() const { return index | (negated ? 8 : 0); }
  static constexpr Pred FromBits(uint32_t bits) { return {static_cast<int>(bits & 7), bits >= 8}; }
  bool operator==(const Pred&) const = default;
};
inline constexpr Reg kRZ{255};
inline constexpr Reg kStackPointer{1};
inline constexpr UReg kURZ{95};  // Encoded as the largest value of its field.
inline constexpr Pred kPT{7};

// Registers of all files share one numbering, for the analyses.
inline constexpr int kFirstUReg = 256;
inline constexpr int kFirstPred = 352;
inline constexpr int kFirstUPred = 360;
inline constexpr int kRegisterIds = 368;
using RegisterSet = std::bitset<kRegisterIds>;
constexpr int Id(Reg reg) { return reg.index; }
constexpr int Id(UReg reg) { return kFirstUReg + reg.index; }
constexpr int Id(Pred pred) { return kFirstPred + pred.index; }

template <class Visitor>
void ForEachId(const RegisterSet& set, Visitor visit) {
  for (size_t id = set._Find_first(); id < set.size(); id = set._Find_next(id)) {
    visit(static_cast<int>(id));
  }
}

struct Field {
  int first_bit;
  int width;
};

namespace field {
inline constexpr Field kOpcode{0, 9};
inline constexpr Field kForm{9, 3};  // Which kinds of operand an instruction takes.
inline constexpr Field kGuard{12, 4};
inline constexpr Field kDest{16, 8};
inline constexpr Field kSourceA{24, 8};
inline constexpr Field kSourceB{32, 8};
inline constexpr Field kSourceC{64, 8};
inline constexpr Field kImmediate{32, 32};
inline constexpr Field kConstantOffset{38, 16};
inline constexpr Field kUniformConstantOffset{37, 17};
inline constexpr Field kConstantBank{54, 5};
inline constexpr Field kNegateA{72, 1};
inline constexpr Field kNegateB{63, 1};
inline constexpr Field kNegateC{75, 1};
inline constexpr Field kPredOut{81, 3};
inline constexpr Field kPredOut2{84, 3};
inline constexpr Field kPredIn{87, 4};
inline constexpr Field kPredIn2{77, 4};
inline constexpr Field kPredIn3{68, 4};
inline constexpr Field kThirdIsUniform{67, 1};  // Of PLOP3.
inline constexpr Field kHasUReg{91, 1};
inline constexpr Field kSpecialRegister{72, 8};
inline constexpr Field kWideClock{80, 1};  // CS2R writes a pair.

// Integer arithmetic.
inline constexpr Field kSigned{73, 1};
inline constexpr Field kCarryIn{74, 1};
inline constexpr Field kCompareExtended{72, 1};
inline constexpr Field kCompareCombine{74, 2};
inline constexpr Field kCompare{76, 3};
inline constexpr Field kLookupTable{72, 8};
inline constexpr Field kLeaShift{75, 5};
inline constexpr Field kHighHalf{80, 1};  // Of LEA and SHF.
inline constexpr Field kShiftType{73, 2};
inline constexpr Field kShiftRight{76, 1};
inline constexpr Field kConvertedSize{75, 2};
inline constexpr Field kUnconvertedSize{84, 2};

// Memory.
inline constexpr Field kAddressOffset{40, 24};
inline constexpr Field kCopyOffset{32, 12};  // The global side of LDGSTS.
inline constexpr Field kCopySharedOffset{44, 20};
inline constexpr Field kSharedScale{78, 2};
inline constexpr Field kMatrixCount{72, 2};  // Of LDSM and STSM, as a logarithm.
inline constexpr Field kLoadCondition{64, 4};
inline constexpr Field kAddressIs64{72, 1};
inline constexpr Field kDataType{73, 3};
inline constexpr Field kFloatDataType{73, 4};
inline constexpr Field kMemoryOrder{77, 4};
inline constexpr Field kScope{77,
                              2};  // These two are in its place where the architecture has them.
inline constexpr Field kStrength{79, 2};
inline constexpr Field kZeroFill{82, 1};
inline constexpr Field kAtomicOperation{87, 4};
inline constexpr Field kTellsSuccess{87, 1};    // A shared compare-and-swap gives 1 or 0.
inline constexpr Field kFloatOperation{88, 2};  // Zero for addition.

// Control flow. Displacements count from the next instruction.
inline constexpr Field kBranchLow{16, 8};  // In words, as is the high part.
inline constexpr Field kBranchHigh{34, 48};
inline constexpr Field kBranchMode{32, 2};
inline constexpr Field kBranchIfAny{84, 1};
inline constexpr Field kReturnAbsolute{85, 1};
inline constexpr Field kCollective{86, 1};
inline constexpr Field kReconvergeWords{34, 30};
inline constexpr Field kPcOffsetBytes{24, 58};

// Scheduling.
inline constexpr Field kStall{105, 4};
inline constexpr Field kKeepRunning{109, 1};  // Clear to yield; must be clear for long stalls.
inline constexpr Field kWriteScoreboard{110, 3};
inline constexpr Field kReadScoreboard{113, 3};
inline constexpr Field kWaitMask{116, 6};
inline constexpr Field kReuse{122, 4};
}  // namespace field

// The opcodes that some code refers to. opcodes.cc describes them all.
enum class Op : uint16_t {
  kMov = 0x002,
  kP2r = 0x003,
  kR2p = 0x004,
  kCs2r = 0x005,
  kVote = 0x006,
  kSel = 0x007,
  kFsel = 0x008,
  kIsetp = 0x00c,
  kImnmx = 0x017,
  kHfma2 = 0x031,
  kIadd3 = 0x010,
  kLea = 0x011,
  kLop3 = 0x012,
  kShf = 0x019,
  kPlop3 = 0x01c,
  kImad = 0x024,
  kImadWide = 0x025,
  kImadHi = 0x027,
  kIadd = 0x035,   // With wide arithmetic. Otherwise it is another HFMA2.
  kViadd = 0x036,  // With small matrices, it is an HMMA.
  kImma = 0x037,
  kLdsm = 0x03b,
  kHmma = 0x03c,
  kStsm = 0x044,
  kVimnmx = 0x048,
  kQmma = 0x07a,
  kOmma = 0x07f,
  kUmov = 0x082,
  kUr2up = 0x084,
  kUimnmx = 0x085,
  kUvote = 0x086,
  kUsel = 0x087,
  kUisetp = 0x08c,
  kUiadd3 = 0x090,
  kUlea = 0x091,
  kUlop3 = 0x092,
  kUiadd3Wide = 0x097,
  kUshf = 0x099,
  kUimad = 0x0a4,
  kUimadWide = 0x0a5,
  kUldc = 0x0b9,
  kUldcIndexed = 0x0bb,
  kR2ur = 0x0ca,
  kF2fWide = 0x110,
  kF2iWide = 0x111,
  kI2fWide = 0x112,
  kFrndWide = 0x113,
  kNop = 0x118,
  kS2r = 0x119,
  kBar = 0x11d,
  kCallAbsolute = 0x143,
  kCall = 0x144,
  kBssy = 0x145,
  kBra = 0x147,
  kWarpsync = 0x148,
  kBrx = 0x149,
  kExit = 0x14d,
  kLepc = 0x14e,
  kRet = 0x150,
  kPark = 0x152,  // RPCMOV, in each direction.
  kUnpark = 0x153,
  kBmovFrom = 0x155,
  kBrxUniform = 0x158,
  kBpt = 0x15c,
  kLdg256 = 0x17e,
  kStg256 = 0x17f,
  kLd = 0x180,
  kLdg = 0x181,
  kLdc = 0x182,
  kLdl = 0x183,
  kLds = 0x184,
  kSt = 0x185,
  kStg = 0x186,
  kStl = 0x187,
  kSts = 0x188,
  kShfl = 0x189,
  kAtom = 0x18a,
  kAtomCas = 0x18b,
  kAtoms = 0x18c,
  kAtomsCas = 0x18d,
  kRedg = 0x18e,
  kMembar = 0x192,
  kAtomFloat = 0x1a2,
  kAtomgFloat = 0x1a3,
  kMulticastLoad = 0x1a4,
  kMulticastLoadFloat = 0x1a5,
  kRedgFloat = 0x1a6,
  kMbarrier = 0x1a7,
  kAtomg = 0x1a8,
  kAtomgCas = 0x1a9,
  kQspc = 0x1aa,
  kErrbar = 0x1ab,
  kLdcu = 0x1ac,
  kLdgsts = 0x1ae,
  kTileLoad = 0x1b4,
  kTileStore = 0x1b5,
  kTileReduce = 0x1b6,
  kBulkCopy = 0x1ba,
  kBulkReduce = 0x1bb,
  kR2urLate = 0x1c2,
  kS2ur = 0x1c3,
  kSetMaxReg = 0x1c8,
  kHgmma = 0x1f0,
  kIgmma = 0x1f1,
  kBgmma = 0x1f2,
  kQgmma = 0x1f3,
};

// The kinds of an arithmetic instruction's second and third operands. In the forms that end in
// a non-register, that operand takes field B and the second operand moves to field C.
enum class Form : uint8_t {
  kRegReg = 1,
  kRegImm = 2,
  kRegConst = 3,
  kImmReg = 4,
  kConstReg = 5,
  kURegReg = 6,
  kRegUReg = 7,
};

enum class SpecialRegister : uint8_t {
  kLaneId = 0x00,
  kThreadX = 0x21,
  kBlockX = 0x25,
  kBlockY = 0x26,
  kBlockZ = 0x27,
  kSharedWindow = 0x2f,
  kLocalWindow = 0x34,
  kLanesBelow = 0x39,
  kGlobalTimer = 0x52,
  kBlockInCluster = 0x88,
  kClusterSize = 0x8a,
  kZero = 0xff,
};

inline constexpr int kUserConstantBank = 3;
inline constexpr int kAddressBank = 4;  // Holds the addresses of variables and functions.

// The bits of one instruction, and the architecture that says how to read them.
class Instruction {
 public:
  // Instructions are built for sm_100, whose fields are the widest. See ForArchitecture.
  constexpr Instruction() = default;
  constexpr Instruction(uint64_t low, uint64_t high, const Architecture& architecture = kSm100)
      : low_(low), high_(high), architecture_(&architecture) {}

  static Instruction Decode(std::string_view code, size_t offset,
                            const Architecture& architecture) {
    const auto [low, high] = Read<std::array<uint64_t, 2>>(code, offset);
    return {low, high, architecture};
  }
  constexpr std::array<uint64_t, 2> Encoding() const { return {low_, high_}; }

  constexpr uint64_t Get(Field field) const {
    return static_cast<uint64_t>(bits() >> field.first_bit) & Mask(field);
  }
  constexpr int Int(Field field) const { return static_cast<int>(Get(field)); }
  constexpr bool Has(Field field) const { return Get(field) != 0; }
  constexpr int64_t Signed(Field field) const {
    return static_cast<int64_t>(Get(field) << (64 - field.width)) >> (64 - field.width);
  }

  // Throws std::out_of_range if the value does not fit.
  constexpr Instruction& Set(Field field, uint64_t value) {
    if (value > Mask(field)) throw std::out_of_range("a value does not fit its instruction field");
    const Bits changed =
        (bits() & ~(Bits{Mask(field)} << field.first_bit)) | Bits{value} << field.first_bit;
    return *this = {static_cast<uint64_t>(changed), static_cast<uint64_t>(changed >> 64),
                    *architecture_};
  }
  constexpr Instruction& SetSigned(Field field, int64_t value) {
    const int64_t rest = value >> (field.width - 1);
    return Set(field, rest == 0 || rest == -1 ? value & Mask(field) : UINT64_MAX);
  }

  constexpr const Architecture& architecture() const { return *architecture_; }
  constexpr Instruction& In(const Architecture& architecture) {
    architecture_ = &architecture;
    return *this;
  }

  // A uniform register takes the first bits of a general one's field.
  constexpr UReg Uniform(Field field) const {
    field.width = architecture_->uniform_field_bits();
    return Get(field) == Mask(field) || Int(field) > kURZ.index ? kURZ : UReg{Int(field)};
  }
  constexpr Instruction& SetUniform(Field field, UReg reg) {
    field.width = architecture_->uniform_field_bits();
    return Set(field, reg == kURZ ? Mask(field) : reg.index);
  }

  // Without an index, an offset that looks negative is in the upper half of its bank.
  constexpr int64_t ConstantOffset() const {
    if (op() == Op::kLdcu) return Signed(field::kUniformConstantOffset);
    return HasConstantIndex() ? Signed(field::kConstantOffset) : Int(field::kConstantOffset);
  }

  constexpr Instruction& SetConstantOffset(int64_t offset) {
    if (op() == Op::kLdcu) return SetSigned(field::kUniformConstantOffset, offset);
    return HasConstantIndex() ? SetSigned(field::kConstantOffset, offset)
                              : Set(field::kConstantOffset, offset);
  }
  constexpr Op op() const { return static_cast<Op>(Get(field::kOpcode)); }
  constexpr Form form() const { return static_cast<Form>(Get(field::kForm)); }
  constexpr Pred guard() const { return Pred::FromBits(Get(field::kGuard)); }

  // A global load can have a second predicate, without which it reads nothing.
  constexpr Pred LoadCondition() const {
    if (op() != Op::kLdg || !architecture_->load_conditions) return kPT;
    return Pred::FromBits(Get(field::kLoadCondition) ^ kPT.index);
  }

  constexpr Instruction& If(Pred guard) { return Set(field::kGuard, guard.bits()); }
  constexpr Instruction& Wait(int mask) {
    return Set(field::kWaitMask, Get(field::kWaitMask) | mask);
  }
  constexpr Instruction& Stall(int cycles) {
    if (cycles >= 12 || cycles == 0) Set(field::kKeepRunning, 0).Set(field::kReuse, 0);
    return Set(field::kStall, cycles);
  }
  // The warp goes on only once it has finished. Some compilers have all unoptimised code do so, and
  // then use no scoreboards.
  constexpr bool Drains() const { return !Has(field::kStall) && !Has(field::kKeepRunning); }
  constexpr Instruction& StallAtLeast(int cycles) {
    return Drains() || Int(field::kStall) >= cycles ? *this : Stall(cycles);
  }

  constexpr bool IsJumpTable() const { return op() == Op::kBrx || op() == Op::kBrxUniform; }

  // Whether it names a place in the code, and how many bytes after the next instruction.
  constexpr bool HasDisplacement() const {
    return op() == Op::kBra || op() == Op::kCall || op() == Op::kBssy || IsJumpTable() ||
           (op() == Op::kLepc && architecture_->relative_lepc) ||
           (op() == Op::kRet && !Has(field::kReturnAbsolute)) ||
           (op() == Op::kWarpsync && Has(field::kCollective) && architecture_->relative_lepc);
  }
  constexpr int64_t Displacement() const {
    if (op() == Op::kBssy) return Signed(field::kReconvergeWords) * 4;
    if (op() == Op::kLepc) return Signed(field::kPcOffsetBytes);
    if (!architecture_->split_branch_offsets) return Signed(field::kBranchHigh) * 4;
    return (Signed(field::kBranchHigh) * 256 + Int(field::kBranchLow)) * 4;
  }
  constexpr Instruction& SetDisplacement(int64_t bytes) {
    if (op() == Op::kBssy) return SetSigned(field::kReconvergeWords, bytes / 4);
    if (op() == Op::kLepc) return SetSigned(field::kPcOffsetBytes, bytes);
    if (!architecture_->split_branch_offsets) return SetSigned(field::kBranchHigh, bytes / 4);
    return Set(field::kBranchLow, bytes / 4 & 0xff).SetSigned(field::kBranchHigh, bytes / 4 >> 8);
  }

  bool operator==(const Instruction&) const = default;

 private:
  using Bits = unsigned __int128;

  constexpr bool HasConstantIndex() const {
    return op() == Op::kUldcIndexed || (op() == Op::kLdc && Int(field::kSourceA) != kRZ.index);
  }

  static constexpr uint64_t Mask(Field field) { return (uint64_t{1} << field.width) - 1; }
  constexpr Bits bits() const { return Bits{high_} << 64 | low_; }

  uint64_t low_ = 0;
  uint64_t high_ = 0;
  const Architecture* architecture_ = &kSm100;
};

inline std::string Encode(std::span<const Instruction> code) {
  std::string bytes;
  bytes.reserve(code.size() * kInstructionBytes);
  for (const Instruction& each : code) Append(bytes, each.Encoding());
  return bytes;
}

}  // namespace cushadow::sass
