#include "frameworks/torch_quarantine.h"

#include <algorithm>

#include "shadow/quarantine.h"

namespace cushadow::frameworks {
namespace {

using shadow::kMaxQuarantined;
using shadow::QuarantineShare;
using shadow::Range;

constexpr uint64_t kGranule = 512;
constexpr uint64_t kEnoughFrees = 128;

}  // namespace

TorchQuarantine::Kind TorchQuarantine::KindOf(const TorchBlock& block, uint64_t asked,
                                              CUstream stream) {
  return {(asked + kGranule - 1) / kGranule, stream, block.pointer.device.index};
}

TorchQuarantine::Share& TorchQuarantine::ShareOf(uint64_t bytes) {
  return shares_[bytes > shadow::kLargestSmall];
}

bool TorchQuarantine::Cut(Range range) {
  bool any = false;
  for (auto above = frees_.lower_bound(range.end); above != frees_.begin();) {
    const auto [begin, free] = *--above;
    if (free.end <= range.begin) break;
    any = true;
    if (begin < range.begin) {
      above->second.end = range.begin;
    } else {
      frees_.erase(above);
    }
    if (free.end > range.end) frees_[range.end] = free;
    if (begin <= range.begin) break;
    above = frees_.lower_bound(begin);
  }
  return any;
}

void TorchQuarantine::NoteFree(Range range) {
  const std::lock_guard lock(mutex_);
  Cut(range);
  frees_[range.begin] = {range.end, ++free_count_};
  ShareOf(range.end - range.begin).freed_bytes += range.end - range.begin;
  if (frees_.size() <= 4 * kMaxQuarantined) return;
  absl::erase_if(frees_, [&](const auto& each) {
    return each.second.number + kMaxQuarantined <= free_count_;
  });
}

std::optional<uint64_t> TorchQuarantine::TakeFrees(Range range, uint64_t enough) {
  const std::lock_guard lock(mutex_);
  if (!Cut(range)) return std::nullopt;
  uint64_t end = range.end;
  for (auto next = frees_.find(end);
       next != frees_.end() && next->first == end && end - range.end < enough; ++next)
    end = next->second.end;
  return std::min(end - range.end, enough);
}

bool TorchQuarantine::Exchange(const Kind& kind, TorchBlock& block, uint64_t budget) {
  const std::lock_guard lock(mutex_);
  Share& share = ShareOf(block.bytes);
  const auto known = share.kinds.find(kind);
  if (known == share.kinds.end()) return false;
  auto& blocks = known->second;
  const Held oldest = blocks.front();
  const uint64_t room = QuarantineShare(block.bytes, budget);
  const bool served = free_count_ - oldest.frees_before >= kEnoughFrees ||
                      share.freed_bytes - oldest.freed_bytes_before >= room / 2;
  if (!served || share.bytes - oldest.bytes + block.bytes > room) return false;
  std::shift_left(blocks.begin(), blocks.end(), 1);
  blocks.back() = {block.pointer, block.bytes, free_count_, share.freed_bytes};
  share.bytes += block.bytes - oldest.bytes;
  block.pointer = oldest.pointer;
  block.bytes = oldest.bytes;
  return true;
}

TorchQuarantine::Released TorchQuarantine::Hold(const Kind& kind, const TorchBlock& block,
                                                uint64_t budget) {
  const std::lock_guard lock(mutex_);
  used_.store(true, std::memory_order_relaxed);
  Share& share = ShareOf(block.bytes);
  share.kinds[kind].push_back({block.pointer, block.bytes, free_count_, share.freed_bytes});
  share.bytes += block.bytes;
  ++share.count;
  Released released;
  for (; share.bytes > QuarantineShare(block.bytes, budget) || share.count > kMaxQuarantined;
       --share.count) {
    const auto oldest = std::ranges::min_element(
        share.kinds, {}, [](const auto& each) { return each.second.front().frees_before; });
    auto& blocks = oldest->second;
    released.push_back(blocks.front().pointer);
    share.bytes -= blocks.front().bytes;
    blocks.erase(blocks.begin());
    if (blocks.empty()) share.kinds.erase(oldest);
  }
  return released;
}

TorchQuarantine::Released TorchQuarantine::TakeAll() {
  const std::lock_guard lock(mutex_);
  used_ = false;
  Released released;
  for (Share& share : shares_) {
    for (const auto& [kind, blocks] : share.kinds) {
      for (const Held& held : blocks) released.push_back(held.pointer);
    }
    share = {};
  }
  return released;
}

}  // namespace cushadow::frameworks
