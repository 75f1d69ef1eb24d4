// How far the GPU has come, going by the twins' stamps and by the waits that the program made.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "launch/history.h"
#include "report/finding.h"

namespace cushadow::launch {

// The nodes of an executable graph, and their order.
struct GraphOutline {
  struct Edge {
    uint32_t to;
    bool overlaps;  // That node may begin before this one has finished.
  };
  struct Node {
    std::vector<uint64_t> kernels;  // Their ids in the History. A child graph has several.
    std::vector<Edge> edges;
  };

  std::vector<Node> nodes;
};

struct Unfinished {
  LaunchRecord record;  // With its replay's stack, mark and epoch, if it is in a graph.
  report::StackId captured_at = report::StackId::kNone;
  report::Launch::State state = report::Launch::State::kUnknown;
  uint64_t began = 0;

  // Finding its tensors is slow.
  report::Launch Describe(bool with_tensors) const;
};

// In the order of their launches. `idle` is known to have finished too.
std::vector<Unfinished> UnfinishedLaunches(std::span<const shadow::StreamOrder::Mark> idle = {});

// Prints them, for a job that hangs.
void ListUnfinished();

}  // namespace cushadow::launch
