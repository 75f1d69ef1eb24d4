#include "sass/analysis/own_memory.h"

#include <algorithm>
#include <set>

#include "sass/analysis/block_events.h"
#include "sass/image/bytes.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

// The compiler adds a block's rank in its cluster to the address of each array, as a constant.
bool FormsFirstAddress(const Instruction& instruction) {
  return (instruction.op() == Op::kUmov || instruction.op() == Op::kMov) &&
         instruction.form() == Form::kImmReg &&
         instruction.Get(field::kImmediate) == kReservedShared;
}

bool ReadsRank(const Instruction& instruction) {
  return (instruction.op() == Op::kS2ur || instruction.op() == Op::kS2r) &&
         instruction.Int(field::kSpecialRegister) ==
             static_cast<int>(SpecialRegister::kBlockInCluster);
}

bool IsFixedInReserved(const Site& site) {
  const MemoryAccess& access = site.destination ? *site.destination : site.access;
  return access.space == MemoryAccess::Space::kShared && access.base == kRZ &&
         access.uniform_base == kURZ && std::cmp_less(access.offset, kReservedShared);
}

std::set<Index> FunctionStarts(const Kernel& kernel) {
  std::set<Index> starts;
  for (const Part& part : kernel.parts) starts.insert(part.first);
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (each.op() == Op::kCall && each.form() != Form::kRegReg) starts.insert(TargetOf(each, i));
  }
  return starts;
}

// Whether a function may call itself, also through others.
bool MayRecurse(const Kernel& kernel, const std::set<Index>& starts) {
  const auto function_of = [&](Index index) { return *std::prev(starts.upper_bound(index)); };
  std::set<std::pair<Index, Index>> calls;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (each.op() == Op::kCall && each.form() == Form::kRegReg) return true;
    if (!each.HasDisplacement() || each.op() == Op::kRet || kernel.indirect_targets.contains(i))
      continue;
    const Index target = TargetOf(each, i);
    if (starts.contains(target) || function_of(i) != function_of(target))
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

}  // namespace

uint32_t StackBytes(const Kernel& kernel, const FlowGraph& graph, const Resources& resources) {
  constexpr int64_t kMostLocalBytes = 512 << 10;
  if (resources.fixed_stack_offset) return std::max(0, -*resources.fixed_stack_offset);
  if (!resources.sets_stack_pointer || resources.stack_pointer_is_spare ||
      resources.uniform_stack_pointer || !kernel.stray_calls.empty())
    return 0;
  const std::set<Index> starts = FunctionStarts(kernel);
  if (MayRecurse(kernel, starts)) return 0;
  int64_t bytes = 0;
  for (Index i = 0; i < kernel.code.size(); ++i) {
    if (!kernel.effects[i].writes[Id(kStackPointer)] || LoadsStackTop(kernel.code[i])) continue;
    const std::optional<int32_t> step = StackStep(kernel.code[i]);
    // Any later one may be an alloca in a loop.
    if (!step || (*step < 0 && !starts.contains(graph.blocks[graph.block_of[i]].begin))) return 0;
    bytes -= std::min(0, *step);
  }
  return bytes <= kMostLocalBytes ? RoundUp(bytes, 16) : 0;
}

uint32_t OwnSharedBegin(const Kernel& kernel, std::span<const Site> sites) {
  // Only the kernel's own attributes are at hand, so not those of functions that were linked in.
  const bool keeps_out = kernel.architecture->reserved_shared_first && kernel.parts.size() == 1 &&
                         std::ranges::count(kernel.attributes, AttributeId::kReservedSharedUsed,
                                            &Attribute::id) == 0 &&
                         std::ranges::any_of(kernel.code, FormsFirstAddress) &&
                         std::ranges::any_of(kernel.code, ReadsRank) &&
                         std::ranges::none_of(sites, IsFixedInReserved);
  return keeps_out ? kReservedShared : 0;
}

void AddLocalSites(Kernel& kernel, const FlowGraph& graph, const Resources& resources) {
  const uint32_t frame_bytes = StackBytes(kernel, graph, resources);
  if (frame_bytes == 0) return;
  const std::vector<bool> unbreakable = Unbreakable(kernel);
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const std::optional<MemoryAccess> access =
        DecodeIndexedLocalAccess(kernel.code[i], frame_bytes);
    if (access && !unbreakable[i]) kernel.sites.push_back({i, *access, access->bytes});
  }
  std::ranges::sort(kernel.sites, {}, &Site::index);
}

}  // namespace cushadow::sass
