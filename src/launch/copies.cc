#include "launch/copies.h"

#include "launch/copy_verdict.h"
#include "launch/devices.h"
#include "launch/guarded.h"
#include "launch/launcher.h"
#include "launch/monitor.h"
#include "launch/pins.h"
#include "launch/reuse.h"
#include "launch/streams.h"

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
      for (const Transfer& each : request_.transfers) NoteCapturedTransfer(each, device_);
      return;
    }
    for (const Transfer& each : request_.transfers) Judge(each);
    if (bad_) return;
    stream_ = AllStreams().Get(request_.stream, context.get());
    if (!stream_) return;
    const Survey survey = SurveyOperands(operands_, request_.stream, device_);
    shadow::Work work;
    if (!survey.abroad.empty()) {
      work = {.call = request_.call,
              .queued_at = report::CaptureStack(),
              .forward_at = request_.forward_at,
              .stream = reinterpret_cast<uint64_t>(request_.stream),
              .device = device_};
    }
    shadow::Order().Queue(*stream_, survey.abroad, work);
    asked_ = shadow::Order().Now();
  }

  void Conclude(CUresult result) {
    if (result == CUDA_ERROR_INVALID_VALUE && captured_) {
      for (const Transfer& each : request_.transfers) Judge(each);
    }
    if (result == CUDA_ERROR_INVALID_VALUE && suspicion_) Report(*suspicion_);
    if (result == CUDA_SUCCESS && stream_) {
      if (joins_devices_) NoteIdle(nullptr, asked_);
      if (waits_) shadow::Order().Finished(shadow::Order().Record(*stream_), asked_);
    }
    TheMonitor().Drain();
  }

 private:
  bool Report(report::Finding finding) const {
    finding.call = request_.call;
    finding.launched_at = report::CaptureStack();
    finding.forward_at = request_.forward_at;
    if (finding.mismatch) finding.mismatch->switched_at = LastSwitch();
    return TheMonitor().Report(finding);
  }

  SideVerdict Judge(const Transfer& transfer, bool target) {
    SideVerdict verdict = JudgeSide(transfer, target, device_);
    const Side& side = target ? transfer.target : transfer.source;
    if (verdict.begin && side.in_stream_order) operands_.push_back({side.address, *verdict.begin});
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
      return side.pageable || (side.begin && !side.device);
    };
    if (request_.asynchronous) {
      waits_ |= target.pageable;
    } else {
      waits_ |= on_host(target) || on_host(source);
      joins_devices_ |= target.device && source.device && target.device != source.device;
    }
  }

  const CopyRequest& request_;
  int device_ = 0;
  Operands operands_;
  std::optional<report::Finding> suspicion_;
  std::shared_ptr<shadow::StreamOrder::Stream> stream_;
  shadow::StreamOrder::Tick asked_ = 0;
  bool captured_ = false;
  bool bad_ = false;
  bool waits_ = false;
  bool joins_devices_ = false;
};

}  // namespace

CUresult Copy(const CopyRequest& request, absl::FunctionRef<CUresult()> submit) {
  EagerCopy copy(request);
  Guarded([&] { copy.Check(); });
  if (copy.bad()) return CUDA_SUCCESS;  // Dropped, like a kernel's bad store.
  const CUresult result = submit();
  Guarded([&] { copy.Conclude(result); });
  return result;
}

}  // namespace cushadow::launch
