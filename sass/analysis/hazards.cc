#include "sass/analysis/hazards.h"

#include <algorithm>
#include <array>

#include "sass/analysis/constant_indices.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

bool UsesSpecialMemory(const Instruction& instruction) {
  constexpr std::array kBeginnings = {"TEX",   "TLD",  "TXD",  "SU",  "SYNCS", "ARRIVES", "STAS",
                                      "REDAS", "UTMA", "UBLK", "UTC", "LDTM",  "STTM",    "UMEM"};
  const Opcode& opcode = *Describe(instruction);
  return ConstantIndexOf(instruction) || opcode.name.ends_with("GMMA") ||
         std::ranges::any_of(kBeginnings,
                             [&](const char* each) { return opcode.name.starts_with(each); });
}

// Whether a thread can come back to the instruction, as far as its function's branches show.
bool MayRepeat(const FlowGraph& graph, Index index) {
  const BasicBlock& block = graph.blocks[graph.block_of[index]];
  return block.loop_depth > 0 || block.in_function;
}

}  // namespace

Hazards HazardsOf(const Kernel& kernel, const FlowGraph& graph) {
  Hazards hazards{.asserts = kernel.asserts,
                  .others = !kernel.stray_calls.empty() || kernel.calls_unknown_code ||
                            HasUnboundedStack(kernel, graph)};
  hazards.acts_outside = kernel.calls_unknown_code;
  hazards.unmodelled = UnmodelledIn(kernel);
  bool fences = false;
  for (const Instruction& each : kernel.code) {
    hazards.traps |= each.op() == Op::kBpt;
    hazards.others |= (each.op() == Op::kLdl || each.op() == Op::kStl)
                          ? each.Int(field::kSourceA) != kStackPointer.index
                          : each.op() == Op::kCall && each.form() == Form::kRegReg;
    hazards.special_memory |= UsesSpecialMemory(each);
    const std::string_view name = Describe(each)->name;
    hazards.acts_outside |= name.starts_with("SU") && name != "SULD";
    hazards.has_barriers |= IsBarrier(each);
    hazards.has_masks |= each.op() == Op::kWarpsync;
    fences |= each.op() == Op::kMembar;
  }
  for (const Site& site : kernel.sites) {
    const MemoryAccess& access = site.access;
    hazards.others |= access.generic;
    if (!access.strong || access.space != MemoryAccess::Space::kGlobal) continue;
    const bool atomic = access.kind == MemoryAccess::Kind::kAtomic;
    hazards.signals |= access.kind == MemoryAccess::Kind::kStore || (atomic && fences);
    hazards.polls |= (kernel.effects[site.index].writes << (kRegisterIds - kFirstPred)).any() &&
                     MayRepeat(graph, site.index);
  }
  if (kernel.launches_kernels)
    hazards.launches_kernels = hazards.asserts = hazards.signals = hazards.polls = true;
  return hazards;
}

bool HasUnboundedStack(const Kernel& kernel, const FlowGraph& graph) {
  if (kernel.cubin->NumberOf(kernel.symbol, AttributeId::kMinStackSize) == kUnboundedStack)
    return true;
  // Only the linker says so. Otherwise a function moves the stack pointer only if it recurses, and
  // only alloca moves it by a register.
  bool stores = false;
  bool moves = false;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Effects& effects = kernel.effects[i];
    stores |= kernel.code[i].op() == Op::kStl || kernel.code[i].op() == Op::kSt;
    if (!effects.kills[Id(kStackPointer)] || !effects.reads[Id(kStackPointer)]) continue;
    moves |= (kernel.parts.size() == 1 && graph.blocks[graph.block_of[i]].in_function) ||
             (effects.reads << (kRegisterIds - kFirstPred)).count() > 1;
  }
  return stores && moves;
}

}  // namespace cushadow::sass
