#include "sass/emit/assembler.h"

#include <algorithm>
#include <stdexcept>

#include "sass/isa/encode.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

constexpr int kLoadScoreboard = 0;
constexpr int kStoreScoreboard = 1;
constexpr int kScoreboardDelay = 2;  // Before a wait can see that a scoreboard was set.
constexpr int kGuardLatency = 13;

// A predicate that steers an instruction is read much earlier than one that is an operand.
bool ReadsEarly(int id, const Instruction& reader) {
  const bool operand_only = (Describe(reader)->Is(trait::kArithmetic) && reader.op() != Op::kP2r) ||
                            reader.op() == Op::kPlop3;
  return !operand_only || id == Id(reader.guard());
}

}  // namespace

Assembler::Label Assembler::NewLabel() { return LabelAt(0); }

Assembler::Label Assembler::LabelAt(Index position) {
  positions_.push_back(position);
  return static_cast<Label>(positions_.size() - 1);
}

void Assembler::Bind(Label label) {
  if (const int waits = TakeWaits(); waits != 0) Append(Nop().Wait(waits), {}, {});
  positions_[static_cast<size_t>(label)] = size();
  at_label_ = true;
}

void Assembler::AssumeRecentWrites(const RegisterSet& registers) {
  constexpr int kBranchCycles = 6;  // The least between a producer and a taken branch's target.
  ForEachId(registers, [&](int id) {
    writes_[id] = {std::max(writes_[id].cycle, now_ - kBranchCycles), Producer::kUnknown};
  });
}

Assembler::Producer Assembler::ProducerOf(const Instruction& instruction) {
  const Opcode& opcode = *Describe(instruction);
  if (opcode.name == "ULDC" || opcode.name == "UMOV") return Producer::kUniformLoad;
  if (opcode.Is(trait::kUniform)) return Producer::kUniformMath;
  if (opcode.Is(trait::kUniformDest)) return Producer::kToUniform;
  return opcode.Is(trait::kLongLatency | trait::kMatrix) ? Producer::kSlow : Producer::kInteger;
}

// No figure here is less than the least distance that NVIDIA's compiler leaves on sm_90.
int Assembler::Latency(int id, const Instruction& reader) const {
  const Producer producer = writes_[id].producer;
  const Opcode& opcode = *Describe(reader);
  if (id < kFirstUReg) {
    if (reader.op() == Op::kR2ur) return kGuardLatency;
    return producer == Producer::kInteger ? 6 : 11;
  }
  if (id >= kFirstUPred) return id - kFirstUPred == reader.guard().index ? kGuardLatency : 7;
  if (id >= kFirstPred) {
    if (producer == Producer::kSlow) return kGuardLatency + 1;
    if (ReadsEarly(id, reader)) return kGuardLatency;
    return producer == Producer::kInteger ? 5 : 7;
  }
  const bool arithmetic = opcode.Is(trait::kArithmetic);
  switch (producer) {
    case Producer::kUniformLoad: return arithmetic && !opcode.Is(trait::kUniform) ? 2 : 5;
    case Producer::kUniformMath: return arithmetic ? 7 : 12;
    default: return kMaxStall + 1;
  }
}

void Assembler::StallFor(int cycles) {
  while (cycles > 0) {
    const int stall = at_label_ ? kMaxStall : code_.back().Int(field::kStall);
    if (stall == kMaxStall || stall == 0) {
      Append(Nop(), {}, {});
      --cycles;
      continue;
    }
    const int more = std::min(cycles, kMaxStall - stall);
    code_.back().Stall(stall + more);
    now_ += more;
    cycles -= more;
  }
}

void Assembler::Delay(Instruction& instruction, const Effects& effects) {
  for (int i = 0; i < kScoreboards; ++i) {
    const RegisterSet conflicts =
        (late_writes_[i] & (effects.reads | effects.writes)) | (late_reads_[i] & effects.writes);
    if (conflicts.any()) instruction.Wait(1 << i);
    if ((instruction.Int(field::kWaitMask) >> i & 1) != 0) late_reads_[i] = late_writes_[i] = {};
  }
  int64_t ready = now_;
  const int margin = architecture_.tried ? 0 : 2;
  const auto after_write = [&](int id) {
    ready = std::max(ready, writes_[id].cycle + Latency(id, instruction) + margin);
  };
  ForEachId(effects.reads, after_write);
  // A faster pipeline must not overtake a slower one's write to the same register.
  ForEachId(effects.writes, [&](int id) {
    const Producer earlier = writes_[id].producer;
    const bool in_order =
        earlier == Producer::kUnknown ||
        (earlier == ProducerOf(instruction) && !Describe(instruction)->Is(trait::kLate));
    if (!in_order)
      ready = std::max(ready, writes_[id].cycle + (earlier == Producer::kSlow ? 11 : 7));
  });
  // Nor may a load overwrite what the previous instruction has yet to read.
  const bool early_write =
      Describe(instruction)->Is(trait::kLate) || instruction.op() == Op::kUldcIndexed;
  if (early_write && !code_.empty())
    ready = std::max(ready, now_ + 2 - code_.back().Int(field::kStall));
  if (instruction.Has(field::kWaitMask) && !code_.empty() &&
      (code_.back().Int(field::kWriteScoreboard) & code_.back().Int(field::kReadScoreboard)) !=
          kNoScoreboard) {
    ready = std::max(ready, now_ + kScoreboardDelay - code_.back().Int(field::kStall));
  }
  DropReuse();
  StallFor(static_cast<int>(ready - now_));
}

// The operand cache is only good for the very next instruction that the compiler had in mind.
void Assembler::DropReuse() {
  if (!code_.empty()) code_.back().Set(field::kReuse, 0);
}

int Assembler::TakeWaits() {
  int mask = 0;
  for (int i = 0; i < kScoreboards; ++i) {
    if ((late_reads_[i] | late_writes_[i]).any()) mask |= 1 << i;
  }
  late_reads_ = late_writes_ = {};
  return mask;
}

void Assembler::Append(const Instruction& instruction, const Effects& effects,
                       std::optional<Label> target) {
  if (target) fixups_.push_back({size(), *target});
  code_.push_back(instruction);
  // A result with a scoreboard is ready as soon as it has been waited for.
  const Write write =
      Describe(instruction)->Is(trait::kLate) ? Write() : Write{now_, ProducerOf(instruction)};
  ForEachId(effects.writes, [&](int id) {
    if (instruction.guard() == kPT || write.producer != Producer::kInteger ||
        writes_[id].cycle + kMaxStall < now_) {
      writes_[id] = write;
    } else {  // In some threads the earlier write stands, and it may be the slower one.
      writes_[id].cycle = std::max(writes_[id].cycle, write.cycle);
    }
  });
  now_ += std::max(1, instruction.Int(field::kStall));
  at_label_ = false;
}

void Assembler::Copy(Instruction instruction, const Effects& effects, std::optional<Label> target) {
  Append(instruction.Wait(TakeWaits()), effects, target);
}

void Assembler::Emit(Instruction instruction, std::optional<Label> target) {
  if (!architecture_.branch_if_any && instruction.op() == Op::kBra &&
      instruction.Has(field::kBranchIfAny)) {
    const Label none = NewLabel();  // There a warp can only branch if all of its threads agree.
    Emit(BranchIfAll(!instruction.guard()).Wait(instruction.Int(field::kWaitMask)), none);
    Emit(Branch(), target);
    return Bind(none);
  }
  instruction = ForArchitecture(instruction, architecture_);
  if (stack_pointer_ && (instruction.op() == Op::kLdl || instruction.op() == Op::kStl))
    instruction = FrameFrom(*stack_pointer_, instruction);
  const Effects effects = EffectsOf(instruction);
  if (((effects.reads | effects.writes) & absent_).any())
    throw std::out_of_range("a check would use a register that the kernel lacks");
  const bool jumps = instruction.HasDisplacement();
  if (jumps) instruction.Wait(TakeWaits());
  Delay(instruction, effects);
  if (Describe(instruction)->Is(trait::kLate)) {
    const bool load = effects.writes.any();
    int scoreboard = instruction.Int(field::kWriteScoreboard);
    if (scoreboard == kNoScoreboard) scoreboard = load ? kLoadScoreboard : kStoreScoreboard;
    instruction.Set(field::kWriteScoreboard, kNoScoreboard)
        .Set(load ? field::kWriteScoreboard : field::kReadScoreboard, scoreboard)
        .Stall(kScoreboardDelay);
    late_reads_[scoreboard] |= effects.reads & ~(~RegisterSet() << kFirstPred);
    late_writes_[scoreboard] |= effects.writes;
  }
  Append(instruction, effects, target);
}

void Assembler::EmitAccess(Instruction access) {
  const Effects effects = EffectsOf(access);
  Delay(access.Wait(TakeWaits()), effects);
  if (access.Int(field::kReadScoreboard) == kNoScoreboard) {
    const bool taken = access.Int(field::kWriteScoreboard) == kStoreScoreboard;
    access.Set(field::kReadScoreboard, taken ? kLoadScoreboard : kStoreScoreboard);
  }
  late_reads_[access.Int(field::kReadScoreboard)] |= effects.reads;
  Append(access.StallAtLeast(kScoreboardDelay), effects, {});
}

void Assembler::EmitOffsetOf(Reg dest, Label label) { Emit(Mov(dest, Imm{0}), label); }

void Assembler::Settle() {
  if (const int waits = TakeWaits(); waits != 0) Append(Nop().Wait(waits), {}, {});
  int64_t latest = now_ - kGuardLatency;
  for (const Write& write : writes_) latest = std::max(latest, write.cycle);
  StallFor(static_cast<int>(latest + kGuardLatency - now_));
}

std::vector<Instruction> Assembler::Finish() && {
  for (const auto& [at, label] : fixups_) {
    const int64_t position = PositionOf(label);
    if (code_[at].op() == Op::kMov) {
      code_[at].Set(field::kImmediate, position * kInstructionBytes);
    } else {
      code_[at].In(architecture_).SetDisplacement((position - at - 1) * kInstructionBytes);
    }
  }
  // The instruction cache reads ahead, in lines of eight.
  code_.resize((code_.size() + 16 + 7) / 8 * 8, Nop());
  return std::move(code_);
}

}  // namespace cushadow::sass
