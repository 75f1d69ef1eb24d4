#include "launch/host_checks/copies.h"

#include "base/guarded.h"
#include "launch/driver/captures.h"
#include "launch/driver/devices.h"
#include "launch/driver/streams.h"
#include "launch/host_checks/captured_pointers.h"
#include "launch/host_checks/copy_verdict.h"
#include "launch/host_checks/reuse.h"
#include "launch/monitor/findings.h"
#include "launch/races/downloads.h"
#include "launch/races/footprint.h"
#include "launch/races/races.h"
#include "launch/values/values.h"
#include "report/channel.h"
#include "report/operators.h"

namespace cushadow::launch {
namespace {

class EagerCopy {
 public:
  explicit EagerCopy(const CopyRequest& request) : request_(request) {}

  bool bad() const { return bad_; }

  void Check() {
    const std::shared_ptr<Context> context = ContextOf(request_.stream);
    if (!context || ProcessOptions().debug_shrink != 0) return;
    device_ = DeviceOf(context.get());
    captured_ = IsCapturing(request_.stream);
    if (captured_) {
      for (const Transfer& each : request_.transfers)
        NoteCapturedTransfer(CapturedGraph(request_.stream), each, device_);
      return;
    }
    if (request_.activity.operator_name != report::NameId::kNone) Work();
    for (const Transfer& each : request_.transfers) Judge(each);
    if (bad_) return;
    for (const Transfer& each : request_.transfers) ReleaseGuardedPages(each);
    stream_ = AllStreams().Get(request_.stream, context.get());
    if (!stream_) return;
    mark_ = QueueWork(*stream_, UsesOf(footprint_, request_.stream, device_, {}),
                      [&] { return Work(); });
    for (const shadow::Range range : downloads_) NoteDownload(range, mark_);
    asked_ = shadow::Order().Now();
  }

  CUresult Submit(SubmitJob submit) {
    std::optional<Job> job;
    if (FollowsValues() && stream_) {
      Guarded([&] {
        job = {ContextOf(request_.stream), request_.stream, Work(), nullptr,
               absl::HashOf(Work().queued_at)};
        AddTransfers(request_.transfers, footprint_, std::nullopt, *job);
      });
    }
    return job ? FollowValues(*job, submit) : submit();
  }

  void Conclude(CUresult result) {
    if (result == CUDA_ERROR_INVALID_VALUE && captured_) {
      for (const Transfer& each : request_.transfers) Judge(each);
    }
    if (result == CUDA_ERROR_INVALID_VALUE && suspicion_) Report(*suspicion_);
    if (result == CUDA_SUCCESS && stream_) {
      if (joins_devices_) NoteIdle(nullptr, asked_);
      NoteForRaces();
      if (waits_) shadow::Order().Finished(shadow::Order().PointAfter(*stream_), asked_);
      if (waits_ || joins_devices_) ReportRaces();
      if (!waits_ && FollowsValues()) GuardDownloads();
    }
    DrainPosts();
  }

 private:
  const shadow::Work& Work() {
    if (!work_) {
      work_ = {.call = request_.call,
               .queued_at = report::CaptureStack(),
               .activity = request_.activity,
               .stream = reinterpret_cast<uint64_t>(request_.stream),
               .device = device_};
      report::NoteOperator(work_->queued_at, request_.call, request_.activity);
    }
    return *work_;
  }

  void GuardDownloads() {
    for (const Transfer& each : request_.transfers) {
      const shadow::Range target = each.target.range();
      if (each.target.size[0] == 0 && std::ranges::count(downloads_, target) != 0)
        TheDownloads().Add(target, {Work(), report::CurrentScope(), mark_});
    }
  }

  void NoteForRaces() {
    const bool several_streams = TheStreamRaces().HasSeveralStreams();
    if (footprint_.empty() || (!several_streams && uploads_.empty())) return;
    Evidence evidence{Work(), report::CurrentScope(), mark_};
    for (const shadow::Range source : uploads_) NoteUpload(source, evidence);
    if (!several_streams) return;
    for (const Transfer& each : request_.transfers) AddSides(each, evidence);
    TheStreamRaces().Note(*stream_, footprint_, std::move(evidence));
  }

  bool Report(report::Finding finding) {
    finding.actor.call = request_.call;
    finding.actor.launched_at = Work().queued_at;
    finding.actor.activity = request_.activity;
    return ReportFinding(finding);
  }

  SideVerdict Judge(const Transfer& transfer, bool target) {
    SideVerdict verdict = JudgeSide(transfer, target, {device_, LastSwitch()}, footprint_);
    if (verdict.only_if_refused) {
      suspicion_ = verdict.finding;
    } else if (verdict.finding) {
      bad_ |= Report(*verdict.finding);
    }
    return verdict;
  }

  // Also works out what the host may conclude from the call's return.
  void Judge(const Transfer& transfer) {
    const SideVerdict target = Judge(transfer, true);
    const SideVerdict source = Judge(transfer, false);
    const auto on_host = [](const SideVerdict& side) {
      return side.pageable || (side.range && !side.device);
    };
    if (target.pinned) downloads_.push_back(transfer.target.range());
    if (request_.asynchronous && source.pinned && target.device &&
        transfer.source.in_stream_order) {
      const Side& side = transfer.source;
      uploads_.push_back(
          {side.address, side.address + (side.size[0] != 0 ? side.size[0] : side.bytes)});
    }
    if (request_.asynchronous) {
      waits_ |= target.pageable;
    } else {
      waits_ |= on_host(target) || on_host(source);
      joins_devices_ |= target.device && source.device && target.device != source.device;
    }
  }

  const CopyRequest& request_;
  int device_ = 0;
  Footprint footprint_;
  std::optional<report::Finding> suspicion_;
  std::shared_ptr<shadow::StreamOrder::Stream> stream_;
  absl::InlinedVector<shadow::Range, 1> uploads_, downloads_;  // In pinned memory.
  std::optional<shadow::Work> work_;
  shadow::StreamOrder::Mark mark_;
  shadow::StreamOrder::Tick asked_ = 0;
  bool captured_ = false;
  bool bad_ = false;
  bool waits_ = false;
  bool joins_devices_ = false;
};

}  // namespace

void ReleaseGuardedPages(const Transfer& transfer) {
  for (const Side* side : {&transfer.target, &transfer.source})
    TheDownloads().Release(side->range());
}

void AddTransfers(std::span<const Transfer> transfers, const Footprint& footprint,
                  std::optional<Job::Recorded> recorded, Job& job) {
  constexpr uint64_t kMostRows = 1 << 12;
  job.only_copies = true;
  job.AddOperands(footprint, recorded);
  const auto on_host = [](const Region& each) {
    return each.allocation.memory == report::Memory::kPinned ||
           each.allocation.memory == report::Memory::kManaged;
  };
  std::erase_if(job.regions, on_host);
  const auto on_gpu = [&](const Side& side) {
    return side.place != Side::Place::kNone &&
           std::ranges::any_of(
               job.regions, [&](const Region& each) { return each.range.Contains(side.address); });
  };
  for (const auto& [target, source, is_memset] : transfers) {
    job.scalars = absl::HashOf(job.scalars, target.bytes, target.size, target.address % 512);
    if (transfers.size() == 1 && on_gpu(target) && target.size[0] == 0)
      job.overwrites = target.range();
    if (target.place == Side::Place::kNone || on_gpu(target) || !on_gpu(source)) continue;
    if (source.size[0] == 0) job.downloads.push_back(source.range());
    const uint64_t rows = source.size[1] * source.size[2];
    if (rows > kMostRows) NoteUnfollowed(job, "it copies very many rows");
    for (uint64_t row = 0; row < std::min(rows, kMostRows); ++row) {
      const Address begin = source.address + row % source.size[1] * source.pitches[0] +
                            row / source.size[1] * source.pitches[1];
      job.downloads.push_back({begin, begin + source.size[0]});
    }
  }
}

CUresult Copy(const CopyRequest& request, absl::FunctionRef<CUresult()> submit) {
  EagerCopy copy(request);
  Guarded([&] { copy.Check(); });
  if (copy.bad()) return CUDA_SUCCESS;  // Dropped, like a kernel's bad store.
  const CUresult result = copy.Submit(submit);
  Guarded([&] { copy.Conclude(result); });
  return result;
}

}  // namespace cushadow::launch
