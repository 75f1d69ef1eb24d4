#pragma once

#include <cuda.h>

#include <optional>
#include <span>
#include <vector>

#include "launch/pins.h"
#include "launch/reuse.h"
#include "shadow/stream_order.h"

namespace cushadow::launch {

// What each replay of a graph on one stream tells the StreamOrder. A replay counts as one piece of
// work, which follows all events that the graph waits for and precedes all that it records.
class ReplayOrder {
 public:
  explicit ReplayOrder(CUstream stream) : stream_(stream) {}

  CUstream stream() const { return stream_; }

  // `work` needs only its name.
  void AddNode(const Operands& operands, const Pinned& pinned, shadow::Work work);
  void AddEvents(std::span<const CUevent> awaited, std::span<const CUevent> recorded);

  // Returns its place, unless the stream is unknown.
  shadow::StreamOrder::Mark Queue();

 private:
  CUstream stream_;
  std::vector<std::pair<Survey, shadow::Work>> uses_;
  std::vector<CUevent> awaited_, recorded_;
  std::optional<report::Allocation> divided_;
  int divided_launches_ = 0;
};

}  // namespace cushadow::launch
