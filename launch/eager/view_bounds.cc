#include "launch/eager/view_bounds.h"

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "base/interned.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "base/schedule.h"
#include "launch/monitor/view_judge.h"

namespace cushadow::launch {
namespace {

struct ViewSightings {
  SpinLock mutex;
  absl::flat_hash_map<uint64_t, uint64_t> counts ABSL_GUARDED_BY(mutex);
};

}  // namespace

// A look at the gaps sends nearly every access through the slow path. So of the launches with one
// place and the same shapes, it is for the first two, the 16th, the 256th and so on.
bool ViewBounds::IsThorough() {
  if (place_ && sightings_ == 0) {
    uint64_t key = *place_;
    for (const report::View& view : call_.views)
      key = absl::HashOf(key, view.shape.sizes, view.shape.strides);
    auto& sightings = PerProcess<ViewSightings>();
    const Lock lock(sightings.mutex);
    ClearIfLarge(sightings.counts);
    sightings_ = ++sightings.counts[key];
  }
  return sightings_ == 2 || IsDueAgain(sightings_);
}

shadow::Range ViewBounds::Narrowed(Address pointer, shadow::Range storage) {
  const std::optional<shadow::StorageViews> views = shadow::StorageViews::Of(call_, storage);
  const std::optional<shadow::Range> hull = views ? views->HullAround(pointer) : std::nullopt;
  if (!hull) return storage;
  if (!views->HasGaps() || !IsThorough()) return *hull;
  // A large launch would spend seconds in the slow path, and a view's rows are much alike.
  constexpr uint64_t kManyThreads = 1 << 16;
  const uint64_t row_bytes = (hull->end - hull->begin) / views->Rows();
  const uint64_t ends = sightings_ == 1 ? 8 << 20 : std::min<uint64_t>(256 << 10, 128 * row_bytes);
  const std::optional<shadow::Range> middle =
      threads_ >= kManyThreads ? views->MiddleOf(*hull, ends) : std::nullopt;
  return middle ? *middle : views->From(pointer).value_or(*hull);
}

bool ViewBounds::Doubts(const sass::TensorMap& tensor_map, bool stores, shadow::Range storage) {
  const std::optional<shadow::StorageViews> views = shadow::StorageViews::Of(call_, storage);
  const bool doubts = views && MayLeaveViews(tensor_map, stores, *views) && IsThorough();
  doubts_tiles_ |= doubts;
  return doubts;
}

}  // namespace cushadow::launch
