// The effect of one instruction on what provenance.cc knows about registers.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sass/analysis/exchanges.h"
#include "sass/analysis/flow_graph.h"
#include "sass/analysis/kernel.h"
#include "sass/analysis/lineage.h"
#include "sass/analysis/provenance.h"

namespace cushadow::sass {

// What a register, or a word of the stack frame, may hold.
struct Cell {
  static constexpr Index kVaries = UINT32_MAX;
  static constexpr uint8_t kUnguarded = kPT.bits();

  Lineages::Id always = Lineages::kConstant;
  Lineages::Id if_guard = Lineages::kConstant;  // In threads where `guard` holds.
  Index fixed_by = kVaries;  // The one instruction that gave it a value common to the whole block.
  uint8_t guard = kUnguarded;

  bool operator==(const Cell&) const = default;
};

// Registers by their id, then the words of the current function's frame.
using Cells = std::vector<Cell>;

class Tracer {
 public:
  Tracer(const Kernel& kernel, const FlowGraph& graph, Loads loads);

  Cells AtEntry() const;
  void Step(Index index, Cells& cells);
  Lineages::Id AddressOf(const MemoryAccess& access, const Cells& cells);
  // What the addresses of one class have in common.
  Lineages::Id ClassOf(Lineages::Id address);

  // Returns whether `into` changed.
  bool Merge(const Cells& from, Cells& into);
  static void ForgetFrame(Cells& cells);

  const Lineages& lineages() const { return lineages_; }
  const std::vector<Root>& roots() const { return roots_; }

 private:
  using Id = Lineages::Id;
  using Results = std::array<Id, 4>;

  Id RootLineage(Root::Kind kind, uint32_t place);
  Id ConstantWord(int bank, int64_t offset);
  Id Term(const Operand& operand, int word, Pred guard, const Cells& cells);
  Results Arithmetic(Index index, const Cells& cells);
  Results LoadConstant(Index index, const Cells& cells);
  Results LoadFrame(const Instruction& instruction, const Cells& cells);
  Results LoadPairs(Index index, Cells& cells);
  Results Evaluate(Index index, Cells& cells);
  bool SameForBlock(Index index, const Cells& cells) const;
  void Assign(Cell& cell, Id value, Pred guard, bool conditional);

  const Kernel& kernel_;
  const FlowGraph& graph_;
  const Loads loads_;
  Lineages lineages_;
  std::vector<Root> roots_;
  absl::flat_hash_map<std::pair<Root::Kind, uint32_t>, RootId> root_ids_;
  absl::flat_hash_map<int64_t, int> frame_cells_;  // By offset from the stack pointer.

  const Exchanges exchanges_ = FindExchanges(kernel_, graph_);
  bool frame_escapes_ = false;  // Then any store may change it.
};

}  // namespace cushadow::sass
