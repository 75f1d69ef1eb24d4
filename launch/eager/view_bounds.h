// Deep mode's narrower bounds: those of a call's views, in place of their storages'. An access
// outside them becomes a question, which launch/monitor/view_judge.h settles.
#pragma once

#include <optional>

#include "sass/abi/tensor_map.h"
#include "shadow/call_views.h"

namespace cushadow::launch {

class ViewBounds {
 public:
  // `place` is equal for launches of one kernel, stack and grid. There is none in a graph, where
  // the same bounds serve every replay.
  ViewBounds(const shadow::Call& call, std::optional<uint64_t> place, uint64_t threads)
      : call_(call), place_(place), threads_(threads) {}

  // What a pointer into `storage` may reach without a question.
  shadow::Range Narrowed(Address pointer, shadow::Range storage);

  // Whether the tiles of a tensor map that fits `storage` must be asked about.
  bool Doubts(const sass::TensorMap& tensor_map, bool stores, shadow::Range storage);
  bool doubts_tiles() const { return doubts_tiles_; }

 private:
  bool IsThorough();

  const shadow::Call& call_;
  const std::optional<uint64_t> place_;
  const uint64_t threads_;
  uint64_t sightings_ = 0;  // Of its place and shapes, once they have been counted.
  bool doubts_tiles_ = false;
};

}  // namespace cushadow::launch
