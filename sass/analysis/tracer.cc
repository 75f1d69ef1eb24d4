#include "sass/analysis/tracer.h"

#include <algorithm>

#include "sass/analysis/constant_indices.h"
#include "sass/isa/encode.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

constexpr Lineages::Id kConstant = Lineages::kConstant;
constexpr Lineages::Id kRootless = Lineages::kRootless;
constexpr Lineages::Id kLoaded = Lineages::kLoaded;
constexpr RootId kMemoryRoot = 0;
constexpr size_t kMaxFrameCells = 1024;

Lineages::Id Value(const Cell& cell, Pred guard) {
  return cell.guard == guard.bits() ? cell.if_guard : cell.always;
}

bool IsFrameAccess(const Instruction& instruction) {
  return (instruction.op() == Op::kLdl || instruction.op() == Op::kStl) &&
         instruction.Int(field::kSourceA) == kStackPointer.index &&
         !instruction.Has(field::kHasUReg);
}

int WordCount(const Instruction& instruction) { return std::max(1, DataBytes(instruction) / 4); }

int64_t FrameOffset(const Instruction& instruction, int word) {
  return (instruction.Signed(field::kAddressOffset) & ~3) + int64_t{4} * word;
}

Operand Register(const Instruction& instruction, Field at) {
  const int index = instruction.Int(at);
  return {index == kRZ.index ? Operand::Kind::kZero : Operand::Kind::kRegister, index};
}

bool IsImmediate(const Operand& operand, int64_t value) {
  return operand.kind == Operand::Kind::kImmediate && operand.value == value;
}

bool ReadsBlockIndex(const Instruction& instruction) {
  const auto special = static_cast<SpecialRegister>(instruction.Get(field::kSpecialRegister));
  return special >= SpecialRegister::kBlockX && special <= SpecialRegister::kBlockZ;
}

}  // namespace

Tracer::Tracer(const Kernel& kernel, const FlowGraph& graph, Loads loads)
    : kernel_(kernel), graph_(graph), loads_(loads), roots_{{Root::Kind::kLoaded}} {
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Instruction& instruction = kernel.code[i];
    if (!IsFrameAccess(instruction)) {
      const Effects& effects = kernel.effects[i];
      frame_escapes_ |= effects.reads[sass::Id(kStackPointer)] &&
                        !effects.writes[sass::Id(kStackPointer)] &&
                        instruction.op() != Op::kCallAbsolute;
    } else if (instruction.op() == Op::kStl && frame_cells_.size() < kMaxFrameCells) {
      for (int word = 0; word < WordCount(instruction); ++word) {
        frame_cells_.try_emplace(FrameOffset(instruction, word),
                                 kRegisterIds + frame_cells_.size());
      }
    }
  }
}

Cells Tracer::AtEntry() const { return Cells(kRegisterIds + frame_cells_.size()); }

void Tracer::ForgetFrame(Cells& cells) {
  std::fill(cells.begin() + kRegisterIds, cells.end(), Cell{kLoaded, kLoaded});
}

bool Tracer::Merge(const Cells& from, Cells& into) {
  bool changed = false;
  for (size_t i = 0; i < into.size(); ++i) {
    if (from[i] == into[i]) continue;
    const Cell& old = into[i];
    Cell merged{.always = lineages_.Either(old.always, from[i].always),
                .fixed_by = old.fixed_by == from[i].fixed_by ? old.fixed_by : Cell::kVaries};
    if (old.guard == from[i].guard) merged.guard = old.guard;
    merged.if_guard = merged.guard == Cell::kUnguarded
                          ? merged.always
                          : lineages_.Either(old.if_guard, from[i].if_guard);
    changed |= std::exchange(into[i], merged) != merged;
  }
  return changed;
}

Tracer::Id Tracer::RootLineage(Root::Kind kind, uint32_t place) {
  if (roots_.size() == std::numeric_limits<RootId>::max()) return kRootless;
  const auto [known, fresh] = root_ids_.try_emplace({kind, place}, roots_.size());
  if (fresh) roots_.push_back({kind, place});
  return lineages_.OfRoot(known->second);
}

Tracer::Id Tracer::ConstantWord(int bank, int64_t offset) {
  if (bank == kAddressBank) {
    const auto address = kernel_.bank_addresses.find(offset - 4);
    if (address == kernel_.bank_addresses.end()) return kRootless;
    return RootLineage(Root::Kind::kVariable, address->second.symbol);
  }
  if (bank != 0) return kLoaded;
  const DriverWords words = kernel_.architecture->words;
  const auto within = [&](int first, int count) {
    return first >= 0 && offset >= first && offset < first + 4 * count;
  };
  if (within(words.block_size, 3) || within(words.grid_size, 3) || within(words.stack_top, 1) ||
      within(words.descriptor, 2))
    return kRootless;
  const int64_t place = offset - kernel_.parameter_base;
  if (offset == words.local_window + 4) return RootLineage(Root::Kind::kDriver, Root::kLocalWindow);
  if (place < 0)
    return RootLineage(Root::Kind::kDriver,
                       (offset & ~7) == words.shared_window ? Root::kSharedWindow : 0);
  const bool upper_half = place % 8 == 4 && place + 4 <= kernel_.parameter_bytes;
  return upper_half ? RootLineage(Root::Kind::kParameter, place - 4) : kRootless;
}

Tracer::Id Tracer::Term(const Operand& operand, int word, Pred guard, const Cells& cells) {
  Id value = kConstant;
  if (operand.kind == Operand::Kind::kRegister) {
    value = Value(cells[operand.id + word], guard);
  } else if (operand.kind == Operand::Kind::kConstant) {
    value = ConstantWord(operand.bank, operand.value + int64_t{4} * word);
  } else if (operand.value != 0 && operand.value != -1) {
    value = kRootless;  // Possibly an address that was compiled in.
  }
  return operand.negated ? lineages_.Negated(value, kMemoryRoot) : value;
}

Tracer::Results Tracer::Arithmetic(Index index, const Cells& cells) {
  using enum Op;
  const Instruction& instruction = kernel_.code[index];
  const Pred guard = Describe(instruction)->Is(trait::kUniform) ? kPT : instruction.guard();
  auto [a, b, c] = OperandsOf(instruction);
  const auto term = [&](const Operand& operand, int word = 0) {
    return Term(operand, word, guard, cells);
  };
  const auto sum = [&](Id x, Id y, Id z = kConstant) {
    return lineages_.Sum(lineages_.Sum(x, y), z);
  };
  const bool no_product = a.kind == Operand::Kind::kZero || b.kind == Operand::Kind::kZero;
  const bool wide = IsWide(instruction);
  const Id product = no_product ? kConstant : kRootless;
  switch (instruction.op()) {
    case kMov:
    case kUmov: b.negated = false; return {term(b), wide ? term(b, 1) : kRootless};
    case kSel:
    case kUsel:
    case kFsel:
    case kVimnmx:
    case kImnmx:
    case kUimnmx:
      a.negated = b.negated = false;
      return {lineages_.Either(term(a), term(b)),
              wide ? lineages_.Either(term(a, 1), term(b, 1)) : kRootless};
    case kLop3:
    case kUlop3:
      if (const std::optional<Operand> operand = ComplementedOperand(instruction))
        return {term(*operand)};
      return {kRootless};
    case kIadd3:
    case kUiadd3: return {sum(term(a), term(b), term(c))};
    case kUiadd3Wide: return {kRootless, sum(term(a, 1), term(b, 1), term(c, 1))};
    case kViadd: a.negated = false; return {sum(term(a), term(b))};
    case kLea:
    case kUlea: return {sum(kRootless, term(b))};
    case kImad:
    case kUimad:
      a.negated = IsImmediate(b, -1);
      return {sum(IsImmediate(b, 1) || a.negated ? term(a) : product, term(c))};
    case kImadWide:
    case kUimadWide: return {sum(product, term(c)), sum(product, term(c, 1))};
    case kImadHi: return {sum(product, term(c, 1))};
    case kIadd:
      if (kernel_.architecture->wide_arithmetic)
        return {sum(term(a), term(b)), wide ? sum(term(a, 1), term(b, 1)) : kRootless};
      [[fallthrough]];
    case kHfma2:  // The compiler's other way to load an immediate.
      c.negated = false;
      return {no_product && c.kind == Operand::Kind::kImmediate ? term(c) : kRootless};
    default: return {kRootless, kRootless};
  }
}

Tracer::Results Tracer::LoadConstant(Index index, const Cells& cells) {
  const Instruction& instruction = kernel_.code[index];
  const int bytes = DataBytes(instruction);
  const int bank = instruction.Int(field::kConstantBank);
  const int64_t offset = instruction.ConstantOffset();
  if (bytes < 4) return {kRootless};
  const std::optional<int> by = ConstantIndexOf(instruction);
  if (!by) {
    Results words{};
    for (int i = 0; i < bytes / 4; ++i) words[i] = ConstantWord(bank, offset + int64_t{4} * i);
    return words;
  }
  if (bank != 0 || bytes > 8) return {kLoaded, kLoaded, kLoaded, kLoaded};
  const Id picked = RootLineage(Root::Kind::kIndexed, index);
  if (picked != kRootless && cells[*by].fixed_by == Cell::kVaries) {
    roots_[lineages_[picked].added.front()].same_for_block = false;
  }
  return bytes == 8 ? Results{kRootless, picked} : Results{picked};
}

Tracer::Results Tracer::LoadFrame(const Instruction& instruction, const Cells& cells) {
  Results results{kLoaded, kLoaded, kLoaded, kLoaded};
  if (!IsFrameAccess(instruction) || DataBytes(instruction) < 4) return results;
  for (int word = 0; word < WordCount(instruction); ++word) {
    const auto cell = frame_cells_.find(FrameOffset(instruction, word));
    if (cell == frame_cells_.end()) continue;
    results[word] = Value(cells[cell->second], instruction.guard());
    if (frame_escapes_) results[word] = lineages_.Either(results[word], kLoaded);
  }
  return results;
}

// What the same instruction loaded earlier may still be in use, and is another pointer.
Tracer::Results Tracer::LoadPairs(Index index, Cells& cells) {
  Results results{kLoaded, kLoaded, kLoaded, kLoaded};
  if (loads_ == Loads::kUnnamed || graph_.blocks[graph_.block_of[index]].in_function)
    return results;
  for (int pair = 0; pair < DataBytes(kernel_.code[index]) / 8; ++pair) {
    const Id fresh = RootLineage(Root::Kind::kLoadedPair, 2 * index + pair);
    if (fresh == kRootless) break;
    results[2 * pair + 1] = fresh;
    const RootId root = lineages_[fresh].added.front();
    for (Cell& cell : cells) {
      for (Id* value : {&cell.always, &cell.if_guard}) {
        if (std::ranges::binary_search(lineages_[*value].added, root))
          *value = lineages_.WithLoaded(*value, true);
      }
    }
  }
  return results;
}

Tracer::Results Tracer::Evaluate(Index index, Cells& cells) {
  using enum Op;
  const Instruction& instruction = kernel_.code[index];
  if (const auto address = kernel_.immediate_addresses.find(index);
      address != kernel_.immediate_addresses.end()) {
    if (instruction.op() == kMov || instruction.op() == kUmov) {
      return {RootLineage(Root::Kind::kVariable, address->second.symbol)};
    }
    return {kRootless, kRootless};
  }
  if (Describe(instruction)->Is(trait::kArithmetic)) return Arithmetic(index, cells);
  const auto special = static_cast<SpecialRegister>(instruction.Get(field::kSpecialRegister));
  switch (instruction.op()) {
    case kLdc:
    case kUldc:
    case kUldcIndexed:
    case kLdcu: return LoadConstant(index, cells);
    case kLdl: return LoadFrame(instruction, cells);
    case kLd:
    case kLdg:
    case kLds: return LoadPairs(index, cells);
    case kShfl:
      if (loads_ == Loads::kAsRoots) {
        const Id value = Term(Register(instruction, field::kSourceA), 0, kPT, cells);
        return {value <= Lineages::kTooMany ? value : lineages_.WithLoaded(value, true)};
      }
      [[fallthrough]];
    case kR2urLate:
    case kR2ur:  // Another thread's value, so this thread's guard says nothing.
      return {Term(Register(instruction, field::kSourceA), 0, kPT, cells)};
    case kCs2r:
    case kS2r:
    case kS2ur:
      if (special == SpecialRegister::kZero) return {kConstant, kConstant};
      if (special == SpecialRegister::kSharedWindow)
        return {RootLineage(Root::Kind::kDriver, Root::kSharedWindow)};
      return {kRootless, kRootless, kRootless, kRootless};
    default: return {kLoaded, kLoaded, kLoaded, kLoaded};
  }
}

bool Tracer::SameForBlock(Index index, const Cells& cells) const {
  const Instruction& instruction = kernel_.code[index];
  const Opcode& opcode = *Describe(instruction);
  if (instruction.guard() != kPT) return false;
  if (instruction.op() == Op::kS2r || instruction.op() == Op::kS2ur)
    return ReadsBlockIndex(instruction);
  const bool pure =
      opcode.Is(trait::kArithmetic) || ReadsConstant(instruction) || opcode.name == "R2UR";
  bool same = pure;
  if (pure)
    ForEachId(kernel_.effects[index].reads,
              [&](int id) { same &= cells[id].fixed_by != Cell::kVaries; });
  return same;
}

void Tracer::Assign(Cell& cell, Id value, Pred guard, bool conditional) {
  const Id otherwise = guard == kPT ? cell.always : Value(cell, !guard);
  const Id always = conditional ? lineages_.Either(otherwise, value) : value;
  cell = {.always = always,
          .if_guard = guard == kPT ? always : value,
          .guard = static_cast<uint8_t>(guard.bits())};
}

void Tracer::Step(Index index, Cells& cells) {
  const Instruction& instruction = kernel_.code[index];
  const Opcode& opcode = *Describe(instruction);
  if (instruction.guard() == !kPT) return;
  if (instruction.op() == Op::kLop3) {
    if (const auto exchange = exchanges_.find(index); exchange != exchanges_.end())
      return std::swap(cells[exchange->second.first], cells[exchange->second.second]);
  }

  const bool conditional = instruction.guard() != kPT;
  const bool per_thread = !opcode.Is(trait::kUniform | trait::kUniformDest);
  const Pred guard = per_thread ? instruction.guard() : kPT;

  if (instruction.op() == Op::kStl && IsFrameAccess(instruction)) {
    for (int word = 0; word < WordCount(instruction); ++word) {
      const auto cell = frame_cells_.find(FrameOffset(instruction, word));
      if (cell == frame_cells_.end()) continue;
      const Id stored = Term(Register(instruction, field::kSourceB), word, guard, cells);
      Assign(cells[cell->second], DataBytes(instruction) < 4 ? kRootless : stored, guard,
             conditional);
    }
  }
  const RegisterSet& writes = kernel_.effects[index].writes;
  if (writes.none() || opcode.Is(trait::kMatrix))
    return;  // No pointer comes out of a matrix product.
  const Results results = Evaluate(index, cells);
  const bool same = SameForBlock(index, cells);
  size_t word = 0;
  ForEachId(writes, [&](int id) {
    if (id < kFirstPred) {
      const Id value = word < results.size() ? results[word++] : kRootless;
      Assign(cells[id], value, guard, conditional || opcode.Is(trait::kVagueWidth));
    } else if (id < kFirstUPred) {
      for (Cell& cell : cells) {
        if ((cell.guard & 7) == id - kFirstPred) cell = {cell.always, cell.always, cell.fixed_by};
      }
    }
    cells[id].fixed_by = same ? index : Cell::kVaries;
  });
  if (writes[sass::Id(kStackPointer)]) ForgetFrame(cells);
}

Tracer::Id Tracer::AddressOf(const MemoryAccess& access, const Cells& cells) {
  Id value = kConstant;
  if (access.base_is_pair) {
    const Cell& cell = cells[sass::Id(access.base.high())];
    value = Value(cell, cell.guard == access.condition.bits() ? access.condition : access.guard);
  }
  value = lineages_.Sum(value, cells[sass::Id(access.uniform_base.high())].always);
  if (value == kConstant || value == Lineages::kTooMany) return kRootless;
  return value;
}

Tracer::Id Tracer::ClassOf(Id address) {
  return loads_ == Loads::kAsRoots ? address : lineages_.WithLoaded(address, false);
}

}  // namespace cushadow::sass
