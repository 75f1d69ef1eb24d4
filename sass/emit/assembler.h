#pragma once

#include <array>
#include <optional>
#include <vector>

#include "sass/analysis/kernel.h"
#include "sass/isa/effects.h"
#include "sass/isa/instruction.h"

namespace cushadow::sass {

// Lays out a twin's code: the original's instructions as they were scheduled, and ours with the
// stalls and scoreboards that they need. The hardware has no interlocks; a missing stall reads an
// old value.
class Assembler {
 public:
  enum class Label : uint32_t {};

  // Our accesses to the frame go through `stack_pointer`, if there is one, in place of R1.
  // Emit throws std::out_of_range for an instruction that uses any of the `absent` registers.
  Assembler(const Architecture& architecture, std::optional<UReg> stack_pointer,
            const RegisterSet& absent)
      : architecture_(architecture), stack_pointer_(stack_pointer), absent_(absent) {}

  Label NewLabel();
  Label LabelAt(Index position);
  void Bind(Label label);
  Index PositionOf(Label label) const { return positions_[static_cast<size_t>(label)]; }
  Index size() const { return code_.size(); }

  // Says that control can arrive here by a branch, with writes to these registers still on the way.
  void AssumeRecentWrites(const RegisterSet& registers = ~RegisterSet());

  // One of the original's instructions, which is trusted to follow its predecessors correctly.
  void Copy(Instruction instruction, const Effects& effects, std::optional<Label> target = {});

  // One of ours. Instructions of variable latency use scoreboards 0 and 1, unless they name
  // another.
  void Emit(Instruction instruction, std::optional<Label> target = {});

  // An access of the original's on our registers, which keeps its scoreboards.
  void EmitAccess(Instruction access);

  // Loads the byte offset of `label`.
  void EmitOffsetOf(Reg dest, Label label);

  // Lets everything that we emitted finish, before the original's code or a jump to it.
  void Settle();

  void StallFor(int cycles);

  std::vector<Instruction> Finish() &&;

 private:
  enum class Producer : uint8_t {
    kInteger,
    kSlow,
    kUniformLoad,
    kUniformMath,
    kToUniform,
    kUnknown
  };
  struct Write {
    int64_t cycle = -kMaxStall * 2;
    Producer producer = Producer::kInteger;
  };
  struct Fixup {
    Index at;
    Label label;
  };

  static Producer ProducerOf(const Instruction& instruction);
  int Latency(int id, const Instruction& reader) const;
  void Delay(Instruction& instruction, const Effects& effects);
  void Append(const Instruction& instruction, const Effects& effects, std::optional<Label> target);
  int TakeWaits();
  void DropReuse();

  const Architecture& architecture_;
  const std::optional<UReg> stack_pointer_;
  const RegisterSet absent_;
  std::vector<Instruction> code_;
  std::vector<Index> positions_;
  std::vector<Fixup> fixups_;
  int64_t now_ = 0;       // When the next instruction can issue.
  bool at_label_ = true;  // Then a longer stall on the previous instruction would not do.
  std::array<Write, kRegisterIds> writes_;
  std::array<RegisterSet, kScoreboards> late_reads_;  // Of our instructions only.
  std::array<RegisterSet, kScoreboards> late_writes_;
};

}  // namespace cushadow::sass
