#include "launch/monitor/faults.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/locks.h"
#include "base/options.h"
#include "base/per_process.h"
#include "base/shell.h"
#include "launch/driver/devices.h"
#include "launch/driver/driver.h"
#include "launch/driver/health.h"
#include "launch/monitor/findings.h"
#include "launch/monitor/progress.h"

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

sass::Hazards HazardsOf(const Unfinished& each) {
  return each.launch.twin ? each.launch.twin->layout().hazards
                          : sass::Hazards{true, true, true, true};
}

bool CouldTrap(const Unfinished& each, CUresult error) {
  return HazardsOf(each).traps &&
         (error == CUDA_ERROR_LAUNCH_FAILED || error == CUDA_ERROR_ILLEGAL_INSTRUCTION);
}

bool CouldMisuseBarrier(const Unfinished& each, CUresult error) {
  const sass::Hazards hazards = HazardsOf(each);
  return error == CUDA_ERROR_ILLEGAL_INSTRUCTION && (hazards.has_barriers || hazards.has_masks);
}

// With nothing else in the kernel that gives this error.
bool MisusedBarrier(const Unfinished& each, CUresult error) {
  const sass::Hazards hazards = HazardsOf(each);
  return CouldMisuseBarrier(each, error) && each.launch.checked && !hazards.traps &&
         !hazards.special_memory && !hazards.acts_outside;
}

// Whether the kernel itself can cause the error.
bool Explains(const Unfinished& each, CUresult error) {
  const sass::Hazards hazards = HazardsOf(each);
  if (error == CUDA_ERROR_ASSERT) return hazards.asserts;
  return !each.launch.checked || hazards.others || hazards.special_memory ||
         CouldTrap(each, error) || CouldMisuseBarrier(each, error);
}

std::vector<Unfinished> Candidates(const std::set<const void*>& contexts, CUresult error) {
  std::vector<Unfinished> all = UnfinishedLaunches();
  std::erase_if(all, [&](const Unfinished& each) {
    return each.state == State::kQueued || !contexts.contains(each.launch.mark.timeline->context);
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
  if (any([&](const Unfinished& each) { return each.launch.twin && CouldTrap(each, error); }))
    return "the kernel has a trap instruction, which gives this error";
  if (any([](const Unfinished& each) {
        return !each.launch.checked || HazardsOf(each).launches_kernels;
      }))
    return "";
  std::vector<std::string_view> causes;
  if (error == CUDA_ERROR_ILLEGAL_INSTRUCTION || error == CUDA_ERROR_LAUNCH_FAILED)
    causes.emplace_back("a barrier or a warp's mask that does not match its threads");
  if (error == CUDA_ERROR_INVALID_ADDRESS_SPACE)
    causes.emplace_back("a pointer to another kind of memory than its instruction takes");
  if (error == CUDA_ERROR_TENSOR_MEMORY_LEAK)
    causes.emplace_back("tensor memory that was not freed");
  if (error == CUDA_ERROR_HARDWARE_STACK_ERROR || error == CUDA_ERROR_INVALID_PC ||
      any([](const Unfinished& each) { return HazardsOf(each).others; }))
    causes.emplace_back(
        "an overrun of local memory or of the stack, or a call through a bad pointer");
  if (any([](const Unfinished& each) { return HazardsOf(each).special_memory; }))
    causes.emplace_back("a bad texture, constant index, tensor map or barrier in memory");
  return absl::StrCat("all of its global and shared accesses were checked and none was bad, so ",
                      causes.empty() ? "this points to the driver or the hardware"
                                     : "look for " + absl::StrJoin(causes, "; or for "));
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

std::optional<report::BadIndex> BadIndexOf(const abi::FailedAssertion& failed) {
  using Failed = abi::FailedAssertion;
  const bool narrow = (failed.flags & Failed::kNarrow) != 0;
  const int64_t value = narrow ? static_cast<int32_t>(failed.index) : failed.index;
  const auto bound = static_cast<int64_t>(static_cast<uint64_t>(failed.bound) +
                                          ((failed.flags & Failed::kInclusive) != 0 ? 1 : 0));
  // An index within its bound was not why the assertion failed.
  const bool bad =
      (failed.flags & Failed::kHasIndex) != 0 && bound >= 0 && (value < 0 || value >= bound);
  return bad ? std::optional(report::BadIndex{value, bound}) : std::nullopt;
}

// Leaves only the launch that a twin has named, if there is one.
std::optional<report::BadIndex> TakeAssertion(const std::set<const void*>& contexts,
                                              std::vector<Unfinished>& candidates) {
  for (const std::shared_ptr<Context>& context : AllContexts().All()) {
    if (!contexts.contains(context->handle())) continue;
    const abi::FailedAssertion failed = context->host_page().failed_assertion;
    const auto named = std::ranges::find_if(candidates, [&](const Unfinished& each) {
      return each.launch.stamp != StampSlot::kNone &&
             context->AddressOf(each.launch.stamp) == failed.stamp;
    });
    if (named == candidates.end()) continue;
    candidates = {Unfinished(*named)};
    return BadIndexOf(failed);
  }
  return std::nullopt;
}

report::Finding BlameFault(const std::set<const void*>& contexts, int device, CUresult error) {
  std::vector<Unfinished> candidates = Candidates(contexts, error);
  const bool asserted = error == CUDA_ERROR_ASSERT;
  const auto bad_index = asserted ? TakeAssertion(contexts, candidates) : std::nullopt;
  const char* name = nullptr;
  const char* description = nullptr;
  CUSHADOW_DRIVER(cuGetErrorName)(error, &name);
  CUSHADOW_DRIVER(cuGetErrorString)(error, &description);
  report::Fault fault{.error = name != nullptr ? name : absl::StrCat(error),
                      .description = description != nullptr ? description : "the GPU faulted",
                      .advice = Advice(candidates, error),
                      .bad_index = bad_index};
  for (const Unfinished& each : candidates | std::views::take(kMaxCandidates))
    fault.candidates.push_back(each.Describe(true));
  fault.more_candidates = candidates.size() - fault.candidates.size();
  const auto unchecked = [](const Unfinished& each) { return !each.launch.checked; };
  if (std::ranges::any_of(candidates, unchecked) && (!asserted || candidates.size() > 1))
    fault.command = CommandToCheck(candidates);

  report::Actor actor{.device = device};
  if (!candidates.empty()) {
    const report::Launch& likeliest = fault.candidates.front();
    actor = {.kernel = likeliest.kernel,
             .device = likeliest.device,
             .launched_at = likeliest.launched_at,
             .captured_at = likeliest.captured_at,
             .activity = likeliest.activity};
  }
  if (asserted) return {actor, report::DeviceAssert{std::move(fault)}};
  const auto misused = [&](const Unfinished& each) { return MisusedBarrier(each, error); };
  if (!candidates.empty() && std::ranges::all_of(candidates, misused)) {
    fault.advice =
        "name exactly the threads that call in each mask, and a whole number of warps in each "
        "barrier's count";
    return {actor, report::BarrierMisuse{.fault = std::move(fault)}};
  }
  return {actor, report::DeviceFault{std::move(fault), HealthOf(RealOrdinal(actor.device))}};
}

}  // namespace

void NoteIfFault(CUresult result) {
  if (!IsFault(result)) return;
  // No other thread may end the process with the error before it is reported.
  const Lock lock(PerProcess<Mutex<rank::kFaults>>());
  std::set<const void*> stopped;
  int device = 0;
  for (const std::shared_ptr<Context>& context : AllContexts().All()) {
    const ScopedContext scope(context->handle());
    if (!IsFault(CUSHADOW_DRIVER(cuStreamQuery)(nullptr)) || !context->MarkFaulted()) continue;
    CUSHADOW_DRIVER(cuCtxSynchronize)();  // Prints any assertion, and returns at once.
    stopped.insert(context->handle());
    device = context->device();
  }
  if (!stopped.empty()) ReportFinding(BlameFault(stopped, device, result));
}

}  // namespace cushadow::launch
