#include "launch/binding.h"

#include <cstring>

#include "base/options.h"
#include "base/status.h"
#include "launch/bounds.h"
#include "launch/monitor.h"
#include "report/channel.h"
#include "report/suppressor.h"

namespace cushadow::launch {
namespace {

// Tells from a launch's allocations whether all of them belong on one other device.
class GuardCheck {
 public:
  explicit GuardCheck(int device) : device_(device) {}

  void Note(const shadow::Record* record) {
    if (record == nullptr || record->memory == report::Memory::kVariable) return;
    excused_ |= !record->IsTiedToDevice() || record->device == device_ ||
                other_.value_or(record->device) != record->device;
    other_ = record->device;
  }

  bool lacking() const { return other_ && !excused_; }

 private:
  const int device_;
  std::optional<int> other_;
  bool excused_ = false;
};

// Any access that may turn out to be suppressed runs as it would natively.
uint32_t GoAhead(const std::string& kernel, report::StackId launched_at,
                 report::StackId forward_at) {
  using enum report::Kind;
  const Options& options = ProcessOptions();
  if (options.report_only || options.debug_shrink != 0 || report::IsSkipped(report::CurrentScope()))
    return abi::kAnyAccess;
  const report::Kinds kinds = report::TheSuppressor().Suppressed(kernel, launched_at, forward_at);
  if (kinds == 0) return 0;
  uint32_t accesses = 0;
  for (const auto& [kind, looks] : {std::pair(kMisaligned, abi::kMisalignedAccess),
                                    {kSharedOutOfBounds, abi::kSharedAccess},
                                    {kOutOfBounds, abi::kOverrunOfOnlyRange | abi::kOtherAccess},
                                    {kUseAfterFree, abi::kOtherAccess},
                                    {kWildPointer, abi::kOtherAccess},
                                    {kHostPointer, abi::kOtherAccess},
                                    {kWrongDevice, abi::kOtherAccess}})
    accesses |= (kinds & Bit(kind)) != 0 ? looks : 0;
  return accesses;
}

}  // namespace

absl::StatusOr<sass::Variant> Binding::Fill(const LaunchRequest& request, Find find) {
  const sass::TwinLayout& layout = twin_->layout();
  shadow::AllocationMap::View map(shadow::Allocations());
  epoch_ = map.epoch();
  const abi::Denials denials = shadow::DenialsFor(request.device);
  header_.denials = uint32_t{denials} << (abi::kDenialsShift - 32);
  const bool several_devices = map.HasDevicesBesides(request.device);
  GuardCheck guard(request.device);
  lacks_guard_ = false;
  const auto reachable = [&](uint64_t pointer) -> std::optional<shadow::Range> {
    const std::optional<shadow::Range> range = find(map, pointer);
    if (!range || range->begin == range->end) return range;
    const shadow::Record* owner = several_devices ? map.Owner(range->begin) : nullptr;
    guard.Note(owner);
    if ((range->denials & denials & abi::kNoReading) != 0 ||
        (lacks_guard_ && owner != nullptr && owner->IsTiedToDevice()))
      return shadow::Range{pointer, pointer};
    // Only the search of the map tells reads from writes.
    return (range->denials & denials) != 0 ? std::nullopt : range;
  };
  const BoundsRequest bounds{
      layout,   twin_->variable_roots(), twin_->Shared(request.shared_bytes).end(), denials, map,
      reachable};
  Filled filled = FillBounds(bounds, parameters_->bytes(), header_);
  lacks_guard_ = guard.lacking();
  if (lacks_guard_) filled = FillBounds(bounds, parameters_->bytes(), header_);
  operands_ = std::move(filled.operands);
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

absl::Status Binding::Use(std::shared_ptr<Twin> twin, const LaunchRequest& request) {
  twin_ = std::move(twin);
  if (twin_->function() == nullptr) return absl::OkStatus();
  return parameters_.emplace(twin_->layout()).Take(request.arguments, request.extra);
}

absl::Status Binding::Begin(Kernel& kernel, const std::shared_ptr<Context>& context,
                            const LaunchRequest& request) {
  CUSHADOW_ASSIGN_OR_RETURN(std::shared_ptr<Twin> twin, kernel.TwinIn(context, std::nullopt));
  if (twin->stray_call() != 0) twin = kernel.Extend(context, twin);
  twin->NoteTables(true);
  CUSHADOW_RETURN_IF_ERROR(Use(std::move(twin), request));
  if (parameters_) Roots::Prefetch(twin_->layout(), parameters_->original());
  return absl::OkStatus();
}

absl::Status Binding::Bind(Kernel& kernel, const std::shared_ptr<Context>& context,
                           const LaunchRequest& request, report::StackId launched_at, Find find) {
  if (!twin_) CUSHADOW_RETURN_IF_ERROR(Begin(kernel, context, request));
  if (twin_->function() == nullptr) return absl::OkStatus();
  CUSHADOW_RETURN_IF_ERROR(context->Prepare());
  launched_at_ = launched_at;
  header_.go_ahead = GoAhead(twin_->name(), launched_at, request.forward_at);
  CUSHADOW_ASSIGN_OR_RETURN(const sass::Variant fastest, Fill(request, find));
  if (fastest == twin_->layout().variant) return absl::OkStatus();
  CUSHADOW_RETURN_IF_ERROR(Use(kernel.TwinIn(context, fastest).value_or(twin_), request));
  return Fill(request, find).status();
}

LaunchFacts Binding::Facts(const LaunchRequest& request, report::StackId switched_at) const {
  return {.twin = twin_,
          .epoch = epoch_,
          .launched_at = launched_at_,
          .forward_at = request.forward_at,
          .switched_at = switched_at,
          .device = request.device,
          .shared = twin_->Shared(request.shared_bytes),
          .checked = true,
          .stamped = true,
          .lacks_guard = lacks_guard_,
          .overlaps = request.overlaps};
}

void** Binding::Arguments(Context& context, uint64_t launch, StampSlot stamp, uint64_t replay) {
  context.FillAddresses(header_);
  header_.stamp = context.AddressOf(stamp);
  header_.launch = launch;
  header_.replay = replay;
  const sass::TwinLayout& layout = twin_->layout();
  if (ProcessOptions().debug_shrink != 0 && (!layout.classes.empty() || layout.has_tiles))
    TheMonitor().coverage().NoteShrunk(twin_->name(), false);
  parameters_->SetHeader(header_);
  return parameters_->pointers();
}

}  // namespace cushadow::launch
