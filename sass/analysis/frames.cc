#include "sass/analysis/frames.h"

#include <algorithm>
#include <bit>
#include <set>

#include "sass/image/bytes.h"
#include "sass/isa/encode.h"

namespace cushadow::sass {
namespace {

constexpr uint32_t kTopAlignment = 16;

// To a multiple of what the instruction rounds the stack pointer down, if it does.
std::optional<uint32_t> StackRounding(const Instruction& instruction) {
  const uint32_t multiple = -static_cast<uint32_t>(instruction.Get(field::kImmediate));
  const bool rounds =
      instruction.op() == Op::kLop3 && instruction.form() == Form::kImmReg &&
      instruction.guard() == kPT && instruction.Int(field::kSourceA) == kStackPointer.index &&
      instruction.Int(field::kLookupTable) == (kA & kB) && std::has_single_bit(multiple);
  return rounds ? std::optional(multiple) : std::nullopt;
}

Frame FrameOf(const Kernel& kernel, const BasicBlock& entry) {
  Frame frame;
  for (Index i = entry.begin; i < entry.end; ++i) {
    const Instruction& each = kernel.code[i];
    if (!kernel.effects[i].writes[Id(kStackPointer)]) continue;
    const int64_t growth = -int64_t{StackStep(each).value_or(0)};
    if (LoadsStackTop(each)) {
      frame = {.alignment = kTopAlignment};
    } else if (growth > 0 && frame.bytes + growth <= kMostLocalBytes) {
      frame.bytes += growth;
      frame.alignment = std::min<int64_t>(frame.alignment, growth & -growth);
    } else if (const std::optional<uint32_t> multiple = StackRounding(each)) {
      frame.alignment = std::max(frame.alignment, *multiple);
    } else {
      break;
    }
    frame.made_by = i;
  }
  return frame;
}

// Only unoptimised code has these.
bool MovesToItself(const Instruction& instruction) {
  return instruction.op() == Op::kMov && instruction.form() == Form::kRegReg &&
         instruction.Get(field::kDest) == instruction.Get(field::kSourceB);
}

void AddVariables(const Kernel& kernel, Frames& frames) {
  if (std::ranges::none_of(kernel.code, MovesToItself)) return;
  FrameVariables all = ReadFrameVariables(*kernel.cubin);
  auto end = kernel.code.end();
  for (auto each = frames.rbegin(); each != frames.rend(); ++each) {
    auto& [first, frame] = *each;
    const auto begin = kernel.code.begin() + first;
    if (std::none_of(begin, std::exchange(end, begin), MovesToItself)) continue;
    const Part& part = kernel.PartOf(first);
    for (const FrameVariable& variable :
         all[{part.section, uint64_t{first - part.first} * kInstructionBytes}]) {
      const int64_t offset = frame.bytes + variable.offset;
      if (offset < 0 || offset + variable.bytes > frame.bytes) continue;
      FrameVariable& largest = frame.variables[offset];
      if (variable.bytes > largest.bytes) largest = variable;
    }
  }
}

// Whether a function may call itself, also through others.
bool MayRecurse(const Kernel& kernel, const Frames& frames) {
  const auto function_of = [&](Index index) { return std::prev(frames.upper_bound(index))->first; };
  std::set<std::pair<Index, Index>> calls;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (each.op() == Op::kCall && each.form() == Form::kRegReg) return true;
    if (!each.HasDisplacement() || each.op() == Op::kRet || kernel.indirect_targets.contains(i))
      continue;
    const Index target = TargetOf(each, i);
    if (frames.contains(target) || function_of(i) != function_of(target))
      calls.emplace(function_of(i), function_of(target));
  }
  // What is left once the calls of functions that call nothing have gone is a cycle.
  for (size_t before = 0; std::exchange(before, calls.size()) != calls.size();) {
    std::set<Index> callers;
    for (const auto& [caller, callee] : calls) callers.insert(caller);
    std::erase_if(calls, [&](const auto& each) { return !callers.contains(each.second); });
  }
  return !calls.empty();
}

// A function must return with the stack pointer that it was given.
bool RestoresStackPointer(const Kernel& kernel, const BasicBlock& block, Index write) {
  return block.returns && !block.conditional &&
         std::none_of(kernel.effects.begin() + write + 1, kernel.effects.begin() + block.end,
                      [](const Effects& each) { return each.writes[Id(kStackPointer)]; });
}

}  // namespace

Frames FindFrames(const Kernel& kernel, const FlowGraph& graph) {
  Frames frames;
  for (const Part& part : kernel.parts) frames[part.first];
  for (const BlockId entry : graph.functions) frames[graph.blocks[entry].begin];
  for (auto& [first, frame] : frames) {
    const BasicBlock& entry = graph.blocks[graph.block_of[first]];
    if (entry.begin == first) frame = FrameOf(kernel, entry);
  }
  AddVariables(kernel, frames);
  return frames;
}

std::optional<uint32_t> StackBytes(const Kernel& kernel, const FlowGraph& graph,
                                   const Frames& frames) {
  if (!kernel.stray_calls.empty() || MayRecurse(kernel, frames)) return std::nullopt;
  int64_t bytes = 0;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    if (!kernel.effects[i].writes[Id(kStackPointer)] || LoadsStackTop(kernel.code[i])) continue;
    const BasicBlock& block = graph.blocks[graph.block_of[i]];
    const std::optional<int32_t> step = StackStep(kernel.code[i]);
    if (step >= 0 || RestoresStackPointer(kernel, block, i)) continue;
    const std::optional<uint32_t> multiple = StackRounding(kernel.code[i]);
    // Any later one may be an alloca in a loop.
    if ((!step && !multiple) || !frames.contains(block.begin)) return std::nullopt;
    bytes += step ? -int64_t{*step} : *multiple - 1;
  }
  if (bytes > kMostLocalBytes) return std::nullopt;
  return RoundUp(bytes, kTopAlignment);
}

}  // namespace cushadow::sass
