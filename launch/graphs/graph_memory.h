#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/container/btree_map.h"
#include "launch/graphs/graph_parts.h"

namespace cushadow::launch {

// Tells whether the memory that a graph points at has changed, without a look at each node.
class GraphMemory {
 public:
  // Before all nodes are looked at.
  explicit GraphMemory(const GraphParts& parts);
  // For each kernel, after that.
  void NoteIfDangling(GraphKernel& kernel);

  // `fresh` has just been installed.
  void Replace(GraphKernel& old, const GraphKernel& fresh);

  bool HasChanged();
  bool has_dangling() const { return !dangling_.empty(); }

 private:
  void Count(std::span<const CapturedPointer> pointers, int sign);
  void Count(const GraphKernel& kernel, int sign);

  uint64_t seen_changes_;
  absl::btree_map<Address, int> pointers_;
  // Such a pointer can become good again without any free. Stale words in a structure are common.
  struct Dangling {
    GraphKernel* kernel;
    Address pointer;
    std::optional<shadow::Range> tensor;  // Which only its like can replace.
  };
  std::vector<Dangling> dangling_;
};

}  // namespace cushadow::launch
