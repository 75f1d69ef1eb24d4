#include "shadow/heap_blocks.h"

#include <algorithm>

namespace cushadow::shadow {
namespace {

// The last block that begins at or below the address.
auto AtOrBelow(auto& blocks, Address address) {
  const auto above = blocks.upper_bound(address);
  return above == blocks.begin() ? blocks.end() : std::prev(above);
}

}  // namespace

void HeapBlocks::Add(const report::Allocation& allocation) {
  for (auto* blocks : {&live_, &freed_}) {
    auto each = AtOrBelow(*blocks, allocation.begin);
    if (each == blocks->end() || !each->second.Contains(allocation.begin))
      each = blocks->lower_bound(allocation.begin);
    for (; each != blocks->end() && each->first < allocation.end(); each = blocks->erase(each)) {
      if (blocks == &live_) frees_.push_back({each->first, each->second.end()});
    }
  }
  live_[allocation.begin] = allocation;
}

void HeapBlocks::Free(Address begin, report::StackId freed_at) {
  auto block = live_.extract(begin);
  if (block.empty()) return;
  block.mapped().freed_at = freed_at;
  freed_[begin] = block.mapped();
  frees_.push_back({begin, block.mapped().end()});
}

std::optional<Range> HeapBlocks::FreedSince(size_t frees, Range access) const {
  for (size_t i = frees_.size(); i-- > frees;) {
    if (frees_[i].Contains(access.begin) && access.end <= frees_[i].end) return frees_[i];
  }
  return std::nullopt;
}

std::vector<Range> HeapBlocks::LiveAround(Range access, size_t count) const {
  const auto own = AtOrBelow(live_, access.begin);
  if (own == live_.end() || access.end > own->second.end()) return {};
  auto first = own;
  auto end = std::next(own);
  for (size_t size = 1; size < std::min(count, live_.size()); ++size) {
    if (end != live_.end() && (size % 2 == 1 || first == live_.begin())) {
      ++end;
    } else {
      --first;
    }
  }
  std::vector<Range> ranges;
  for (; first != end; ++first) ranges.push_back({first->first, first->second.end()});
  return ranges;
}

std::optional<HeapBlocks::Block> HeapBlocks::MeantBy(Address address) const {
  if (const auto freed = AtOrBelow(freed_, address);
      freed != freed_.end() && freed->second.Contains(address))
    return Block{freed->second, true};
  constexpr uint64_t kReach = 1 << 20;
  std::optional<Block> nearest;
  uint64_t distance = kReach;
  if (const auto below = AtOrBelow(live_, address); below != live_.end()) {
    const Address end = below->second.end();
    distance = std::min(kReach, address < end ? 0 : address - end);
    if (distance < kReach) nearest = {below->second};
  }
  // Overruns are far more common than underruns.
  if (const auto above = live_.upper_bound(address);
      above != live_.end() && 2 * (above->first - address) < distance)
    nearest = {above->second};
  return nearest;
}

}  // namespace cushadow::shadow
