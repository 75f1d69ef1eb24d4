// Runs warps: divergence, barriers, exchanges between threads, and the timing checks.

#include <algorithm>
#include <bit>
#include <deque>
#include <fstream>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "machine.h"
#include "sass/analysis/flow_graph.h"
#include "sass/image/bytes.h"
#include "sass/isa/opcodes.h"

namespace cushadow::fake {
namespace {

using namespace sass;  // NOLINT(google-build-using-namespace)
using State = Thread::State;

constexpr Field kConvergenceBarrier{16, 4};
constexpr size_t kSharedBytes = 48 << 10;
constexpr int64_t kMaxSteps = 20'000'000;

// Catches a register that is used while a scoreboard guards it, or sooner than any pipeline allows.
class Timing {
 public:
  void Issue(const Instruction& instruction, uint32_t threads) {
    const Opcode& opcode = *Describe(instruction);
    // The table has a barrier read a register that ours never name.
    const Effects effects = opcode.name == "BAR" ? Effects() : EffectsOf(instruction);
    for (int i = 0; i < kScoreboards; ++i) {
      if ((instruction.Int(field::kWaitMask) >> i & 1) != 0) Retire(i);
    }
    const bool late = opcode.Is(trait::kLate);
    for (const Pending& pending : pending_) {
      if ((pending.threads & threads) == 0) continue;
      if ((pending.writes & effects.reads).any() ||
          (!late && (pending.writes & effects.writes).any())) {
        throw Fault("a register is used before its scoreboard was waited for");
      }
    }
    ForEachId(effects.reads, [&](int id) {
      const bool guard = id == Id(instruction.guard());
      // nvcc lets a wide multiplication begin before the upper word of its addend is ready.
      const bool early = instruction.op() == Op::kImadWide && id % 2 == 1;
      const int least = guard ? 12 : early || (id >= kFirstUReg && id < kFirstPred) ? 2 : 3;
      if (now_ - written_[id] < least) throw Fault("a register is read too soon");
    });
    if (late) {
      // These go through one queue with loads of shared memory.
      const bool shared = instruction.op() == Op::kShfl || opcode.name == "ATOMS";
      const int kind = shared ? static_cast<int>(Op::kLds) : opcode.number;
      pending_.push_back({kind, instruction.Int(field::kWriteScoreboard), effects.writes, threads});
      if (effects.writes.none()) pending_.pop_back();
    } else {
      ForEachId(effects.writes, [&](int id) { written_[id] = now_; });
    }
    if (instruction.Drains()) {
      *this = {};
    } else if (instruction.Int(field::kStall) == 0) {
      throw Fault("an instruction that does not yield has no stall");
    }
    now_ += instruction.Int(field::kStall);
  }

  // Other threads of the warp take over, with registers of their own.
  void Switch() { *this = {}; }

 private:
  struct Pending {
    int opcode, scoreboard;
    RegisterSet writes;
    uint32_t threads;
  };

  // Instructions of one kind finish in order.
  void Retire(int scoreboard) {
    std::bitset<1 << field::kOpcode.width> done;
    for (size_t i = pending_.size(); i-- > 0;) {
      if (pending_[i].scoreboard == scoreboard) done.set(pending_[i].opcode);
      if (done[pending_[i].opcode]) pending_.erase(pending_.begin() + static_cast<ptrdiff_t>(i));
    }
  }

  int64_t now_ = 100;
  std::array<int64_t, kRegisterIds> written_{};
  std::vector<Pending> pending_;
};

// Those that name a number of threads.
struct NamedBarrier {
  uint32_t arrived = 0;
  uint32_t meetings = 0;
};
using NamedBarriers = std::array<NamedBarrier, 16>;

class Warp {
 public:
  Warp(Grid& grid, const Memory& memory, std::vector<std::byte>& shared, NamedBarriers& barriers,
       uint32_t block, uint32_t first_thread)
      : around_{grid, memory, shared, uniform_, block}, barriers_(barriers) {
    for (uint32_t lane = 0; lane < kLanes && first_thread + lane < Volume(grid.threads); ++lane) {
      threads_[lane] = {.stack = std::vector<std::byte>(grid.stack_bytes),
                        .index = first_thread + lane,
                        .next = grid.entry,
                        .state = State::kRunning};
      std::fill_n(threads_[lane].registers.begin(), Id(kRZ), 0xdeadbeef);
    }
  }

  int64_t steps() const { return steps_; }

  // Lets those go on that wait for the whole block. Returns whether there were any.
  bool Release() {
    if (Where([](const Thread& thread) { return thread.state == State::kAtNamedBarrier; }) != 0)
      throw Fault("a named barrier hangs");
    const uint32_t waiting =
        Where([](const Thread& thread) { return thread.state == State::kAtBarrier; });
    Each(waiting, [](Thread& thread) { thread.state = State::kRunning; });
    return waiting != 0;
  }

  // Until every thread has exited or waits at a barrier. Returns whether any ran.
  bool Run() {
    const int64_t before = steps_;
    for (Thread& thread : threads_) {
      if (thread.state == State::kAtNamedBarrier &&
          barriers_[thread.barrier].meetings != thread.meeting)
        thread.state = State::kRunning;
    }
    while (Choose()) {
      const Index at = threads_[std::countr_zero(active_)].next;
      try {
        Step(at);
      } catch (const Unsupported&) {
        throw;
      } catch (const Fault& fault) {
        throw Fault(absl::StrCat(fault.what(), ", at 0x",
                                 absl::Hex((at - around_.grid.entry) * kInstructionBytes)));
      }
    }
    if (Where([](const Thread& thread) { return thread.state == State::kAtJoin; }) != 0)
      throw Fault("a warp hangs");
    return steps_ != before;
  }

 private:
  template <class Test>
  uint32_t Where(Test test) {
    uint32_t mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= test(threads_[lane]) ? 1U << lane : 0;
    return mask;
  }

  bool Among(uint32_t mask, const Thread& thread) const {
    return (mask >> (&thread - threads_.data()) & 1) != 0;
  }

  template <class Body>
  void Each(uint32_t mask, Body body) {
    for (; mask != 0; mask &= mask - 1) body(threads_[std::countr_zero(mask)]);
  }

  // Threads that have parted stay apart until they meet at a join or a barrier, as on the hardware.
  bool Choose() {
    const uint32_t running =
        Where([](const Thread& thread) { return thread.state == State::kRunning; });
    const uint32_t before = active_;
    active_ &= running;
    if (active_ == 0) {
      const uint32_t gone =
          Where([](const Thread& thread) { return thread.state == State::kExited; });
      const uint32_t waiting =
          Where([](const Thread& thread) { return thread.state == State::kAtJoin; });
      for (const Thread& first : threads_) {
        if (!Among(waiting, first)) continue;
        const uint32_t members = first.joins[first.join] & ~gone;
        const uint32_t there =
            Where([&](const Thread& thread) { return thread.join == first.join; });
        if ((members & waiting & there) != members) continue;
        active_ = members;
        Each(active_, [](Thread& thread) { thread.state = State::kRunning; });
        break;
      }
      if (active_ == 0) active_ = running;
      if (active_ == 0) return false;
    }
    const Index at = threads_[std::countr_zero(active_)].next;
    active_ &= Where([&](const Thread& thread) { return thread.next == at; });
    if ((active_ & ~before) != 0) timing_.Switch();
    return true;
  }

  void Step(Index at) {
    if (++steps_ > kMaxSteps) throw Fault("a warp runs for too long");
    const auto instruction =
        Instruction::Decode(around_.grid.code, uint64_t{at} * kInstructionBytes, kSm90);
    const Opcode* opcode = Describe(instruction);
    if (opcode == nullptr) throw Fault("an opcode is unknown");
    around_.opcode = opcode;
    around_.operands = OperandsOf(instruction);
    Each(active_, [](Thread& thread) { ++thread.next; });
    uint32_t enabled = Holding(active_, instruction, field::kGuard);
    timing_.Issue(instruction, enabled);
    if (Steer(instruction, at, enabled) || Exchange(instruction, enabled)) return;
    if (opcode->Is(trait::kUniform | trait::kUniformDest)) enabled &= -enabled;
    Each(enabled, [&](Thread& thread) {
      Lane lane(around_, thread, instruction);
      if (!lane.Access() && !lane.Compute() && !lane.ComputeFloat())
        throw Unsupported(absl::StrCat("cannot run ", opcode->name));
    });
  }

  // Those of `threads` in which the instruction's predicate holds.
  uint32_t Holding(uint32_t threads, const Instruction& instruction, Field predicate) {
    if (Pred::FromBits(instruction.Get(predicate)) == kPT) return threads;
    return Where([&](Thread& thread) {
      return Among(threads, thread) && Lane(around_, thread, instruction).Predicate(predicate);
    });
  }

  void Arrive(Thread& thread, const Instruction& instruction) {
    constexpr Field kThreads{42, 12}, kNumber{54, 4}, kOnlyArrives{77, 1};
    const uint32_t threads = instruction.Get(kThreads);
    thread.state = threads == 0 ? State::kAtBarrier : State::kAtNamedBarrier;
    if (threads == 0) return;
    if (instruction.Has(kOnlyArrives)) thread.state = State::kRunning;
    thread.barrier = instruction.form() == Form::kRegImm
                         ? thread.registers[instruction.Int(field::kSourceB)]
                         : instruction.Get(kNumber);
    NamedBarrier& barrier = barriers_.at(thread.barrier);
    thread.meeting = barrier.meetings;
    if (++barrier.arrived == threads) barrier = {0, barrier.meetings + 1};
  }

  static uint64_t Displaced(const Instruction& instruction, Index at) {
    return kCodeWindow + uint64_t{at + 1} * kInstructionBytes + instruction.Displacement();
  }

  void Jump(Thread& thread, const Lane& lane, uint64_t address) {
    if (address == kAssertFail) {
      std::cerr << "fake driver: thread " << thread.index << ": Assertion failed.\n";
      around_.grid.asserted = true;
      thread.state = State::kExited;
      return;
    }
    if (address == kMalloc || address == kFree) {
      constexpr int kArgument = 4, kLastOfCallee = 15, kReturnAddress = 20;
      Heap& heap = around_.memory.heap();
      const uint64_t block = address == kMalloc ? heap.Allocate(lane.Pair(kArgument)) : 0;
      if (address == kFree) heap.Free(lane.Pair(kArgument));
      for (int id = kArgument; id <= kLastOfCallee; ++id) lane.Register(id) = 0xdeadbeef;
      lane.Register(kArgument) = block;
      lane.Register(kArgument + 1) = block >> 32;
      address = lane.Pair(kReturnAddress);
    }
    if (address - kCodeWindow >= around_.grid.code.size()) throw Fault("a jump leads to no code");
    thread.next = (address - kCodeWindow) / kInstructionBytes;
  }

  bool Steer(const Instruction& instruction, Index at, uint32_t enabled) {
    const std::string_view name = around_.opcode->name;
    if (around_.opcode->Is(trait::kOrdered) && around_.opcode->Is(trait::kPredIn) &&
        name != "BAR") {
      enabled = Holding(enabled, instruction, field::kPredIn);
    }
    const int barrier = instruction.Int(kConvergenceBarrier);
    // Stands for a GPU on which an encoding means something else.
    static const bool broken = getenv("FAKE_DRIVER_IGNORES_WARP_BRANCHES") != nullptr;
    if (name == "BRA" && instruction.Has(field::kBranchIfAny) && enabled != 0)
      enabled = broken ? 0 : active_;
    if (instruction.op() == Op::kCallAbsolute ||
        (name == "RET" && !instruction.HasDisplacement())) {
      if (name == "CALL" && instruction.form() != Form::kRegReg) return false;
      Each(enabled, [&](Thread& thread) {
        const Lane lane(around_, thread, instruction);
        Jump(thread, lane, lane.Pair(instruction.Int(field::kSourceA)));
      });
    } else if (name == "BRA" || name == "RET" || instruction.op() == Op::kCall ||
               instruction.IsJumpTable()) {
      int base = Id(kRZ);
      if (name == "RET" || name == "BRX" || instruction.form() == Form::kRegReg)
        base = instruction.Int(field::kSourceA);
      if (name == "BRXU") base = Id(instruction.Uniform(field::kSourceA));
      Each(enabled, [&](Thread& thread) {
        const Lane lane(around_, thread, instruction);
        Jump(thread, lane, Displaced(instruction, at) + (base == Id(kRZ) ? 0 : lane.Pair(base)));
      });
    } else if (name == "LEPC") {
      Each(enabled, [&](Thread& thread) {
        Lane(around_, thread, instruction).SetResult(Displaced(instruction, at), 2);
      });
    } else if (name == "BPT") {
      if (enabled != 0) throw Stop{CUDA_ERROR_LAUNCH_FAILED};
    } else if (name == "BSSY") {
      Each(enabled, [&](Thread& thread) { thread.joins[barrier] = enabled; });
    } else if (name == "BMOV") {  // A function that recurses keeps its caller's in a register.
      constexpr Field kJoin{24, 4};
      const bool saves = around_.opcode->widths[0] != 0;
      Each(enabled, [&](Thread& thread) {
        uint32_t& join = thread.joins[instruction.Get(kJoin)];
        uint32_t& kept = Lane(around_, thread, instruction)
                             .Register(instruction.Int(saves ? field::kDest : field::kSourceB));
        saves ? kept = std::exchange(join, 0) : join = kept;
      });
    } else if (name == "BREAK") {
      for (Thread& thread : threads_) thread.joins[barrier] &= ~enabled;
    } else if (name == "BSYNC") {
      Each(enabled, [&](Thread& thread) {
        thread.join = barrier;
        if (Among(thread.joins[barrier], thread)) thread.state = State::kAtJoin;
      });
    } else if (name == "EXIT") {
      Each(enabled, [](Thread& thread) { thread.state = State::kExited; });
    } else if (name == "BAR") {
      Each(enabled, [&](Thread& thread) { Arrive(thread, instruction); });
    } else if (name == "WARPSYNC" && instruction.form() == Form::kRegReg) {
      Each(enabled, [&](Thread& thread) {
        if (!Among(thread.registers[instruction.Int(field::kSourceA)], thread))
          throw Stop{CUDA_ERROR_ILLEGAL_INSTRUCTION};
      });
    } else {
      constexpr std::array kIgnored = {"NOP",          "YIELD",   "DEPBAR",       "LDGDEPBAR",
                                       "MEMBAR",       "ERRBAR",  "WARPSYNC",     "FENCE",
                                       "UTMACMDFLUSH", "CCTL",    "UTMACCTL",     "CGAERRBAR",
                                       "ACQBULK",      "PREEXIT", "ENDCOLLECTIVE"};
      return std::ranges::find(kIgnored, name) != kIgnored.end();
    }
    return true;
  }

  bool Exchange(const Instruction& instruction, uint32_t enabled) {
    const auto lane = [&](Thread& thread) { return Lane(around_, thread, instruction); };
    if (instruction.op() == Op::kVote || instruction.op() == Op::kUvote) {
      const uint32_t votes = Holding(enabled, instruction, field::kPredIn);
      constexpr Field kAny{72, 1};
      Each(enabled, [&](Thread& thread) {
        lane(thread).SetResult(votes);
        if (instruction.op() == Op::kVote)
          lane(thread).SetPredicate(field::kPredOut,
                                    instruction.Has(kAny) ? votes != 0 : votes == enabled);
      });
      return true;
    }
    constexpr Field kTransposes{78, 1};
    if (instruction.op() == Op::kStsm && !instruction.Has(kTransposes)) {
      const int first = instruction.Int(field::kSourceB);
      for (int row = 0; enabled != 0 && row < 8 * MatrixCount(instruction); ++row) {
        std::array<uint32_t, 4> words{};
        for (int i = 0; i < 4 && first != Id(kRZ); ++i)
          words[i] = threads_[row % 8 * 4 + i].registers[first + row / 8];
        lane(threads_[row]).StoreRow(words);
      }
      return true;
    }
    if (around_.opcode->name == "ELECT") {
      Each(enabled, [&](Thread& thread) {
        lane(thread).SetPredicate(field::kPredOut, Among(enabled & -enabled, thread));
      });
      return true;
    }
    return (instruction.op() == Op::kShfl && Shuffle(instruction, enabled)) ||
           (around_.opcode->name == "MATCH" && Match(instruction, enabled));
  }

  bool Shuffle(const Instruction& instruction, uint32_t enabled) {
    constexpr Field kMode{58, 2}, kLaneImmediate{53, 5}, kClampImmediate{40, 13},
        kLaneIsImmediate{11, 1}, kClampIsImmediate{10, 1};
    constexpr int kUp = 1, kButterfly = 3;
    const int mode = instruction.Int(kMode);
    if (enabled != UINT32_MAX && mode == kButterfly)
      throw Fault("a warp has split before a shuffle");
    std::array<uint32_t, kLanes> values{};
    for (int i = 0; i < kLanes; ++i)
      values[i] = threads_[i].registers[instruction.Int(field::kSourceA)];
    Each(enabled, [&](Thread& thread) {
      const auto operand = [&](Field is_immediate, Field immediate, Field in_register) {
        return instruction.Has(is_immediate)
                   ? instruction.Int(immediate)
                   : static_cast<int>(thread.registers[instruction.Int(in_register)]);
      };
      const int own = static_cast<int>(thread.index % kLanes);
      const int step = operand(kLaneIsImmediate, kLaneImmediate, field::kSourceB) & 31;
      const int clamp = operand(kClampIsImmediate, kClampImmediate, field::kSourceC);
      const int segment = clamp >> 8 & 31;
      const int limit = (own & segment) | (clamp & 31 & ~segment);
      const int source =
          std::array{(own & segment) | (step & ~segment), own - step, own + step, own ^ step}[mode];
      const bool within = mode == kUp ? source >= limit : source <= limit;
      Lane lane(around_, thread, instruction);
      lane.SetResult(values[within ? source : own]);
      lane.SetPredicate(field::kPredOut, within);
    });
    return true;
  }

  bool Match(const Instruction& instruction, uint32_t enabled) {
    const int source = instruction.Int(field::kSourceA);
    std::array<uint32_t, kLanes> peers{};
    Each(enabled, [&](const Thread& thread) {
      peers[thread.index % kLanes] = enabled & Where([&](const Thread& other) {
                                       return other.registers[source] == thread.registers[source];
                                     });
    });
    Each(enabled, [&](Thread& thread) {
      Lane(around_, thread, instruction).SetResult(peers[thread.index % kLanes]);
    });
    return true;
  }

  std::array<Thread, kLanes> threads_;
  std::array<uint32_t, kRegisterIds> uniform_{};
  Lane::Surroundings around_;
  NamedBarriers& barriers_;
  uint32_t active_ = 0;
  Timing timing_;
  int64_t steps_ = 0;
};

}  // namespace

void Execute(Grid grid, const Memory& memory) {
  constexpr int kLocalWindowWord = 0x20;
  constexpr uint64_t kParameterBase = 0x210;
  Write(grid.parameter_bank, 0, std::array{grid.threads, grid.blocks});
  Write(grid.parameter_bank, kLocalWindowWord, kLocalWindow);
  Write(grid.parameter_bank, kSm90.words.stack_top, kStackTop);
  Write(grid.parameter_bank, kSm90.words.parameter_window, kParameterWindow + kParameterBase);
  Write(grid.parameter_bank, kSm90.words.constant_window, grid.constants);
  int64_t steps = 0;
  for (uint32_t block = 0; block < Volume(grid.blocks); ++block) {
    std::vector<std::byte> shared(kSharedBytes);
    NamedBarriers barriers{};
    std::deque<Warp> warps;
    for (uint32_t first = 0; first < Volume(grid.threads); first += kLanes)
      warps.emplace_back(grid, memory, shared, barriers, block, first);
    for (bool waiting = true; std::exchange(waiting, false);) {
      for (bool ran = true; std::exchange(ran, false);) {
        for (Warp& warp : warps) ran |= warp.Run();
      }
      if (grid.asserted) throw Stop{CUDA_ERROR_ASSERT};
      for (Warp& warp : warps) waiting |= warp.Release();
    }
    for (const Warp& warp : warps) steps += warp.steps();
  }
  if (const char* path = getenv("FAKE_STEPS")) std::ofstream(path, std::ios::app) << steps << "\n";
}

}  // namespace cushadow::fake
