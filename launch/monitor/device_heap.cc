#include "launch/monitor/device_heap.h"

#include <algorithm>
#include <thread>

#include "launch/coverage/coverage.h"
#include "launch/monitor/history.h"
#include "launch/twins/parameters.h"
#include "shadow/map_view.h"
#include "shadow/pageable.h"

namespace cushadow::launch {

bool DeviceHeap::ReadCalls(Context& context) {
  std::vector<abi::Post> calls;
  has_all_calls_ &= context.heap_calls().Collect(false, calls);
  std::optional<PastLaunch> launch;
  for (size_t i = 0; i < calls.size(); ++i) {
    const abi::Post& call = calls[i];
    has_all_calls_ &= call.ticket < abi::kMostHeapCalls;
    if (i == 0 || call.launch != calls[i - 1].launch || call.replay != calls[i - 1].replay)
      launch = TheHistory().Find(call);
    const report::StackId stack = launch ? launch->launched_at : report::StackId::kNone;
    if (call.last == abi::kFreed) {
      blocks_.Free(Address(call.address), stack);
    } else if (call.address != 0 && call.last != 0) {
      blocks_.Add({.begin = Address(call.address),
                   .bytes = call.last,
                   .memory = report::Memory::kHeap,
                   .device = launch ? launch->device : context.device(),
                   .allocated_at = stack});
    }
  }
  return !calls.empty();
}

DeviceHeap::Ruling DeviceHeap::Rule(shadow::Range access, std::optional<size_t>& answered,
                                    Context& context) {
  credit_ = std::clamp(credit_ + (answered ? -1 : 2), 0, kMostCredit);
  Ruling ruling = Judge(access, answered, context);
  if (!answered) answered = blocks_.frees();
  return ruling;
}

DeviceHeap::Ruling DeviceHeap::Judge(shadow::Range access, std::optional<size_t> answered,
                                     Context& context) {
  using namespace std::chrono_literals;
  constexpr size_t kMaxListed = 1000;
  // The block's post may still be on its way, or wait behind one that is not yet whole.
  for (auto pause = 25us; credit_ > 0 && pause < 50ms; std::this_thread::sleep_for(pause *= 2)) {
    ReadCalls(context);
    if (!has_all_calls_) break;
    std::vector<shadow::Range> legal = blocks_.LiveAround(access, kMaxListed);
    if (!legal.empty()) return {.legal = std::move(legal)};
    // The answer to an earlier question may have let the thread go on, and free its block.
    if (const auto freed = answered ? blocks_.FreedSince(*answered, access) : std::nullopt)
      return {.legal = {*freed}};
    if (!AllMallocsWerePosted()) break;
    if (pause > 1ms && !context.heap_calls().HasBacklog())
      return {.bad = true, .meant = blocks_.MeantBy(access.begin)};
  }
  return {};
}

bool AllMallocsWerePosted() { return !Twin::HeapIsUsedUnseen() && TheCoverage().AllChecked(); }

// The driver would tell the heap's size only once the kernel that asks has ended.
std::optional<shadow::Range> UnknownMemoryAround(Address address) {
  constexpr uint64_t kReach = 1 << 30;
  if (!CouldBePointer(address) || shadow::IsReadableOnHost(address)) return std::nullopt;
  const std::optional<shadow::Range> gap = shadow::MapView().GapAround(address);
  if (!gap) return std::nullopt;
  return shadow::Range{address - std::min(kReach, address - gap->begin),
                       address + std::min(kReach, gap->end - address)};
}

}  // namespace cushadow::launch
