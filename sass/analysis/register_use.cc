#include "sass/analysis/register_use.h"

#include <utility>

#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

const RegisterSet kGeneral = ~RegisterSet() >> (kRegisterIds - kFirstUReg);

RegisterSet UnionAfter(const std::array<RegisterSet, kScoreboards + 1>& sets, int mask) {
  RegisterSet all;
  for (size_t i = 0; i < sets.size(); ++i) {
    if ((mask >> i & 1) == 0) all |= sets[i];
  }
  return all;
}

// The live registers at one place in a block. A value that only guarded instructions read is dead
// before a write under the same guard.
class LiveSet {
 public:
  explicit LiveSet(const RegisterSet& live) : always_(live) {}

  RegisterSet All() const {
    RegisterSet all = always_;
    for (const RegisterSet& set : guarded_) all |= set;
    return all;
  }

  void StepBack(const Instruction& instruction, const Effects& effects) {
    const Opcode& opcode = *Describe(instruction);
    // Some instructions read the registers of other threads.
    const bool own_thread =
        !opcode.Is(trait::kUniform | trait::kUniformDest | trait::kMatrix | trait::kOrdered) &&
        instruction.op() != Op::kShfl;
    const Pred guard = own_thread ? instruction.guard() : kPT;
    if (guard != kPT && !opcode.Is(trait::kVagueWidth))
      guarded_[guard.bits()] &= ~(effects.writes & kGeneral);
    const RegisterSet survives = ~effects.kills;
    always_ &= survives;
    for (uint32_t bits = 0; bits < guarded_.size(); ++bits) {
      guarded_[bits] &= survives;
      if (effects.writes[Id(Pred::FromBits(bits))]) always_ |= std::exchange(guarded_[bits], {});
    }
    always_ |= guard == kPT ? effects.reads : effects.reads & ~kGeneral;
    if (guard != kPT) guarded_[guard.bits()] |= effects.reads & kGeneral;
  }

 private:
  RegisterSet always_;
  std::array<RegisterSet, 16> guarded_;  // By the guard's bits.
};

class Liveness {
 public:
  // A call needs what its callee reads and what is live after it. A function must in addition keep
  // whatever is live after any call, which is added only once the rest is known: otherwise every
  // call would seem to need the registers of all the others.
  Liveness(const Kernel& kernel, const FlowGraph& graph)
      : kernel_(kernel), graph_(graph), live_in_(graph.blocks.size()) {
    Solve();
    for (const BasicBlock& block : graph.blocks) {
      if (block.callees.empty()) continue;
      for (const BlockId next : block.successors) after_calls_ |= live_in_[next];
    }
  }

  RegisterSet LiveOut(const BasicBlock& block) const {
    RegisterSet live = block.in_function ? after_calls_ : RegisterSet();
    for (const BlockId next : block.successors) live |= live_in_[next];
    for (const BlockId next : block.callees) live |= live_in_[next];
    return live;
  }

 private:
  void Solve() {
    std::vector<RegisterSet> survives(graph_.blocks.size());
    for (BlockId id = 0; id < graph_.blocks.size(); ++id) {
      survives[id].set();
      LiveSet live({});
      for (Index i = graph_.blocks[id].end; i-- > graph_.blocks[id].begin;) {
        live.StepBack(kernel_.code[i], kernel_.effects[i]);
        survives[id] &= ~kernel_.effects[i].kills;
      }
      live_in_[id] = live.All();
    }
    for (bool changed = true; std::exchange(changed, false);) {
      for (BlockId id = graph_.blocks.size(); id-- > 0;) {
        const RegisterSet live = live_in_[id] | (LiveOut(graph_.blocks[id]) & survives[id]);
        changed |= std::exchange(live_in_[id], live) != live;
      }
    }
  }

  const Kernel& kernel_;
  const FlowGraph& graph_;
  std::vector<RegisterSet> live_in_;
  RegisterSet after_calls_;
};

void Advance(const Instruction& instruction, const Effects& effects, InFlight& state) {
  if (const int waits = instruction.Int(field::kWaitMask); waits != 0) {
    for (int i = 0; i < kScoreboards; ++i) {
      if ((waits >> i & 1) != 0) state.reads[i] = state.writes[i] = {};
    }
  }
  const int on_write = std::min(instruction.Int(field::kWriteScoreboard), InFlight::kUnguarded);
  const int on_read = instruction.Int(field::kReadScoreboard);
  const bool late = Describe(instruction)->Is(trait::kLate) || on_write != InFlight::kUnguarded ||
                    on_read != kNoScoreboard;
  if (late && !instruction.Drains()) {
    state.writes[on_write] |= effects.writes;
    state.reads[on_read < kScoreboards ? on_read : on_write] |= effects.reads & kGeneral;
  } else if (effects.kills.any()) {
    // The compiler has made sure that nothing else is using what it overwrites here.
    const RegisterSet others = ~effects.kills;
    for (RegisterSet& set : state.reads) set &= others;
    for (RegisterSet& set : state.writes) set &= others;
  }
}

bool Merge(const InFlight& from, InFlight& into) {
  const InFlight before = into;
  for (size_t i = 0; i < into.reads.size(); ++i) {
    into.reads[i] |= from.reads[i];
    into.writes[i] |= from.writes[i];
  }
  return into != before;
}

std::vector<InFlight> InFlightAtEntries(const Kernel& kernel, const FlowGraph& graph) {
  std::vector<InFlight> entries(graph.blocks.size());
  std::vector<bool> stale(graph.blocks.size(), true);
  InFlight at_returns;
  for (bool changed = true; std::exchange(changed, false);) {
    for (BlockId id = 0; id < graph.blocks.size(); ++id) {
      const BasicBlock& block = graph.blocks[id];
      const auto flow = [&](const InFlight& state, const std::vector<BlockId>& targets) {
        for (const BlockId target : targets) {
          if (Merge(state, entries[target])) stale[target] = changed = true;
        }
      };
      if (!block.callees.empty()) flow(at_returns, block.successors);
      if (!stale[id]) continue;
      stale[id] = false;
      InFlight state = entries[id];
      for (Index i = block.begin; i < block.end; ++i)
        Advance(kernel.code[i], kernel.effects[i], state);
      flow(state, block.successors);
      flow(state, block.callees);
      if (block.returns) changed |= Merge(state, at_returns);
    }
  }
  return entries;
}

}  // namespace

RegisterSet InFlight::WritesAfter(int mask) const { return UnionAfter(writes, mask); }

RegisterSet InFlight::AnyAfter(int mask) const {
  return UnionAfter(reads, mask) | WritesAfter(mask);
}

std::vector<RegisterUse> FindRegisterUse(const Kernel& kernel, const FlowGraph& graph,
                                         std::span<const Index> places) {
  const Liveness liveness(kernel, graph);
  const std::vector<InFlight> entries = InFlightAtEntries(kernel, graph);
  std::vector<RegisterUse> uses(places.size());
  for (size_t first = 0, last = 0; first < uses.size(); first = last) {
    const BlockId id = graph.block_of[places[first]];
    const BasicBlock& block = graph.blocks[id];
    InFlight state = entries[id];
    for (Index i = block.begin; last < uses.size() && places[last] < block.end; ++i) {
      while (last < uses.size() && places[last] == i) uses[last++].in_flight = state;
      Advance(kernel.code[i], kernel.effects[i], state);
    }
    LiveSet live(liveness.LiveOut(block));
    RegisterSet after;
    Index i = block.end;
    for (size_t place = last; place-- > first;) {
      for (; i > places[place]; --i) {
        if (i - 1 == places[place]) after = live.All();
        live.StepBack(kernel.code[i - 1], kernel.effects[i - 1]);
      }
      uses[place].live_after = after;
      uses[place].live = live.All();
    }
  }
  return uses;
}

}  // namespace cushadow::sass
