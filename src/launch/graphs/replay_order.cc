#include "launch/graphs/replay_order.h"

#include "launch/fallbacks.h"
#include "launch/streams.h"

namespace cushadow::launch {

void ReplayOrder::AddNode(const Operands& operands, const Pinned& pinned, shadow::Work work) {
  Survey survey = SurveyOperands(operands, stream_, pinned.device);
  if (survey.divided && work.kernel) {
    divided_ = survey.divided;
    ++divided_launches_;
  }
  if (survey.abroad.empty()) return;
  work.captured_at = pinned.recorded_at;
  work.forward_at = pinned.forward_at;
  work.stream = reinterpret_cast<uint64_t>(stream_);
  work.device = pinned.device;
  uses_.emplace_back(std::move(survey), std::move(work));
}

void ReplayOrder::AddEvents(std::span<const CUevent> awaited, std::span<const CUevent> recorded) {
  awaited_.insert(awaited_.end(), awaited.begin(), awaited.end());
  recorded_.insert(recorded_.end(), recorded.begin(), recorded.end());
}

shadow::StreamOrder::Mark ReplayOrder::Queue() {
  if (divided_) NoteBlockBounds(*divided_, divided_launches_);
  const auto stream = AllStreams().Get(stream_);
  if (!stream) return {};
  shadow::StreamOrder& order = shadow::Order();
  for (CUevent event : awaited_) order.Wait(*stream, AllStreams().PointOf(event));
  shadow::StreamOrder::Mark mark = order.Queue(*stream);
  const report::StackId here = uses_.empty() ? report::StackId::kNone : report::CaptureStack();
  for (auto& [survey, work] : uses_) {
    work.queued_at = here;
    order.Queue(*stream, survey.abroad, work);
  }
  for (CUevent event : recorded_) AllStreams().SetEvent(event, order.Record(*stream));
  return mark;
}

}  // namespace cushadow::launch
