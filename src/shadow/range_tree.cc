#include "shadow/range_tree.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace cushadow::shadow {
namespace {

constexpr abi::MapEntry kUnused{.begin = UINT64_MAX, .value = 0};
constexpr uint32_t kFanout = abi::kMapFanout;

}  // namespace

RangeTree::RangeTree(std::span<abi::MapNode> memory) : nodes_(memory), states_(1) {
  if (Reserve()) root_ = NewNode();
}

// One change copies a node and may add one on each level.
bool RangeTree::Reserve() {
  const size_t available = nodes_.size() + retired_.size();
  full_ = full_ || levels_ == kMaxLevels || available < states_.size() + 2 * kMaxLevels;
  if (std::exchange(sealed_, false)) ++version_;
  return !full_;
}

uint32_t RangeTree::NewNode() {
  uint32_t node = states_.size();
  if (node < nodes_.size()) {
    states_.emplace_back();
  } else {
    auto& header = *reinterpret_cast<abi::MapHeader*>(nodes_.data());
    std::atomic_ref(header.oldest_version).store(retired_.front().version);
    node = retired_.front().node;
    retired_.pop_front();
  }
  // Nodes are used in turn, so each has long left the cache by then.
  constexpr size_t kAhead = 4;
  size_t soon = node + kAhead;
  if (states_.size() == nodes_.size()) soon = retired_.size() > kAhead ? retired_[kAhead].node : 0;
  for (size_t at = 0; soon < nodes_.size() && at < kFanout; at += 4)
    __builtin_prefetch(&nodes_[soon][at], 1);
  states_[node] = {.version = version_, .count = 0};
  nodes_[node].fill(kUnused);
  return node;
}

uint32_t RangeTree::Writable(uint32_t node) {
  if (states_[node].version == version_) return node;
  const uint32_t copy = NewNode();
  nodes_[copy] = nodes_[node];
  states_[copy].count = states_[node].count;
  retired_.push_back({version_, node});
  return copy;
}

// Level 0 is the root. Each slot is the last whose key is at most `key`, or else the first.
RangeTree::Path RangeTree::WritablePath(uint64_t key) {
  Path path{};
  uint32_t node = root_ = Writable(root_);
  for (size_t level = 0; level < levels_; ++level) {
    abi::MapNode& entries = nodes_[node];
    const auto above = std::ranges::upper_bound(entries, key, {}, &abi::MapEntry::begin);
    const uint32_t slot = std::max<ptrdiff_t>(above - entries.begin() - 1, 0);
    path[level] = {node, slot};
    if (level + 1 < levels_) entries[slot].value = node = Writable(entries[slot].value);
  }
  return path;
}

void RangeTree::InsertAt(uint32_t node, uint32_t slot, abi::MapEntry entry) {
  abi::MapEntry* entries = nodes_[node].data();
  const uint32_t count = states_[node].count++;
  std::copy_backward(entries + slot, entries + count, entries + count + 1);
  entries[slot] = entry;
}

// Makes each ancestor's key the smallest one beneath it again.
void RangeTree::RefreshKeys(const Path& path, size_t level) {
  for (; level > 0; --level) {
    nodes_[path[level - 1].node][path[level - 1].slot].begin = nodes_[path[level].node][0].begin;
  }
}

void RangeTree::Insert(uint64_t begin, uint64_t end) {
  if (!Reserve()) return;
  const Path path = WritablePath(begin);
  abi::MapEntry entry{begin, end};
  size_t level = levels_ - 1;
  uint32_t slot =
      path[level].slot + (nodes_[path[level].node][path[level].slot].begin < begin ? 1 : 0);
  while (states_[path[level].node].count == kFanout) {
    constexpr uint32_t kHalf = kFanout / 2;
    const uint32_t left = path[level].node;
    const uint32_t right = NewNode();
    std::swap_ranges(nodes_[left].begin() + kHalf, nodes_[left].end(), nodes_[right].begin());
    states_[left].count = states_[right].count = kHalf;
    InsertAt(slot <= kHalf ? left : right, slot <= kHalf ? slot : slot - kHalf, entry);
    RefreshKeys(path, level);
    entry = {nodes_[right][0].begin, right};
    if (level == 0) {
      root_ = NewNode();
      ++levels_;
      InsertAt(root_, 0, {nodes_[left][0].begin, left});
      InsertAt(root_, 1, entry);
      return;
    }
    slot = path[--level].slot + 1;
  }
  InsertAt(path[level].node, slot, entry);
  RefreshKeys(path, level);
}

void RangeTree::Erase(uint64_t begin) {
  if (!Reserve()) return;
  const Path path = WritablePath(begin);
  size_t level = levels_ - 1;
  if (nodes_[path[level].node][path[level].slot].begin != begin) return;
  for (;; --level) {
    const auto [node, slot] = path[level];
    std::shift_left(nodes_[node].begin() + slot, nodes_[node].end(), 1);
    nodes_[node].back() = kUnused;
    if (--states_[node].count > 0 || level == 0) break;
    retired_.push_back({version_, node});
  }
  RefreshKeys(path, level);
  while (levels_ > 1 && states_[root_].count == 1) {
    retired_.push_back({version_, root_});
    root_ = nodes_[root_][0].value;
    --levels_;
  }
}

std::optional<abi::MapSnapshot> RangeTree::Snapshot() {
  if (full_) return std::nullopt;
  sealed_ = true;
  return abi::MapSnapshot{.root = root_, .levels = levels_, .version = version_};
}

}  // namespace cushadow::shadow
