#include "launch/faults.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/options.h"
#include "base/per_process.h"
#include "base/shell.h"
#include "launch/devices.h"
#include "launch/driver.h"
#include "launch/health.h"
#include "launch/monitor.h"
#include "launch/progress.h"

namespace cushadow::launch {
namespace {

using State = report::Launch::State;

constexpr size_t kMaxCandidates = 8;
constexpr std::array kOfHardware = {CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE,
                                    CUDA_ERROR_CONTAINED};
constexpr std::array kOfKernels = {
    CUDA_ERROR_ILLEGAL_ADDRESS,       CUDA_ERROR_LAUNCH_TIMEOUT,      CUDA_ERROR_ASSERT,
    CUDA_ERROR_HARDWARE_STACK_ERROR,  CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_MISALIGNED_ADDRESS,
    CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,          CUDA_ERROR_LAUNCH_FAILED,
    CUDA_ERROR_TENSOR_MEMORY_LEAK};

bool IsFault(CUresult result) {
  return std::ranges::count(kOfKernels, result) + std::ranges::count(kOfHardware, result) != 0;
}

sass::Hazards HazardsOf(const Unfinished& launch) {
  return launch.record.twin ? launch.record.twin->layout().hazards
                            : sass::Hazards{true, true, true};
}

bool CouldTrap(const Unfinished& launch, CUresult error) {
  return HazardsOf(launch).traps &&
         (error == CUDA_ERROR_LAUNCH_FAILED || error == CUDA_ERROR_ILLEGAL_INSTRUCTION);
}

// Whether the kernel itself can cause the error.
bool Explains(const Unfinished& launch, CUresult error) {
  const sass::Hazards hazards = HazardsOf(launch);
  if (error == CUDA_ERROR_ASSERT) return hazards.asserts;
  return !launch.record.checked || hazards.others || CouldTrap(launch, error);
}

std::vector<Unfinished> Candidates(const std::set<const void*>& contexts, CUresult error) {
  std::vector<Unfinished> all = UnfinishedLaunches();
  std::erase_if(all, [&](const Unfinished& each) {
    return each.state == State::kQueued || !contexts.contains(each.record.mark.timeline->context);
  });
  const auto explains = [&](const Unfinished& each) { return Explains(each, error); };
  if (std::ranges::any_of(all, explains)) std::erase_if(all, std::not_fn(explains));
  std::ranges::stable_sort(all, std::greater(), &Unfinished::began);
  return all;
}

std::string Advice(std::span<const Unfinished> candidates, CUresult error) {
  const auto any = [&](auto test) { return std::ranges::any_of(candidates, test); };
  if (error == CUDA_ERROR_ASSERT)
    return "the driver prints the assertion itself, before this report";
  if (std::ranges::count(kOfHardware, error) != 0) return "this error is the hardware's";
  if (error == CUDA_ERROR_LAUNCH_TIMEOUT) return "a kernel ran for longer than the display allows";
  if (candidates.empty())
    return "this points to work that went around cushadow, to the driver or to the hardware";
  if (any([&](const Unfinished& each) { return each.record.twin && CouldTrap(each, error); }))
    return "the kernel has a trap instruction, which gives this error";
  if (any([](const Unfinished& each) { return !each.record.checked; })) return "";
  const bool possible = any([](const Unfinished& each) { return HazardsOf(each).others; });
  return absl::StrCat(
      "all of its global and shared accesses were checked and none was bad, so ",
      possible ? "unless it overran local memory or called through a bad pointer, " : "",
      "this points to the driver or the hardware");
}

std::string CommandToCheck(std::span<const Unfinished> candidates) {
  std::set<std::string> filters;
  for (const Unfinished& each : candidates)
    filters.insert(ShellWord("--kernel-name=kne=" + each.Describe(false).kernel));
  std::string command = absl::StrCat("cushadow run ", absl::StrJoin(filters, " "));
  if (const uint32_t devices = ProcessOptions().virtual_devices; devices > 1)
    absl::StrAppend(&command, " --virtual-devices=", devices);
  command += " --";
  const std::string words = ReadFile("/proc/self/cmdline").value_or("");
  for (const std::string_view word :
       absl::StrSplit(absl::StripSuffix(words, std::string(1, '\0')), '\0'))
    absl::StrAppend(&command, " ", ShellWord(word));
  return command;
}

report::Finding BlameFault(const std::set<const void*>& contexts, int device, CUresult error) {
  const std::vector<Unfinished> candidates = Candidates(contexts, error);
  const bool asserted = error == CUDA_ERROR_ASSERT;
  const char* name = nullptr;
  const char* description = nullptr;
  CUSHADOW_DRIVER(cuGetErrorName)(error, &name);
  CUSHADOW_DRIVER(cuGetErrorString)(error, &description);
  report::Fault fault{.error = name != nullptr ? name : absl::StrCat(error),
                      .description = description != nullptr ? description : "the GPU faulted",
                      .advice = Advice(candidates, error)};
  for (const Unfinished& each : candidates | std::views::take(kMaxCandidates))
    fault.candidates.push_back(each.Describe(true));
  fault.more_candidates = candidates.size() - fault.candidates.size();
  const auto unchecked = [](const Unfinished& each) { return !each.record.checked; };
  if (std::ranges::any_of(candidates, unchecked) && (!asserted || candidates.size() > 1))
    fault.command = CommandToCheck(candidates);

  report::Finding finding{
      .kind = asserted ? report::Kind::kDeviceAssert : report::Kind::kDeviceFault,
      .access = {.device = device}};
  if (!candidates.empty()) {
    const report::Launch& likeliest = fault.candidates.front();
    finding.kernel = likeliest.kernel;
    finding.access.device = likeliest.device;
    finding.launched_at = likeliest.launched_at;
    finding.captured_at = likeliest.captured_at;
    finding.forward_at = likeliest.forward_at;
  }
  if (!asserted) fault.health = HealthOf(RealOrdinal(finding.access.device));
  finding.fault = std::move(fault);
  return finding;
}

}  // namespace

void NoteIfFault(CUresult result) {
  if (!IsFault(result)) return;
  // No other thread may end the process with the error before it is reported.
  struct Reporting : std::mutex {};
  const std::lock_guard lock(PerProcess<Reporting>());
  std::set<const void*> stopped;
  int device = 0;
  for (const std::shared_ptr<Context>& context : AllContexts().All()) {
    const ScopedContext scope(context->handle());
    if (!IsFault(CUSHADOW_DRIVER(cuStreamQuery)(nullptr)) || !context->MarkFaulted()) continue;
    CUSHADOW_DRIVER(cuCtxSynchronize)();  // It returns at once, having printed any assertion.
    stopped.insert(context->handle());
    device = context->device();
  }
  if (!stopped.empty()) TheMonitor().Report(BlameFault(stopped, device, result));
}

}  // namespace cushadow::launch
