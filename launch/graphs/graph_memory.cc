#include "launch/graphs/graph_memory.h"

#include <algorithm>

#include "shadow/map_view.h"

namespace cushadow::launch {

GraphMemory::GraphMemory(const GraphParts& parts)
    : seen_changes_(shadow::MapView().graph_changes()) {
  for (const auto& [owner, part] : parts) {
    for (const auto& kernel : part.kernels) Count(*kernel, 1);
    for (const auto& [node, transfer] : part.transfers) Count(transfer.captured().pointers, 1);
  }
}

void GraphMemory::NoteIfDangling(GraphKernel& kernel) {
  for (const CapturedPointer* each : kernel.Dangling()) {
    dangling_.push_back({&kernel, each->pointer,
                         each->target.tensor ? std::optional(each->target.range()) : std::nullopt});
  }
}

void GraphMemory::Count(const GraphKernel& kernel, int sign) {
  Count(kernel.captured().pointers, sign);
  Count(kernel.hinted(), sign);
}

void GraphMemory::Count(std::span<const CapturedPointer> pointers, int sign) {
  for (const CapturedPointer& each : pointers) {
    int& count = pointers_[each.pointer];
    count += sign;
    if (count == 0) pointers_.erase(each.pointer);
  }
}

void GraphMemory::Replace(GraphKernel& old, const GraphKernel& fresh) {
  Count(fresh, 1);
  Count(old, -1);
  std::erase_if(dangling_, [&](const Dangling& each) { return each.kernel == &old; });
}

bool GraphMemory::HasChanged() {
  for (const Dangling& each : dangling_) {
    const std::optional<shadow::Range> now = shadow::MapView().Find(each.pointer);
    const bool may_be_back =
        now && (!each.tensor || (now->begin == each.tensor->begin && now->end == each.tensor->end));
    if (may_be_back && each.kernel->Outdated()) return true;
  }
  shadow::MapView map;
  const uint64_t seen = std::exchange(seen_changes_, map.graph_changes());
  return map.HasChangedForGraph(seen, [&](shadow::Range range) {
    const auto first = pointers_.lower_bound(range.begin);
    return first != pointers_.end() && first->first < range.end;
  });
}

}  // namespace cushadow::launch
