#include "launch/eager/binding.h"

#include <cstring>

#include "absl/hash/hash.h"
#include "base/options.h"
#include "base/status.h"
#include "launch/coverage/coverage.h"
#include "launch/eager/bounds.h"
#include "launch/eager/launch_request.h"
#include "launch/eager/roots.h"
#include "launch/monitor/progress.h"
#include "report/channel.h"
#include "report/suppressor.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

// Tells from a launch's allocations whether all of them belong on one other device.
class GuardCheck {
 public:
  explicit GuardCheck(int device) : device_(device) {}

  void Note(const shadow::Allocation* allocation) {
    if (allocation == nullptr || allocation->memory == report::Memory::kVariable) return;
    excused_ |= !allocation->IsTiedToDevice() || allocation->device == device_ ||
                other_.value_or(allocation->device) != allocation->device;
    other_ = allocation->device;
  }

  bool lacking() const { return other_ && !excused_; }

 private:
  const int device_;
  std::optional<int> other_;
  bool excused_ = false;
};

// Any access that may turn out to be suppressed runs as it would natively.
uint32_t UnrefusedKinds(const std::string& kernel, report::StackId launched_at,
                        report::StackId forward_at) {
  using report::kKindOf;
  const Options& options = ProcessOptions();
  if (options.report_only || options.debug_shrink != 0 || report::IsSkipped(report::CurrentScope()))
    return abi::kAnyAccess;
  const report::Kinds kinds = report::TheSuppressor().Suppressed(kernel, launched_at, forward_at);
  if (kinds == 0) return 0;
  uint32_t accesses = 0;
  for (const auto& [kind, looks] :
       {std::pair(kKindOf<report::Misaligned>, abi::kMisalignedAccess),
        {kKindOf<report::SharedOutOfBounds>, abi::kSharedAccess},
        {kKindOf<report::LocalOutOfBounds>, abi::kSharedAccess},
        {kKindOf<report::OutOfBounds>, abi::kOverrunOfOnlyRange | abi::kOtherAccess},
        {kKindOf<report::UseAfterFree>, abi::kOtherAccess},
        {kKindOf<report::WildPointer>, abi::kOtherAccess},
        {kKindOf<report::HostPointer>, abi::kOtherAccess},
        {kKindOf<report::ForbiddenAccess>, abi::kOtherAccess},
        {kKindOf<report::WrongDevice>, abi::kOtherAccess}})
    accesses |= (kinds & Bit(kind)) != 0 ? looks : 0;
  return accesses;
}

// Whether a site that writes may be given the bounds of `pointer`.
bool MayWriteThrough(const Twin& twin, std::span<const std::byte> parameters, Address pointer) {
  const sass::TwinLayout& layout = twin.layout();
  const auto is_pointer = [&](sass::RootId id) {
    const sass::Root& root = layout.roots[id];
    return root.kind == sass::Root::Kind::kParameter ? WordAt(parameters, root.place) == pointer
                                                     : twin.variable_roots()[id] == pointer;
  };
  return layout.mirror_offset || layout.has_tiles ||
         std::ranges::any_of(layout.classes, [&](const sass::TwinLayout::Class& each) {
           return each.kinds.changes() && std::ranges::any_of(each.lineage.added, is_pointer);
         });
}

// A tensor map's base is often one of the kernel's `own` arguments, or of the launch just before.
void HintAtArguments(std::span<const std::byte> own, Searches::Advice& advice) {
  const std::vector<std::byte> latest = TheHistory().LatestArguments();
  std::vector<shadow::Range> ranges;
  for (const std::span<const std::byte> arguments : {own, std::span(latest)}) {
    shadow::MapView().EachPointer(arguments, [&](size_t /*at*/, Address /*word*/,
                                                 shadow::Range range) { ranges.push_back(range); });
  }
  advice.hints.insert(advice.hints.begin() + static_cast<ptrdiff_t>(advice.noted), ranges.begin(),
                      ranges.end());
}

}  // namespace

absl::StatusOr<sass::Variant> Binding::Fill(Kernel& kernel, Context& context,
                                            const LaunchRequest& request, Find find) {
  const sass::TwinLayout& layout = twin_->layout();
  const abi::Denials denials = shadow::DenialsFor(request.device);
  Searches::Advice advice = kernel.searches().Advise(context.host_page(), layout, denials);
  if (repeats_ == Repeats::kYes) {  // A graph would have to hear of every other hint's free.
    advice = {.classes = advice.classes, .tiles = advice.tiles};
    if (advice.tiles) advice.hints = tile_hints_;
  } else if (advice.tiles) {
    HintAtArguments(parameters_->original(), advice);
  }
  shadow::MapView map;
  epoch_ = map.epoch();
  header_.denials = uint32_t{denials} << (abi::kDenialsShift - 32);
  const bool several_devices = map.HasDevicesBesides(request.device);
  GuardCheck guard(request.device);
  lacks_guard_ = false;
  const auto reachable = [&](Address pointer) -> std::optional<shadow::Range> {
    const std::optional<shadow::Range> range = find(map, pointer);
    if (!range || range->empty()) return range;
    const shadow::Allocation* owner = several_devices ? map.Owner(range->begin) : nullptr;
    guard.Note(owner);
    if ((range->denials & denials & abi::kNoReading) != 0 ||
        (lacks_guard_ && owner != nullptr && owner->IsTiedToDevice()))
      return shadow::Range{pointer, pointer};
    // Within one class, only the search of the map tells reads from writes.
    const bool needs_search =
        (range->denials & denials) != 0 && MayWriteThrough(*twin_, parameters_->bytes(), pointer);
    return needs_search ? std::nullopt : range;
  };
  const bool probes = repeats_ == Repeats::kNo && !layout.variant.posts_once;
  const BoundsRequest bounds{layout,
                             twin_->variable_roots(),
                             twin_->SharedLimit(request.shared_bytes),
                             denials,
                             map,
                             reachable,
                             probes ? twin_->seams().Next() : Seams::Plan(),
                             std::move(advice),
                             views_ ? &*views_ : nullptr};
  Filled filled = FillBounds(bounds, parameters_->bytes(), header_);
  lacks_guard_ = guard.lacking();
  if (lacks_guard_) filled = FillBounds(bounds, parameters_->bytes(), header_);
  footprint_ = std::move(filled.footprint);
  const bool notes = filled.searches || (layout.has_tiles && repeats_ == Repeats::kNo);
  header_.notes = notes && !filled.must_not_hold ? kernel.searches().NotesOffset() : 0;
  if (filled.searches || layout.mirror_offset || layout.has_tiles) {
    const std::optional<abi::MapSnapshot> snapshot = map.Snapshot();
    if (!snapshot) return absl::ResourceExhaustedError(kMapIsFull);
    header_.snapshot = views_ && views_->doubts_tiles() ? abi::kEmptySnapshot : *snapshot;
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
  CUSHADOW_ASSIGN_OR_RETURN(std::shared_ptr<Twin> twin,
                            kernel.TwinIn(context, std::nullopt, MayLoadInto));
  if (twin->stray_call() != 0) twin = kernel.Extend(context, twin, MayLoadInto);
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
  if (request.call && ProcessOptions().deep()) {
    const uint64_t place = absl::HashOf(&kernel, launched_at, request.sizes);
    views_.emplace(*request.call, repeats_ == Repeats::kNo ? std::optional(place) : std::nullopt,
                   request.Threads());
  }
  header_.unrefused_kinds = UnrefusedKinds(twin_->name(), launched_at, request.activity.forward_at);
  if (ProcessOptions().deep() && repeats_ == Repeats::kNo)
    trace_ = TracedLaunch::Begin(context, *twin_, {&kernel, request.sizes, request.shared_bytes});
  CUSHADOW_ASSIGN_OR_RETURN(sass::Variant fastest, Fill(kernel, *context, request, find));
  fastest.traces = trace_ != nullptr;
  if (fastest != twin_->layout().variant) {
    CUSHADOW_RETURN_IF_ERROR(
        Use(kernel.TwinIn(context, fastest, MayLoadInto).value_or(twin_), request));
    CUSHADOW_RETURN_IF_ERROR(Fill(kernel, *context, request, find).status());
  }
  if (trace_) AimTrace(request);
  return absl::OkStatus();
}

void Binding::AimTrace(const LaunchRequest& request) {
  const abi::TraceRequest wanted = trace_->Aim(twin_, {.kernel = twin_->name(),
                                                       .device = request.device,
                                                       .launched_at = launched_at_,
                                                       .activity = request.activity});
  if (const std::optional<uint32_t> offset = twin_->layout().trace_offset)
    std::memcpy(&parameters_->bytes()[*offset], &wanted, sizeof wanted);
}

void Binding::Measure(const Measurement& measurement, const LaunchRequest& request) {
  // The sites of another twin would mean nothing to the evidence.
  if (!measurement.evidence || measurement.evidence->twin != twin_) return;
  header_.witnesses = measurement.witnesses;
  header_.granule_factor = measurement.granule_factor;
  // Every thread reads a small operand, so its slow path would cost as much as the whole kernel's.
  const uint64_t threads =
      measurement.suspected || repeats_ == Repeats::kYes ? 0 : request.Threads();
  WithholdFastBounds(twin_->layout(), twin_->variable_roots(),
                     measurement.reach == Reach::kPrefix ? kPrefixBytes : UINT64_MAX, threads / 16,
                     parameters_->bytes());
}

LaunchFacts Binding::Facts(const LaunchRequest& request, report::StackId switched_at) const {
  return {.twin = twin_,
          .call = request.call,
          .epoch = epoch_,
          .launched_at = launched_at_,
          .activity = request.activity,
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
  header_.constants = twin_->constants_address();
  header_.launch = launch;
  header_.replay = replay;
  const sass::TwinLayout& layout = twin_->layout();
  if (ProcessOptions().debug_shrink != 0 && (!layout.classes.empty() || layout.has_tiles))
    TheCoverage().NoteShrunk(twin_->name(), false);
  parameters_->SetHeader(header_);
  return parameters_->pointers();
}

}  // namespace cushadow::launch
