#include "launch/reuse.h"

#include "launch/monitor.h"
#include "launch/streams.h"

namespace cushadow::launch {
namespace {

constexpr uint64_t kMiB = 1 << 20;

// Allocators align their blocks, and take memory in large pieces.
bool SeemsDivided(const shadow::Record& block, uint64_t pointer) {
  constexpr uint64_t kAlignment = 128;
  return !block.pool && !block.undivided && block.bytes >= kMiB && pointer != block.begin &&
         pointer % kAlignment == 0;
}

// The driver's other memory is freed only once its device is idle.
bool IsReusedInFlight(const shadow::Record& record) {
  return record.tensor ||
         (record.memory == report::Memory::kPooled && !record.pool && !record.of_graph);
}

}  // namespace

Survey SurveyOperands(std::span<const Operand> operands, CUstream stream, int device) {
  Survey survey;
  if (operands.empty()) return survey;
  const shadow::Home here = HomeOf(stream);
  shadow::AllocationMap::View map(shadow::Allocations());
  for (const auto& [pointer, begin] : operands) {
    if (map.IsKnownAtHome(begin, here, device)) continue;
    shadow::Record* const record = map.Owner(begin);
    if (record == nullptr) continue;
    if (!record->tensor && SeemsDivided(*record, pointer)) survey.divided = *record;
    if (!IsReusedInFlight(*record) || (record->home == here && record->device == device)) continue;
    record->used_abroad = true;
    survey.abroad.push_back(begin);
  }
  return survey;
}

bool NoteFreed(const shadow::Record& freed, std::optional<CUstream> stream) {
  return freed.used_abroad &&
         shadow::Order().Free(freed, stream ? AllStreams().Get(*stream).get() : nullptr);
}

void CheckReissue(shadow::Range range, std::optional<CUstream> stream) {
  if (!shadow::Order().HasFreedUses() || AllContexts().capturing()) return;
  const std::optional<shadow::StreamOrder::Race> race =
      shadow::Order().Reissue(range, stream ? AllStreams().Get(*stream).get() : nullptr);
  if (!race) return;
  const shadow::Work& use = race->use;
  TheMonitor().Report({.kind = report::Kind::kStreamRace,
                       .kernel = use.kernel ? *use.kernel : "",
                       .call = std::string(use.call),
                       .access = {.address = race->freed.begin, .device = use.device},
                       .race = report::Race{use.stream, report::CaptureStack()},
                       .allocation = race->freed,
                       .launched_at = use.queued_at,
                       .captured_at = use.captured_at,
                       .forward_at = use.forward_at});
}

void ForgetUses(shadow::Range range) {
  if (shadow::Order().HasFreedUses()) shadow::Order().Reissue(range, nullptr);
}

}  // namespace cushadow::launch
