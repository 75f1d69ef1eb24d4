#pragma once

#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "report/facts.h"
#include "shadow/range.h"

namespace cushadow::shadow {

// What kernels have got from malloc in one context. A freed block stays until its memory is reused.
class HeapBlocks {
 public:
  struct Block {
    report::Allocation allocation;
    bool freed = false;
  };

  // Takes the place of the blocks that it overlaps, whose free may have gone unseen.
  void Add(const report::Allocation& allocation);
  void Free(Address begin, report::StackId freed_at);

  // Up to `count` live blocks around the one that holds all of `access`, in order. Empty if none
  // does.
  std::vector<Range> LiveAround(Range access, size_t count) const;
  size_t frees() const { return frees_.size(); }
  // A block that held all of `access`, and was freed after frees() had this value.
  std::optional<Range> FreedSince(size_t frees, Range access) const;
  // The block that a bad access at the address was most likely meant for.
  std::optional<Block> MeantBy(Address address) const;

 private:
  absl::btree_map<Address, report::Allocation> live_;
  absl::btree_map<Address, report::Allocation> freed_;
  std::vector<Range> frees_;  // In order.
};

}  // namespace cushadow::shadow
