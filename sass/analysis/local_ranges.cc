#include "sass/analysis/local_ranges.h"

#include <algorithm>

#include "sass/analysis/block_events.h"
#include "sass/analysis/frame_pointers.h"

namespace cushadow::sass {
namespace {

LocalRange WholeStack(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                      const Frames& frames) {
  const std::optional<uint32_t> bound = resources.fixed_stack_offset
                                            ? std::max(0, -*resources.fixed_stack_offset)
                                            : StackBytes(kernel, graph, frames);
  const uint32_t bytes = bound.value_or(kMostLocalBytes);
  return {bound ? LocalObject::kStack : LocalObject::kUnboundedStack, -static_cast<int32_t>(bytes),
          bytes};
}

// A check takes an access for aligned if its offset in the range is.
bool Suits(const LocalRange& range, const MemoryAccess& access) {
  return range.bytes != 0 && range.bytes % access.bytes == 0 && range.begin % access.bytes == 0;
}

std::optional<LocalRange> RangeInFrame(const FramePointer& pointer, const MemoryAccess& access,
                                       const Resources& resources) {
  const Frame& frame = *pointer.frame;
  if (pointer.generic != access.generic || frame.alignment % access.bytes != 0) return std::nullopt;
  // A check may borrow a stack pointer that never moves, so it then goes by the top.
  const bool moves = !resources.fixed_stack_offset;
  const int32_t begin = resources.fixed_stack_offset.value_or(0);
  if (pointer.variable) {
    const FrameVariable& variable = frame.variables.at(*pointer.variable);
    const LocalRange range{LocalObject::kVariable, static_cast<int32_t>(begin + *pointer.variable),
                           static_cast<uint32_t>(variable.bytes), moves, variable.name};
    if (Suits(range, access)) return range;
  }
  const LocalRange range{LocalObject::kFrame, 0, frame.bytes, true};
  return moves && Suits(range, access) ? std::optional(range) : std::nullopt;
}

}  // namespace

void AddLocalRanges(Kernel& kernel, const FlowGraph& graph, const Resources& resources) {
  if (!resources.sets_stack_pointer || resources.stack_pointer_is_spare ||
      resources.uniform_stack_pointer)
    return;
  const Frames frames = FindFrames(kernel, graph);
  const LocalRange stack = WholeStack(kernel, graph, resources, frames);
  if (stack.bytes == 0) return;
  const std::vector<bool> unbreakable = Unbreakable(kernel);
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const std::optional<MemoryAccess> access = DecodeIndexedLocalAccess(kernel.code[i]);
    if (access && !unbreakable[i]) kernel.sites.push_back({i, *access, access->bytes});
  }
  std::ranges::sort(kernel.sites, {}, &Site::index);

  absl::flat_hash_map<Index, FramePointer> pointers;
  if (!resources.fixed_stack_offset || !frames.begin()->second.variables.empty())
    pointers = TraceFramePointers(kernel, graph, frames, kernel.sites);
  std::vector<Site> sites;
  for (Site& site : kernel.sites) {
    const Op op = kernel.code[site.index].op();
    const bool is_local = op == Op::kLdl || op == Op::kStl;
    std::optional<LocalRange>& range = is_local ? site.access.local : site.if_local;
    if (is_local || site.access.generic) {
      if (const auto known = pointers.find(site.index); known != pointers.end())
        range = RangeInFrame(known->second, site.access, resources);
      if (range && !is_local) site.access.NarrowToLocal(*range);
      if (!range && Suits(stack, site.access)) range = stack;
    }
    if (range || !is_local) sites.push_back(site);
  }
  kernel.sites = std::move(sites);
}

}  // namespace cushadow::sass
