#include "sass/analysis/exchanges.h"

#include "sass/isa/encode.h"

namespace cushadow::sass {
namespace {

// For `x ^= y`, the registers x and y.
std::optional<std::pair<int, int>> XorInto(const Instruction& instruction) {
  if (instruction.op() != Op::kLop3 || instruction.guard() != kPT ||
      instruction.Int(field::kLookupTable) != (kA ^ kB))
    return std::nullopt;
  const auto [a, b, c] = OperandsOf(instruction);
  const int x = instruction.Int(field::kDest);
  if (a.kind != Operand::Kind::kRegister || b.kind != a.kind || a.id == b.id ||
      (x != a.id && x != b.id))
    return std::nullopt;
  return std::pair(x, x == a.id ? b.id : a.id);
}

std::optional<std::pair<int, int>> ExchangeAt(const Kernel& kernel, const FlowGraph& graph,
                                              Index i) {
  const std::optional<std::pair<int, int>> first = XorInto(kernel.code[i]);
  if (!first || i + 2 >= kernel.code.size() || graph.block_of[i] != graph.block_of[i + 2] ||
      XorInto(kernel.code[i + 1]) != std::pair(first->second, first->first) ||
      XorInto(kernel.code[i + 2]) != first)
    return std::nullopt;
  for (const Index each : {i, i + 1, i + 2}) {
    if (kernel.effects[each].writes.count() != 1) return std::nullopt;
  }
  return first;
}

}  // namespace

Exchanges FindExchanges(const Kernel& kernel, const FlowGraph& graph) {
  Exchanges exchanges;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    if (const auto exchange = ExchangeAt(kernel, graph, i); exchange && !exchanges.contains(i))
      exchanges.insert({{i, *exchange}, {i + 1, {}}, {i + 2, {}}});
  }
  return exchanges;
}

}  // namespace cushadow::sass
