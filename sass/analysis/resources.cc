#include "sass/analysis/resources.h"

#include <algorithm>

#include "sass/image/bytes.h"
#include "sass/isa/encode.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

constexpr int kRegisterGranule = 8;
constexpr int kFreeRegisters = 32;  // A multiprocessor has this many for every thread it can hold.
constexpr int kReservedRegisters = 2;  // The top ones, which the hardware uses.
constexpr int kFirstUniformPair = 4;
constexpr Field kRegisterTarget{32, 10};  // Of USETMAXREG.

// Of one register's value. The compiler also moves by multiplying zeros and adding.
bool IsMove(const Instruction& instruction) {
  if (instruction.op() != Op::kMov && instruction.op() != Op::kImad &&
      instruction.op() != Op::kIadd3)
    return false;
  return (EffectsOf(instruction).reads << (kRegisterIds - kFirstPred)).count() == 1;
}

bool HasFrames(const Kernel& kernel) {
  const auto claims = [&](AttributeId id) {
    return kernel.cubin->NumberOf(kernel.symbol, id) > 0U;
  };
  const auto uses_stack = [](const Instruction& each) {
    return each.op() == Op::kLdl || each.op() == Op::kStl || each.op() == Op::kCallAbsolute;
  };
  return claims(AttributeId::kFrameSize) || claims(AttributeId::kMinStackSize) ||
         std::ranges::any_of(kernel.code, uses_stack);
}

// On Blackwell the compiler may park R1 in a special register for a few instructions of plain
// arithmetic, which get no checks. Returns the one that takes R1 back.
std::optional<Index> EndOfParking(const Kernel& kernel, Index begin) {
  const auto moves_r1 = [&](Index at, Op op, const RegisterSet& registers) {
    return kernel.code[at].op() == op && kernel.code[at].guard() == kPT &&
           registers[Id(kStackPointer)];
  };
  if (!moves_r1(begin, Op::kPark, kernel.effects[begin].reads)) return std::nullopt;
  for (Index i = begin + 1; i < kernel.code.size(); ++i) {
    if (moves_r1(i, Op::kUnpark, kernel.effects[i].writes)) return i;
    const Op op = kernel.code[i].op();
    if (op != Op::kCs2r && op != Op::kImad && op != Op::kR2ur) break;
  }
  return std::nullopt;
}

// Whether R1 is a stack pointer throughout. Hand-written kernels use it for data. Compiled code
// with frames loads it first, and may put it back from another register after `alloca`.
bool HasStackPointer(Kernel& kernel, Resources& resources) {
  const bool has_frames = HasFrames(kernel);
  bool before_first_site = true;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    if (const std::optional<Index> end = EndOfParking(kernel, i)) {
      i = *end;
      continue;
    }
    const Instruction& instruction = kernel.code[i];
    Effects& effects = kernel.effects[i];
    before_first_site &= i < kernel.sites.front().index && !instruction.HasDisplacement();
    if (!effects.writes[Id(kStackPointer)]) continue;
    if (LoadsStackTop(instruction)) {
      resources.sets_stack_pointer |= before_first_site;
      continue;
    }
    const bool reserved = has_frames && resources.sets_stack_pointer;
    if (reserved && Describe(instruction)->Is(trait::kVagueWidth)) {
      effects.writes.reset(Id(kStackPointer));  // Its result in R0 is one word.
    } else if (!effects.reads[Id(kStackPointer)] && !(reserved && IsMove(instruction))) {
      return false;
    }
  }
  return true;
}

bool FreeStackPointer(Kernel& kernel) {
  if (std::ranges::any_of(kernel.effects,
                          [](const Effects& effects) { return effects.reads[Id(kStackPointer)]; }))
    return false;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    if (!kernel.effects[i].writes[Id(kStackPointer)]) continue;
    kernel.code[i] = Nop()
                         .In(*kernel.architecture)
                         .Stall(kernel.code[i].Int(field::kStall))
                         .Wait(kernel.code[i].Int(field::kWaitMask));
    kernel.effects[i] = {};
  }
  return true;
}

std::optional<int32_t> FixedStackOffset(const Kernel& kernel) {
  std::optional<int32_t> offset;
  bool at_start = true;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Instruction& instruction = kernel.code[i];
    at_start &= i < kernel.sites.front().index && !instruction.HasDisplacement();
    if (!kernel.effects[i].writes[Id(kStackPointer)]) continue;
    const std::optional<int32_t> step = StackStep(instruction);
    if (at_start && LoadsStackTop(instruction)) {
      offset = 0;
    } else if (at_start && offset && step) {
      *offset += *step;
    } else {
      return std::nullopt;
    }
  }
  return offset;
}

// The compiler says when an instruction has read its registers only if it overwrites one soon.
void GuardLateReads(Kernel& kernel, std::initializer_list<Op> ops) {
  for (Index i = 0; i < kernel.code.size(); ++i) {
    Instruction& instruction = kernel.code[i];
    if (std::ranges::count(ops, instruction.op()) != 0 &&
        (kernel.effects[i].reads << (kRegisterIds - kFirstUReg)).any() &&
        (instruction.Int(field::kReadScoreboard) & instruction.Int(field::kWriteScoreboard)) ==
            kNoScoreboard) {
      instruction.Set(field::kReadScoreboard, kQuietScoreboard).StallAtLeast(2);
    }
  }
}

}  // namespace

RegisterSet Resources::Absent() const {
  RegisterSet absent;
  for (int id = Id(kRZ) - 1; id >= registers && !written[id]; --id) absent.set(id);
  return absent;
}

bool LoadsStackTop(const Instruction& instruction) {
  return ReadsConstant(instruction) && !instruction.Has(field::kConstantBank) &&
         instruction.ConstantOffset() == instruction.architecture().words.stack_top &&
         instruction.guard() == kPT;
}

std::optional<int32_t> StackStep(const Instruction& instruction) {
  const bool adds =
      instruction.form() == Form::kImmReg && instruction.guard() == kPT &&
      instruction.Int(field::kSourceA) == kStackPointer.index &&
      (instruction.op() == Op::kViadd || Describe(instruction)->name == "IADD" ||
       (instruction.op() == Op::kIadd3 && instruction.Int(field::kSourceC) == kRZ.index));
  if (!adds) return std::nullopt;
  return static_cast<int32_t>(instruction.Signed(field::kImmediate));
}

void GuardLateWrites(Kernel& kernel, const RegisterSet& exposed) {
  std::array<uint8_t, 1 << field::kOpcode.width> next_scoreboard{};
  for (Index i = kernel.code.size(); i-- > 0;) {
    Instruction& instruction = kernel.code[i];
    uint8_t& next = next_scoreboard[instruction.Get(field::kOpcode)];
    if (instruction.Int(field::kWriteScoreboard) != kNoScoreboard) {
      next = instruction.Int(field::kWriteScoreboard);
    } else if (Describe(instruction)->Is(trait::kLate) &&
               (kernel.effects[i].writes & exposed).any()) {
      instruction.Set(field::kWriteScoreboard, next);
    }
  }
}

std::optional<Reg> FirstPair(const RegisterSet& set) {
  for (int id = 0; id + 1 < Id(kRZ); id += 2) {
    if (set[id] && set[id + 1]) return Reg{id};
  }
  return std::nullopt;
}

absl::StatusOr<Resources> FindResources(Kernel& kernel, bool leave_r1) {
  Resources resources;
  const bool has_stack_pointer = !leave_r1 && HasStackPointer(kernel, resources);
  if (has_stack_pointer) {
    resources.stack_pointer_is_spare = FreeStackPointer(kernel);
    if (!resources.stack_pointer_is_spare) resources.fixed_stack_offset = FixedStackOffset(kernel);
    if (resources.fixed_stack_offset) GuardLateReads(kernel, {Op::kStl, Op::kLdl});
  }
  // The store that saves a borrowed register follows the kernel's loads and stores, but may pass an
  // operation on an mbarrier.
  GuardLateReads(kernel, {Op::kMbarrier});
  resources.registers =
      std::clamp<int>(RoundUp(kernel.registers, kRegisterGranule), kFreeRegisters, kRZ.index);
  int always_held = resources.registers;
  RegisterSet& written = resources.written;
  RegisterSet& in_matrices = resources.in_matrices;
  RegisterSet& in_async_matrices = resources.in_async_matrices;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Opcode& opcode = *Describe(kernel.code[i]);
    const Effects& effects = kernel.effects[i];
    written |= effects.writes;
    if (opcode.Is(trait::kMatrix)) {
      (opcode.Is(trait::kOrdered) ? in_async_matrices : in_matrices) |=
          effects.reads | effects.writes;
    }
    if (kernel.code[i].op() == Op::kSetMaxReg) {
      resources.registers = kernel.registers;
      always_held = std::min({always_held, kernel.registers, kernel.code[i].Int(kRegisterTarget)});
    }
  }

  RegisterSet held;
  for (int id = 0; id < always_held - kReservedRegisters; ++id) held[id] = id != Id(kStackPointer);
  resources.borrowable = held & ~in_async_matrices;
  RegisterSet left = resources.borrowable;
  for (Reg& pair : resources.slow_path_pairs) {
    std::optional<Reg> found = FirstPair(left & ~written);
    if (!found) found = FirstPair(left);
    if (!found) return absl::UnimplementedError("it has no register to spare");
    pair = *found;
    left.reset(Id(pair)).reset(Id(pair.high()));
  }

  const int uniform_registers = kernel.architecture->uniform_registers;
  for (UReg pair{kFirstUniformPair}; pair.high().index < uniform_registers; pair.index += 2) {
    if (!written[Id(pair)] && !written[Id(pair.high())]) resources.uniform_pairs.push_back(pair);
  }
  // Blackwell's upper ones are taken last.
  std::stable_partition(resources.uniform_pairs.begin(), resources.uniform_pairs.end(),
                        [](UReg pair) { return pair.index >= 62; });
  if (!has_stack_pointer) {
    if (resources.uniform_pairs.empty() || HasFrames(kernel))
      return absl::UnimplementedError("it has no register to spare for a stack pointer");
    resources.uniform_stack_pointer = resources.uniform_pairs.back();
    resources.uniform_pairs.pop_back();
  }
  for (int index = 0; index < kPT.index; ++index) {
    if (written[kFirstUPred + index]) continue;
    resources.uniform_predicate = Pred{index};
    resources.uniform_predicate_is_spare = true;
  }
  return resources;
}

}  // namespace cushadow::sass
