#include "sass/analysis/frame_pointers.h"

#include <algorithm>
#include <set>

#include "sass/analysis/constant_indices.h"
#include "sass/analysis/exchanges.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

// What a register holds.
struct Content {
  enum class Kind : uint8_t {
    kNumber,  // Or a pointer from elsewhere.
    // It may lead from a pointer to another object, since it was loaded, returned or subtracted.
    // Once it is scaled, it is an index.
    kDistance,
    kWindow,   // The lower word of what makes a local address generic.
    kPointer,  // Into the function's frame.
    kUnclear,  // It depends on one of those two in another way.
  };

  Kind kind = Kind::kNumber;
  FramePointer pointer;
  std::optional<int64_t> offset;  // In the frame, until it is a pointer to one variable.

  bool IsNumber() const { return kind <= Kind::kDistance; }
  bool operator==(const Content&) const = default;
};
using enum Content::Kind;

Content Either(const Content& a, const Content& b) {
  if (a == b) return a;
  if (a.IsNumber() && b.IsNumber()) return {kDistance};
  if (a.kind != kPointer || b.kind != kPointer || a.pointer.frame != b.pointer.frame ||
      a.pointer.generic != b.pointer.generic)
    return {kUnclear};
  Content both{kPointer, a.pointer};
  if (a.pointer.variable != b.pointer.variable) both.pointer.variable.reset();
  return both;
}

// Few registers hold pointers, and a kernel may have 100,000 blocks.
class Registers {
 public:
  Content operator[](int id) const {
    if (!marked_[id]) return {distances_[id] ? kDistance : kNumber};
    const auto known = known_.find(id);
    return known != known_.end() ? known->second : Content{kUnclear};
  }

  void Set(int id, const Content& value) {
    if (marked_[id]) known_.erase(id);
    marked_[id] = !value.IsNumber();
    distances_[id] = value.kind == kDistance;
    if (value.kind == kWindow || value.kind == kPointer) known_[id] = value;
  }

  // What a result may be that comes from those registers in any way.
  Content From(const RegisterSet& read) const {
    if ((read & marked_).any()) return {kUnclear};
    return {(read & distances_).any() ? kDistance : kNumber};
  }

  // Returns whether that changed anything.
  bool Merge(const Registers& other) {
    const RegisterSet distances = other.distances_ & ~marked_;
    bool changed = (distances & ~distances_).any();
    distances_ |= distances;
    ForEachId(marked_ | other.marked_, [&](int id) {
      const Content merged = Either((*this)[id], other[id]);
      changed |= merged != (*this)[id];
      Set(id, merged);
    });
    return changed;
  }

 private:
  RegisterSet distances_;
  RegisterSet marked_;  // These hold no numbers.
  std::map<int, Content> known_;
};

// An instruction's result, or the lower word of that, as a sum.
struct Sum {
  std::array<Operand, 3> terms;
  std::array<Operand, 2> factors;  // Of one more term.
  bool is_move = false;
};

std::optional<Sum> SumOf(const Instruction& instruction) {
  using enum Op;
  if (!Describe(instruction)->Is(trait::kArithmetic)) return std::nullopt;
  auto [a, b, c] = OperandsOf(instruction);
  switch (instruction.op()) {
    case kMov:
    case kUmov: b.negated = false; return Sum{.terms = {b}, .is_move = true};
    case kIadd3: return Sum{{a, b, c}};
    case kViadd: a.negated = false; return Sum{{a, b}};
    case kIadd:
      return instruction.architecture().wide_arithmetic ? std::optional(Sum{{a, b}}) : std::nullopt;
    case kLea: return Sum{{b}, {a, c}};
    case kImad:
    case kImadWide:
      if (a.kind == Operand::Kind::kZero) return Sum{.terms = {c}, .is_move = true};
      a.negated = b.value == -1;
      if (b.kind == Operand::Kind::kImmediate && std::abs(b.value) == 1) return Sum{{a, c}};
      return Sum{{c}, {a, b}};
    default: return std::nullopt;
  }
}

class FrameTracer {
 public:
  FrameTracer(const Kernel& kernel, const FlowGraph& graph, const Frames& frames)
      : kernel_(kernel), frames_(frames), exchanges_(FindExchanges(kernel, graph)) {}

  void Step(Index index, Registers& registers) const {
    const Instruction& instruction = kernel_.code[index];
    if (instruction.guard() == !kPT) return;
    if (const auto exchange = exchanges_.find(index); exchange != exchanges_.end()) {
      const auto [x, y] = exchange->second;
      const Content kept = registers[x];
      registers.Set(x, registers[y]);
      return registers.Set(y, kept);
    }
    if (instruction.op() == Op::kCall || instruction.op() == Op::kCallAbsolute)
      return ForgetResults(index, registers);
    const Effects& effects = kernel_.effects[index];
    if (effects.writes.none()) return;
    std::array<Content, 2> results = Evaluate(index, registers);
    ForEachId(effects.writes, [&](int id) {
      if (id >= kFirstPred) return;
      const Content result = std::exchange(results[0], results[1]);
      registers.Set(id, effects.kills[id] ? result : Either(registers[id], result));
    });
    if (!effects.writes[Id(kStackPointer)]) return;
    const Frame& frame = FrameAt(index);
    registers.Set(Id(kStackPointer), frame.bytes != 0 && frame.made_by == index
                                         ? Content{kPointer, {&frame}, 0}
                                         : Content{kUnclear});
  }

 private:
  const Frame& FrameAt(Index index) const { return std::prev(frames_.upper_bound(index))->second; }

  // Unoptimised code has its results in R4 to R15. Other code may have them anywhere.
  void ForgetResults(Index call, Registers& registers) const {
    const bool anywhere = FrameAt(call).variables.empty();
    for (int id = anywhere ? 0 : 4; id < (anywhere ? kFirstPred : 16); ++id) {
      if (id != Id(kStackPointer) && id != Id(kRZ) && id != Id(kURZ))
        registers.Set(id, anywhere ? Either(registers[id], {kDistance}) : Content{kDistance});
    }
  }

  Content ConstantWord(int bank, int64_t offset) const {
    return {bank == 0 && offset == kernel_.architecture->words.local_window ? kWindow : kNumber};
  }

  Content ContentOf(const Operand& operand, const Registers& registers) const {
    Content value;
    if (operand.kind == Operand::Kind::kRegister) value = registers[operand.id];
    if (operand.kind == Operand::Kind::kConstant) value = ConstantWord(operand.bank, operand.value);
    return operand.negated && operand.kind != Operand::Kind::kImmediate ? Either(value, {kDistance})
                                                                        : value;
  }

  // The first word of its result, and each of the others.
  std::array<Content, 2> Evaluate(Index index, const Registers& registers) const {
    const Instruction& instruction = kernel_.code[index];
    const Op op = instruction.op();
    if (ReadsConstant(instruction) && !Describe(instruction)->Is(trait::kArithmetic)) {
      if (ConstantIndexOf(instruction)) return {};
      return {ConstantWord(instruction.Int(field::kConstantBank), instruction.ConstantOffset())};
    }
    Content otherwise = registers.From(kernel_.effects[index].reads);
    if (op == Op::kLdl) otherwise = {kUnclear};  // Anything may have been spilled.
    if (op == Op::kLd || op == Op::kLdg || op == Op::kLds) otherwise = {kDistance};
    if (op == Op::kLop3 && ComplementedOperand(instruction))
      otherwise = Either(otherwise, {kDistance});
    if (op == Op::kShf && otherwise.IsNumber()) otherwise = {kNumber};
    const std::optional<Sum> sum = SumOf(instruction);
    return {sum ? Add(*sum, registers) : otherwise, otherwise};
  }

  Content Add(const Sum& sum, const Registers& registers) const {
    if (sum.is_move) return ContentOf(sum.terms[0], registers);
    bool indexed = false;
    for (const Operand& factor : sum.factors) {
      if (!ContentOf(factor, registers).IsNumber()) return {kUnclear};
      indexed |= factor.kind != Operand::Kind::kZero;
    }
    Content result;
    int64_t constant = 0;
    bool from_stack_pointer = false;
    bool distance = false;
    int windows = 0;
    for (const Operand& term : sum.terms) {
      const Content value = ContentOf(term, registers);
      if (value.kind == kUnclear || (value.kind == kPointer && result.kind == kPointer))
        return {kUnclear};
      if (value.kind == kPointer) {
        result = value;
        from_stack_pointer = term.id == Id(kStackPointer);
      } else if (value.kind == kWindow) {
        ++windows;
      } else if (term.kind == Operand::Kind::kImmediate) {
        constant += static_cast<int32_t>(term.value);
      } else {
        indexed |= term.kind != Operand::Kind::kZero;
        distance |= value.kind == kDistance;
      }
    }
    if (result.kind != kPointer && windows == 0) return {distance ? kDistance : kNumber};
    if (result.kind != kPointer || distance) return {kUnclear};
    FramePointer& pointer = result.pointer;
    // Arguments that take too many registers lie just above the frame, in the caller's.
    if (windows > (pointer.generic ? 0 : 1) ||
        (from_stack_pointer && constant >= pointer.frame->bytes))
      return {kUnclear};
    // Unoptimised code forms one pointer to all of its variables, makes it generic, and adds to
    // that the offset of a variable and nothing else. Any later constant may lead to the variable's
    // end.
    const std::optional<int64_t> before = std::exchange(result.offset, std::nullopt);
    if (before && !indexed) {
      const int64_t offset = *before + constant;
      if (from_stack_pointer || (windows != 0 && constant == 0)) result.offset = offset;
      if (pointer.generic && pointer.frame->variables.contains(offset)) pointer.variable = offset;
    }
    pointer.generic |= windows != 0;
    return result;
  }

  const Kernel& kernel_;
  const Frames& frames_;
  const Exchanges exchanges_;
};

// What the registers hold at the start of each block. Each function is traced by itself.
std::vector<std::optional<Registers>> TraceBlocks(const FlowGraph& graph, const Frames& frames,
                                                  const FrameTracer& tracer) {
  std::vector<std::optional<Registers>> entries(graph.blocks.size());
  std::set<BlockId> pending;
  for (const auto& [first, frame] : frames) {
    const BlockId id = graph.block_of[first];
    entries[id].emplace().Set(Id(kStackPointer), {kUnclear});
    pending.insert(id);
  }
  while (!pending.empty()) {
    const BlockId id = pending.extract(pending.begin()).value();
    const BasicBlock& block = graph.blocks[id];
    Registers registers = entries[id].value();
    for (Index i = block.begin; i < block.end; ++i) tracer.Step(i, registers);
    for (const BlockId next : block.successors) {
      if (entries[next] && !entries[next]->Merge(registers)) continue;
      if (!entries[next]) entries[next] = registers;
      pending.insert(next);
    }
  }
  return entries;
}

}  // namespace

absl::flat_hash_map<Index, FramePointer> TraceFramePointers(const Kernel& kernel,
                                                            const FlowGraph& graph,
                                                            const Frames& frames,
                                                            std::span<const Site> sites) {
  const FrameTracer tracer(kernel, graph, frames);
  std::vector<std::optional<Registers>> states = TraceBlocks(graph, frames, tracer);
  absl::flat_hash_map<Index, FramePointer> pointers;
  Index next = 0;
  for (const Site& site : sites) {
    const BlockId id = graph.block_of[site.index];
    if (!states[id]) continue;
    Registers& registers = *states[id];
    for (next = std::max(next, graph.blocks[id].begin); next < site.index; ++next)
      tracer.Step(next, registers);
    const Content base = registers[Id(site.access.base)];
    if (base.kind == kPointer && registers[Id(site.access.uniform_base)].kind == kNumber &&
        registers[Id(kStackPointer)].pointer.frame == base.pointer.frame &&
        std::cmp_less(site.access.offset, base.pointer.frame->bytes))
      pointers[site.index] = base.pointer;
  }
  return pointers;
}

}  // namespace cushadow::sass
