#include "launch/reuse.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "launch/devices.h"
#include "launch/driver.h"
#include "launch/monitor.h"
#include "launch/streams.h"
#include "report/message.h"
#include "report/notice.h"
#include "report/symbols.h"
#include "report/text.h"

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

bool MemoryIsPlentiful() {
  static constinit std::atomic<uint64_t> asked_at{UINT64_MAX / 2};
  static constinit std::atomic<bool> plentiful{true};
  const uint64_t now = shadow::Allocations().device_bytes();
  const uint64_t then = asked_at.load(std::memory_order_relaxed);
  if (std::max(now, then) - std::min(now, then) >= 256 * kMiB) {
    size_t free = 0;
    size_t total = 0;
    if (CUSHADOW_DRIVER(cuMemGetInfo)(&free, &total) == CUDA_SUCCESS)
      plentiful = free >= 768 * kMiB;
    asked_at = now;
  }
  return plentiful.load(std::memory_order_relaxed);
}

// How many more requests for a budget get none. It doubles each time that memory runs out.
constinit std::atomic<int64_t> pause_left{0};
constinit std::atomic<int64_t> next_pause{1 << 12};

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

void NoteFallback(const std::string& reason) {
  TheMonitor().coverage().NoteFallback(reason);
  report::Notice(reason);
}

void NoteBlockBounds(const report::Allocation& divided, int launches) {
  if (!TheMonitor().coverage().CountBlockBounds(launches)) return;
  NoteFallback(absl::StrCat(
      "kernels get pointers into the middle of the ", report::Noun(divided), " of ",
      report::Grouped(divided.bytes), " bytes from ", report::OwnLocation(divided.allocated_at),
      ". If an unknown allocator divides it, only the driver's block is checked; cushadow.h lets "
      "an allocator declare its own"));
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
  TheMonitor().Report(
      {.kind = report::Kind::kStreamRace,
       .kernel = use.kernel ? report::Demangle(*use.kernel) : "",
       .call = std::string(use.call),
       .access = {.address = race->freed.begin, .device = use.device},
       .race = report::Race{use.stream, report::CaptureStack(report::NativeDepth::kDeep)},
       .allocation = race->freed,
       .launched_at = use.queued_at,
       .captured_at = use.captured_at,
       .forward_at = use.forward_at});
}

void ForgetUses(shadow::Range range) {
  if (shadow::Order().HasFreedUses()) shadow::Order().Reissue(range, nullptr);
}

void ReportBadFree(std::string_view call, uint64_t address) {
  report::Finding finding{
      .kind = report::Kind::kInvalidFree,
      .call = std::string(call),
      .access = {report::Operation::kFree, address, 0, DeviceOf(AllContexts().Current().get())},
      .launched_at = report::CaptureStack(report::NativeDepth::kDeep)};
  {
    const shadow::AllocationMap::View map(shadow::Allocations());
    finding.allocation = map.LiveAt(address, map.epoch());
    if (!finding.allocation) finding.allocation = map.FreedBefore(address, map.epoch());
    if (!finding.allocation) finding.allocation = map.Block(address);
  }
  TheMonitor().Report(finding);
}

uint64_t QuarantineBudget() {
  const uint64_t base = ProcessOptions().quarantine * kMiB;
  if (base == 0 || AllContexts().capturing()) return 0;
  if (pause_left.load(std::memory_order_relaxed) > 0 && --pause_left >= 0) return 0;
  return MemoryIsPlentiful() ? base + shadow::Allocations().device_bytes() / 100 : 0;
}

void NoteOutOfMemory() {
  constexpr int64_t kLongestPause = 1 << 24;
  pause_left = next_pause.load();
  next_pause = std::min(2 * next_pause, kLongestPause);
}

}  // namespace cushadow::launch
