#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "launch/blocks/traced_launch.h"
#include "launch/driver/context.h"
#include "launch/eager/launch_request.h"
#include "launch/eager/view_bounds.h"
#include "launch/host_checks/reuse.h"
#include "launch/monitor/history.h"
#include "launch/races/footprint.h"
#include "launch/races/witness_tables.h"
#include "launch/twins/kernel.h"
#include "launch/twins/parameters.h"
#include "shadow/map_view.h"

namespace cushadow::launch {

// One launch's twin, with the launch's arguments and the bounds that go with them.
class Binding {
 public:
  // The range that a pointer may reach, as in BoundsRequest.
  using Find = absl::FunctionRef<std::optional<shadow::Range>(const shadow::MapView&, Address)>;

  // Whether the same bounds serve many launches, as in a graph. Such bounds are never probed; see
  // Seams.
  enum class Repeats : uint8_t { kNo, kYes };
  explicit Binding(Repeats repeats) : repeats_(repeats) {}

  // May come first. The map's entries are fetched into the cache while the caller goes on.
  absl::Status Begin(Kernel& kernel, const std::shared_ptr<Context>& context,
                     const LaunchRequest& request);

  // Before Bind, for bounds that repeat: ranges whose free the caller will hear of.
  void OfferTileHints(std::span<const shadow::Range> ranges) {
    tile_hints_.insert(tile_hints_.end(), ranges.begin(), ranges.end());
  }

  // Picks the twin that is fastest for these bounds, building it if need be.
  absl::Status Bind(Kernel& kernel, const std::shared_ptr<Context>& context,
                    const LaunchRequest& request, report::StackId launched_at, Find find);

  void Measure(const Measurement& measurement, const LaunchRequest& request);

  // Null unless deep mode traces this launch. For a graph's node, the caller sets it before Bind.
  std::unique_ptr<TracedLaunch>& trace() { return trace_; }
  const std::shared_ptr<Twin>& twin() const { return twin_; }

  const Footprint& footprint() const { return footprint_; }

  bool notes_searches() const { return header_.notes != 0; }
  report::StackId launched_at() const { return launched_at_; }

  // Unless the twin has no function: what the History keeps, and what the driver is given.
  LaunchFacts Facts(const LaunchRequest& request, report::StackId switched_at) const;
  std::span<const std::byte> BytesToKeep() {
    const sass::TwinLayout& layout = twin_->layout();
    return parameters_->bytes().first(layout.mirror_offset.value_or(layout.slots_offset));
  }
  std::span<const std::byte> original() const { return parameters_->original(); }
  std::span<const std::byte> AllBytes() { return parameters_->bytes(); }
  void** Arguments(Context& context, uint64_t launch, StampSlot stamp, uint64_t replay);

 private:
  absl::Status Use(std::shared_ptr<Twin> twin, const LaunchRequest& request);
  void AimTrace(const LaunchRequest& request);
  absl::StatusOr<sass::Variant> Fill(Kernel& kernel, Context& context, const LaunchRequest& request,
                                     Find find);

  const Repeats repeats_;
  std::shared_ptr<Twin> twin_;
  std::optional<Parameters> parameters_;
  std::optional<ViewBounds> views_;
  std::unique_ptr<TracedLaunch> trace_;
  shadow::Epoch epoch_ = 0;
  report::StackId launched_at_ = report::StackId::kNone;
  std::vector<shadow::Range> tile_hints_;
  Footprint footprint_;
  bool lacks_guard_ = false;
  abi::LaunchHeader header_{};
};

}  // namespace cushadow::launch
