#include "launch/binding.h"

#include <cstring>

#include "base/options.h"
#include "base/status.h"
#include "launch/bounds.h"
#include "launch/monitor.h"

namespace cushadow::launch {

absl::StatusOr<sass::Variant> Binding::Fill(const LaunchRequest& request, Find find) {
  const sass::TwinLayout& layout = twin_->layout();
  CUSHADOW_RETURN_IF_ERROR(parameters_.emplace(layout).Take(request.arguments, request.extra));
  shadow::AllocationMap::View map(shadow::Allocations());
  epoch_ = map.epoch();
  const auto in_map = [&](uint64_t pointer) { return find(map, pointer); };
  const Filled filled = FillBounds(
      {layout, twin_->variable_roots(), twin_->Shared(request.shared_bytes).end(), map, in_map},
      parameters_->bytes(), header_);
  if (filled.searches && Twin::DeviceHeapInUse()) {
    return absl::UnimplementedError("it may use memory from malloc in a kernel");
  }
  if (filled.searches || layout.mirror_offset || layout.has_tiles) {
    const std::optional<abi::MapSnapshot> snapshot = map.Snapshot();
    if (!snapshot) return absl::ResourceExhaustedError(kMapIsFull);
    header_.snapshot = *snapshot;
  }
  return filled.fastest;
}

absl::Status Binding::Bind(Kernel& kernel, const std::shared_ptr<Context>& context,
                           const LaunchRequest& request, Find find) {
  CUSHADOW_ASSIGN_OR_RETURN(twin_, kernel.TwinIn(context, std::nullopt));
  if (twin_->function() == nullptr) return absl::OkStatus();
  if (twin_->stray_call() != 0) twin_ = kernel.Extend(context, twin_);
  CUSHADOW_RETURN_IF_ERROR(context->Prepare());
  CUSHADOW_ASSIGN_OR_RETURN(const sass::Variant fastest, Fill(request, find));
  if (fastest == twin_->layout().variant) return absl::OkStatus();
  twin_ = kernel.TwinIn(context, fastest).value_or(twin_);
  return Fill(request, find).status();
}

LaunchRecord Binding::Record(const LaunchRequest& request, report::StackId launched_at) const {
  return {.twin = twin_,
          .launched_at = launched_at,
          .forward_at = request.forward_at,
          .epoch = epoch_,
          .shared = twin_->Shared(request.shared_bytes)};
}

void** Binding::Arguments(Context& context, uint64_t launch, uint64_t replay) {
  context.FillAddresses(header_);
  header_.launch = launch;
  header_.replay = replay;
  if (ProcessOptions().debug_shrink != 0) {
    header_.go_ahead = 1;
    if (!twin_->layout().classes.empty() || twin_->layout().has_tiles)
      TheMonitor().coverage().NoteShrunk(twin_->name(), false);
  }
  std::memcpy(&parameters_->bytes()[twin_->layout().header_offset], &header_, sizeof header_);
  return parameters_->pointers();
}

}  // namespace cushadow::launch
