#include "launch/eager/launcher.h"

#include <chrono>
#include <optional>

#include "absl/hash/hash.h"
#include "base/guarded.h"
#include "base/options.h"
#include "base/status.h"
#include "launch/coverage/coverage.h"
#include "launch/coverage/fallbacks.h"
#include "launch/coverage/sampler.h"
#include "launch/coverage/selection.h"
#include "launch/driver/captures.h"
#include "launch/driver/devices.h"
#include "launch/driver/driver.h"
#include "launch/driver/streams.h"
#include "launch/eager/binding.h"
#include "launch/eager/roots.h"
#include "launch/eager/signature.h"
#include "launch/eager/stale_arguments.h"
#include "launch/host_checks/captured_pointers.h"
#include "launch/host_checks/reuse.h"
#include "launch/monitor/history.h"
#include "launch/monitor/progress.h"
#include "launch/monitor/settle.h"
#include "launch/races/collectives.h"
#include "launch/races/footprint.h"
#include "launch/races/races.h"
#include "launch/twins/kernels.h"
#include "launch/values/values.h"
#include "report/operators.h"
#include "report/suppressor.h"

namespace cushadow::launch {
namespace {

// Notes what a captured launch points at. Its twin is chosen when the graph is instantiated.
absl::Status NoteCaptured(const LaunchRequest& request) {
  const std::shared_ptr<Context> context = ContextOf(request.stream);
  if (!context) return absl::OkStatus();
  const std::shared_ptr<Kernel> kernel = AllKernels().GetUnproven(request.function);
  CUSHADOW_ASSIGN_OR_RETURN(const std::shared_ptr<Twin> twin,
                            kernel->TwinIn(context, std::nullopt, MayLoadInto));
  if (twin->function() == nullptr) return absl::OkStatus();
  Parameters parameters(twin->layout());
  CUSHADOW_RETURN_IF_ERROR(parameters.Take(request.arguments, request.extra));
  CapturedNode node = CaptureNow(parameters.original(), twin->variable_roots(),
                                 DeviceOf(context.get()), request.activity);
  node.call = request.call;
  AllCapturedNodes().Add(CapturedGraph(request.stream), kernel.get(), parameters.original(),
                         std::move(node));
  return absl::OkStatus();
}

// One launch outside a capture.
class EagerLaunch {
 public:
  EagerLaunch(const LaunchRequest& request, Submit submit) : request_(request), submit_(submit) {}

  // Returns whether it launched a twin. If not, the original is to run.
  bool TryTwin() {
    kernel_ = AllKernels().GetUnproven(request_.function);
    context_ = ContextOf(request_.stream);
    if (!context_) return GiveUp(absl::FailedPreconditionError("its context is unknown"));
    request_.device = DeviceOf(context_.get());
    if (IsCheckingDisabled()) return GiveUp(absl::AbortedError(kCheckingDisabled));
    Selection& selection = TheSelection();
    const Treatment treatment = kernel_->selected() ? selection.Next() : selection.otherwise();
    absl::StatusOr<bool> launched = false;
    if (treatment == Treatment::kSkip) {
      left_out_ = true;
      launched = Skip();
    } else {
      launched = treatment == Treatment::kCheck ? Check() : CheckIfSampled();
    }
    return launched.ok() ? *launched : GiveUp(std::move(launched).status());
  }

  bool GiveUp(absl::Status reason) {
    failure_ = std::move(reason);
    return false;
  }

  CUresult RunOriginal(SubmitJob original) const { return Queue(nullptr, original); }

  // After the original was launched.
  void NoteOriginal() {
    if (!kernel_) return TheCoverage().CountUnchecked("(unnamed)", failure_.message());
    if (left_out_ || failure_.ok()) {
      Count(1);
    } else {
      TheCoverage().CountUnchecked(kernel_->name(), failure_.message());
    }
    if (!context_) return;
    LaunchFacts facts = FactsOf(report::CaptureStack());
    facts.name = kernel_->shared_name();
    facts.checked = !left_out_ && failure_.ok();
    Note(std::move(facts), {}, {});
    if (!left_out_ && !failure_.ok() && !IsCheckingDisabled())
      WarnOfStaleArguments(*kernel_, request_);
  }

 private:
  // A launch that watch mode checks by chance. Such launches are too rare for their native frames
  // to be recognised, and unwinding would take most of the budget.
  struct Sample {
    report::StackId launched_at;
    std::chrono::steady_clock::time_point began;
  };

  void Count(int launches) {
    if (left_out_) {
      kernel_->left_out().fetch_add(launches, std::memory_order_relaxed);
    } else {
      TheCoverage().CountChecked(launches);
    }
  }

  LaunchFacts FactsOf(report::StackId launched_at) const {
    return {.launched_at = launched_at,
            .activity = request_.activity,
            .device = request_.device,
            .overlaps = request_.overlaps};
  }

  shadow::Work WorkOf(const LaunchFacts& facts) const {
    return {.kernel = kernel_->shared_name(),
            .queued_at = facts.launched_at,
            .activity = request_.activity,
            .stream = reinterpret_cast<uint64_t>(request_.stream),
            .device = request_.device};
  }

  SideEffects EffectsOf(const LaunchFacts& facts, const Footprint& footprint,
                        std::span<const std::byte> parameters) const {
    if (!facts.twin) return facts.checked ? SideEffects() : SideEffects::Unknown();
    const sass::TwinLayout& layout = facts.twin->layout();
    if (!facts.checked && (!layout.has_checks() || OrdersItself(layout.hazards)))
      return SideEffects::Unknown();
    const SideEffects effects = SideEffects::Of(layout.hazards, footprint, parameters);
    // Watch mode takes only a glance at the launches that it leaves out.
    if (!facts.checked) return {false, effects.writes_any_host || kernel_->writes_unknown()};
    if (footprint.unknown().changes() || footprint.picked().changes())
      kernel_->writes_unknown().store(true, std::memory_order_relaxed);
    return effects;
  }

  void NoteForRaces(const shadow::StreamOrder::Stream& stream, const LaunchFacts& facts,
                    const Footprint& footprint, bool reads_host) {
    const bool dependent = std::ranges::any_of(footprint, [&](const Operand& each) {
      return each.kinds.late || (each.kinds.early && request_.overlaps);
    });
    if ((!dependent && !reads_host && !TheStreamRaces().HasSeveralStreams()) ||
        ProcessOptions().debug_shrink != 0)
      return;
    const auto describe = [&] {
      return Evidence{
          .work = WorkOf(facts), .mark = facts.mark, .twin = facts.twin, .wanted = reads_host};
    };
    measurement_ = TheStreamRaces().Note(
        {stream, facts.mark, absl::HashOf(kernel_.get(), facts.launched_at), facts.epoch,
         OrdersItself(facts.twin->layout().hazards), request_.overlaps},
        {context_, footprint, describe});
    if (reads_host && !OrdersItself(facts.twin->layout().hazards))
      NoteHostReads(footprint, describe());
  }

  void NoteCollective(OpenCollectives& open, shadow::StreamOrder::Stream& stream,
                      LaunchFacts& facts) const {
    CollectiveUses buffers = open.Take(request_.stream);
    shadow::Work work = WorkOf(facts);
    work.kernel = nullptr;
    work.call = buffers.evidence.work.call;
    facts.mark = QueueWork(stream, UsesOf(buffers.footprint, request_.stream, request_.device, {}),
                           [&] { return work; });
    NoteSideEffects({.writes_any_host = true}, {facts.mark});
    TheStreamRaces().NoteCollective(stream, facts.mark);
    if (buffers.footprint.empty() || !TheStreamRaces().HasSeveralStreams()) return;
    buffers.evidence.work = std::move(work);
    buffers.evidence.scope = report::CurrentScope();
    buffers.evidence.mark = facts.mark;
    TheStreamRaces().Note(stream, buffers.footprint, std::move(buffers.evidence), true);
  }

  void NoteInStream(shadow::StreamOrder::Stream& stream, LaunchFacts& facts,
                    const Footprint& footprint, std::span<const std::byte> parameters) {
    OperandUses uses = UsesOf(footprint, request_.stream, request_.device, parameters);
    if (uses.divided) NoteBlockBounds(*uses.divided);
    SideEffects effects = EffectsOf(facts, footprint, parameters);
    effects.writes_any_host |= uses.writes_host;
    const bool may_race = facts.checked && !effects.hides_order;
    std::optional<Footprint> all;
    if (may_race && footprint.picks() && TheStreamRaces().HasSeveralStreams()) {
      all = WithPicked(footprint, parameters);
      uses.picked = UsesOf(*all, request_.stream, request_.device, {}).cross_stream;
    }
    facts.mark = QueueWork(stream, uses, [&] { return WorkOf(facts); });
    if (facts.twin) NoteFlags(facts.twin->layout().hazards, footprint, stream);
    if (effects.hides_order || effects.writes_any_host) NoteSideEffects(effects, {facts.mark});
    if (may_race && (all || !footprint.empty()))
      NoteForRaces(stream, facts, all ? *all : footprint, uses.reads_host);
  }

  // Tells the StreamOrder and the History. Returns the launch's id.
  uint64_t Note(LaunchFacts&& facts, const Footprint& footprint,
                std::span<const std::byte> parameters) {
    if (const auto stream = AllStreams().Get(request_.stream, context_.get())) {
      if (OpenCollectives* open = OpenCollectives::OfThisThread();
          open != nullptr && open->launches()) {
        NoteCollective(*open, *stream, facts);
      } else {
        NoteInStream(*stream, facts, footprint,
                     parameters.first(facts.twin ? facts.twin->layout().original_bytes : 0));
      }
    }
    report::NoteOperator(facts.launched_at, kernel_->name(), request_.activity);
    const uint64_t id = TheHistory().Add(std::move(facts), parameters);
    if (choice_.to_time != 0) TheSampler().Time(choice_, id);
    return id;
  }

  Job JobOf(const Binding* binding) const {
    const report::StackId launched_at =
        binding != nullptr ? binding->launched_at() : report::StackId::kNone;
    Job job{context_,
            request_.stream,
            {},
            request_.call,
            absl::HashOf(kernel_.get(), launched_at, request_.sizes)};
    job.work = kernel_ ? WorkOf(FactsOf(launched_at)) : shadow::Work{.call = "(unnamed)"};
    if (binding != nullptr) {
      const Twin& twin = *binding->twin();
      if (binding->notes_searches()) job.TrustArguments(twin.layout(), kernel_->searches());
      job.AddKernel(twin, binding->footprint(), binding->original());
    } else if (left_out_ || !failure_.ok()) {
      job.MakeOpaque();
    }
    return job;
  }

  CUresult Queue(const Binding* binding, SubmitJob submit) const {
    std::optional<Job> job;
    if (FollowsValues()) Guarded([&] { job = JobOf(binding); });
    return job ? FollowValues(*job, submit) : submit();
  }

  absl::StatusOr<bool> Run(const Twin& twin, Binding* binding, uint64_t id, void** arguments) {
    Count(1);  // First: the monitor may end the process before the driver has returned.
    std::unique_ptr<TracedLaunch> trace =
        binding != nullptr ? std::move(binding->trace()) : nullptr;
    const CUresult result = Queue(binding, [&] {
      const CUresult ready = trace ? trace->Restart(request_.stream) : CUDA_SUCCESS;
      return ready == CUDA_SUCCESS ? submit_(twin.function(), arguments, nullptr) : ready;
    });
    context_->NoteTwinLaunch();
    if (result == CUDA_SUCCESS && trace) Guarded([&] { TracedLaunch::Finish(std::move(trace)); });
    if (result == CUDA_SUCCESS && !left_out_ && twin.layout().hazards.launches_kernels)
      TheCoverage().CountPartlyChecked(twin.name(), kChildrenRunUnchecked);
    if (result == CUDA_SUCCESS) return true;
    Count(-1);
    TheHistory().Cancel(id);
    return DriverStatus(result, "launch its twin");
  }

  absl::StatusOr<bool> Check() {
    if (ProcessOptions().debug_shrink != 0) {  // The slow path is slow, and once is enough.
      Settle(*context_);
      if (TheCoverage().Noticed(kernel_->name()))
        return absl::CancelledError("it had noticed its smaller bounds");
    }
    Binding binding(Binding::Repeats::kNo);
    CUSHADOW_RETURN_IF_ERROR(binding.Begin(*kernel_, context_, request_));
    const report::StackId launched_at = sample_ && !report::TheSuppressor().ReadsFrames()
                                            ? sample_->launched_at
                                            : report::CaptureStack();
    CUSHADOW_RETURN_IF_ERROR(
        binding.Bind(*kernel_, context_, request_, launched_at,
                     [](const auto& map, Address pointer) { return map.Find(pointer); }));
    Twin& twin = *binding.twin();
    if (twin.function() == nullptr) return false;
    CUSHADOW_RETURN_IF_ERROR(kernel_->Refresh(twin, request_.function, request_.stream));
    const uint64_t id =
        Note(binding.Facts(request_, LastSwitch()), binding.footprint(), binding.BytesToKeep());
    binding.Measure(measurement_, request_);
    if (measurement_.evidence && !request_.overlaps)
      TheStreamRaces().NoteStamp(*measurement_.evidence, Stamps::OfLaunch(id));
    void** const arguments = binding.Arguments(*context_, id, Stamps::OfLaunch(id), 0);
    if (sample_) TheSampler().Pay(std::chrono::steady_clock::now() - sample_->began);
    return Run(twin, &binding, id, arguments);
  }

  absl::StatusOr<bool> CheckIfSampled() {
    CUSHADOW_ASSIGN_OR_RETURN(std::shared_ptr<Twin> twin,
                              kernel_->TwinIn(context_, std::nullopt, MayLoadInto));
    if (!twin->layout().has_checks() || twin->stray_call() != 0) return Check();
    Parameters parameters(twin->layout(), true);
    CUSHADOW_RETURN_IF_ERROR(parameters.Take(request_.arguments, request_.extra));
    Roots::Prefetch(twin->layout(), parameters.original());
    const report::StackId launched_at = report::CaptureOuterStack();
    const LaunchSignature signature = SignatureOf(*twin, request_, parameters.original());
    choice_ = TheSampler().Choose(signature.shape, signature.scalars, signature.suspect);
    if (choice_.drawn) sample_ = Sample{launched_at, std::chrono::steady_clock::now()};
    if (choice_.check) return Check();
    const auto bare = kernel_->TwinIn(context_, kBare, MayLoadInto);
    if (!bare.ok()) return Check();
    left_out_ = true;
    LaunchFacts facts = FactsOf(launched_at);
    facts.twin = std::move(twin);
    facts.epoch = signature.epoch;
    return RunBare(**bare, std::move(facts), signature.footprint, parameters);
  }

  absl::StatusOr<bool> Skip() {
    CUSHADOW_ASSIGN_OR_RETURN(const std::shared_ptr<Twin> bare,
                              kernel_->TwinIn(context_, kBare, MayLoadInto));
    Parameters parameters(bare->layout());
    CUSHADOW_RETURN_IF_ERROR(parameters.Take(request_.arguments, request_.extra));
    LaunchFacts facts = FactsOf(report::CaptureOuterStack());
    facts.twin = bare;
    facts.epoch = shadow::Allocations().Now();
    return RunBare(*bare, std::move(facts), {}, parameters);
  }

  absl::StatusOr<bool> RunBare(Twin& bare, LaunchFacts&& facts, const Footprint& footprint,
                               Parameters& parameters) {
    CUSHADOW_RETURN_IF_ERROR(context_->Prepare());
    CUSHADOW_RETURN_IF_ERROR(kernel_->Refresh(bare, request_.function, request_.stream));
    facts.stamped = true;
    const uint64_t id = Note(std::move(facts), footprint, parameters.original());
    abi::LaunchHeader header{.stamp = context_->AddressOf(Stamps::OfLaunch(id)),
                             .constants = bare.constants_address()};
    context_->FillAddresses(header);
    parameters.SetHeader(header);
    return Run(bare, nullptr, id, parameters.pointers());
  }

  LaunchRequest request_;
  const Submit submit_;
  std::shared_ptr<Kernel> kernel_;
  std::shared_ptr<Context> context_;
  Sampler::Choice choice_;
  std::optional<Sample> sample_;
  Measurement measurement_;
  bool left_out_ = false;  // By the options.
  absl::Status failure_;
};

}  // namespace

CUresult Launch(const LaunchRequest& request, Submit submit) {
  const auto original = [&] { return submit(request.function, request.arguments, request.extra); };
  if (IsCapturing(request.stream)) {
    // Whatever fails here fails again when the graph is instantiated, and is counted at each
    // replay.
    Guarded([&] { NoteCaptured(request).IgnoreError(); });
    return original();
  }
  EagerLaunch launch(request, submit);
  bool launched = false;
  const bool finished = Guarded([&] { launched = launch.TryTwin(); });
  if (launched) return CUDA_SUCCESS;
  // If the twin was refused for a fault of the program's, this gives the program its own error.
  const CUresult result = launch.RunOriginal(original);
  if (result == CUDA_SUCCESS)
    Guarded([&] {
      if (!finished) launch.GiveUp(absl::AbortedError(kCheckingDisabled));
      launch.NoteOriginal();
    });
  return result;
}

}  // namespace cushadow::launch
