#include "shadow/map_view.h"

#include <algorithm>

namespace cushadow::shadow {
namespace {

// How far before or after its tensor a deliberately shifted base is looked for.
constexpr uint64_t kNearby = 64 << 20;

bool Holds(const Allocation* allocation, Address address) {
  return allocation != nullptr && allocation->Contains(address);
}

}  // namespace

bool MayBeMeantFor(Address pointer, Range own, Range other, bool tensors) {
  if (pointer == own.begin) return other.end == pointer;
  return other.begin >= own.end && other.begin - pointer <= (tensors ? 128 : 64 << 10);
}

std::optional<Range> MapView::Find(Address address) const {
  if (!MayHold(address)) return std::nullopt;
  const std::optional<abi::MapEntry> legal = tables_.legal_.Floor(address.word());
  if (!legal) return std::nullopt;
  const Range range = Range::Of(*legal);
  bool inside = address < range.end;
  if (!inside && tables_.shrink_ != 0) {
    const auto holds = [&](const auto* each) { return Holds(each, address) && each->legal(); };
    inside = holds(tables_.TensorBefore(address)) || holds(tables_.BlockBefore(address));
  }
  return inside ? std::optional(range) : std::nullopt;
}

Tensor* MapView::LegalTensor(Address begin) {
  const auto tensor = tables_.tensors_.find(begin);
  if (tensor == tables_.tensors_.end() || !tensor->second.legal()) return nullptr;
  tables_.legal_.SetTag(begin.word(), AllocationTables::TagOf(tensor->second));
  return &tensor->second;
}

Block* MapView::LegalBlock(Address begin) {
  const auto block = tables_.blocks_.find(begin);
  return block != tables_.blocks_.end() && block->second->legal() ? block->second.get() : nullptr;
}

Allocation* MapView::Owner(Address begin) {
  if (Tensor* tensor = LegalTensor(begin)) return tensor;
  return LegalBlock(begin);
}

const Tensor* MapView::TensorAt(Address address) const {
  const Tensor* tensor = tables_.TensorBefore(address);
  return Holds(tensor, address) ? tensor : nullptr;
}

std::vector<Tensor> MapView::TensorsInGraphPool(Range overlapped) const {
  std::vector<Tensor> tensors;
  const Tensor* first = TensorAt(overlapped.begin);
  const auto& begins = tables_.in_graph_pools_;
  for (auto each = begins.lower_bound(first != nullptr ? first->begin : overlapped.begin);
       each != begins.end() && *each < overlapped.end; ++each)
    tensors.push_back(tables_.tensors_.at(*each));
  return tensors;
}

std::optional<Block> MapView::BlockAround(Address address) const {
  const Block* block = tables_.BlockAround(address);
  return block != nullptr ? std::optional(*block) : std::nullopt;
}

std::optional<Range> MapView::GapAround(Address address) const {
  const Block* before = tables_.BlockBefore(address);
  if (before != nullptr && before->Covers(address)) return std::nullopt;
  const auto after = tables_.blocks_.upper_bound(address);
  return Range{before != nullptr ? before->end() + before->padding : Address(),
               after != tables_.blocks_.end() ? after->first : Address::Highest()};
}

bool MapView::IsInPaddedBlock(Address address) const {
  const Block* block = tables_.BlockBefore(address);
  return block != nullptr && block->Covers(address);
}

std::optional<Range> MapView::Nearest(Address address) const {
  if (!tables_.figures_.regions.Spans({address - 1, address + kNearby})) return std::nullopt;
  // A base just past a tensor is its end pointer; others are mostly shifted backwards.
  std::optional<abi::MapEntry> nearest = tables_.legal_.Floor(address.word());
  if (!nearest || Range::Of(*nearest).end != address) {
    nearest = tables_.legal_.Above(address.word());
    if (!nearest || Address(nearest->begin) - address >= kNearby) return std::nullopt;
  }
  return Range::Of(*nearest);
}

std::optional<Range> MapView::Unpooled(Address address) const {
  const Block* block = tables_.BlockAround(address);
  if (block == nullptr || !block->partly_pooled || block->legal()) return std::nullopt;
  Range range{block->begin, block->end(), DenialsOf(*block)};
  const auto above = tables_.segments_.upper_bound(address);
  if (above != tables_.segments_.end()) range.end = std::min(range.end, above->first);
  if (above != tables_.segments_.begin())
    range.begin = std::max(range.begin, std::prev(above)->second);
  if (const Tensor* tensor = tables_.TensorBefore(address))
    range.begin = std::max(range.begin, tensor->end() + tensor->padding);
  if (const std::optional<abi::MapEntry> next = tables_.legal_.Above(address.word()))
    range.end = std::min(range.end, Address(next->begin));
  return range.Contains(address) ? std::optional(range) : std::nullopt;
}

std::optional<Range> MapView::Rival(Address pointer, Range own) const {
  Address inside = pointer - 1;
  if (pointer != own.begin) {
    const std::optional<abi::MapEntry> next = tables_.legal_.Above(pointer.word());
    const auto in_pool = tables_.in_graph_pools_.upper_bound(pointer);
    inside = std::min(next ? Address(next->begin) : Address::Highest(),
                      in_pool != tables_.in_graph_pools_.end() ? *in_pool : Address::Highest());
  }
  const Allocation* other = tables_.TensorBefore(inside);
  if (!Holds(other, inside)) {
    const Block* block = tables_.BlockAround(inside);
    if (block == nullptr || !block->legal()) return std::nullopt;
    other = block;
  }
  const Range range = tables_.LegalPart(*other);
  const bool tensors = other->tensor || tables_.tensors_.contains(own.begin);
  return MayBeMeantFor(pointer, own, range, tensors) ? std::optional(range) : std::nullopt;
}

Range MapView::ExtentOf(const AnyAllocation& allocation) const {
  Range extent = tables_.LegalPart(allocation);
  if (allocation.tensor || allocation.as_block()->source != Block::Source::kRegistered)
    return extent;
  const auto piece_at = [&](Address address) {
    const Block* block = tables_.BlockAround(address);
    const bool same = block != nullptr && block->source == Block::Source::kRegistered &&
                      block->legal() && block->rights == allocation.rights;
    return same ? block : nullptr;
  };
  while (const Block* before = piece_at(extent.begin - 1)) extent.begin = before->begin;
  while (const Block* after = piece_at(extent.end)) extent.end = after->end();
  return extent;
}

std::optional<AnyAllocation> MapView::MarkUsedByGraph(Address address, bool block) {
  if (Tensor* tensor = tables_.TensorBefore(address); !block && Holds(tensor, address)) {
    tensor->used_by_graph |= tensor->legal();
    return *tensor;
  }
  Block* const around = tables_.BlockAround(address);
  if (around == nullptr || around->state == Block::State::kQuarantined ||
      (!block && !around->legal()))
    return std::nullopt;
  around->used_by_graph = true;
  return *around;
}

bool MapView::HasChangedForGraph(uint64_t seen, absl::FunctionRef<bool(Range)> matters) {
  const auto& changes = tables_.graph_changes_;
  if (seen < changes.begin()) return true;
  for (; seen < changes.end(); ++seen) {
    const GraphChange& change = changes[seen];
    if (!matters(change.range)) continue;
    Block* const again = change.freed_whole_block ? LegalBlock(change.range.begin) : nullptr;
    if (again == nullptr || !again->whole() ||
        Range{again->begin, again->end(), DenialsOf(*again)} != change.range)
      return true;
    again->used_by_graph = true;
    again->used_cross_stream |= change.used_cross_stream;
  }
  return false;
}

void MapView::MakeGraphPool(Address address) {
  if (Block* block = tables_.BlockAround(address)) tables_.MakeGraphPool(*block);
}

}  // namespace cushadow::shadow
