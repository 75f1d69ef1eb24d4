#include "launch/host_checks/quarantine_budget.h"

#include <algorithm>
#include <atomic>

#include "base/options.h"
#include "launch/driver/captures.h"
#include "launch/driver/context.h"
#include "launch/driver/driver.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {
namespace {

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kPlenty = 768 * kMiB;

// As of the last change of the allocations that was large beside it.
uint64_t FreeMemory() {
  static constinit std::atomic<uint64_t> asked_at{UINT64_MAX / 2};
  static constinit std::atomic<uint64_t> known_free{kPlenty};
  const uint64_t now = shadow::Allocations().figures().device_bytes;
  const uint64_t then = asked_at.load(std::memory_order_relaxed);
  if (std::max(now, then) - std::min(now, then) >=
      std::max(256 * kMiB, known_free.load(std::memory_order_relaxed) / 8)) {
    size_t free = 0;
    size_t total = 0;
    if (CUSHADOW_DRIVER(cuMemGetInfo)(&free, &total) == CUDA_SUCCESS) known_free = free;
    asked_at = now;
  }
  return known_free.load(std::memory_order_relaxed);
}

// How many more requests for a budget get none. The pause doubles each time that memory runs out.
constinit std::atomic<int64_t> pause_left{0};
constinit std::atomic<int64_t> next_pause{1 << 12};

}  // namespace

uint64_t QuarantineBudget() {
  const uint64_t base = ProcessOptions().quarantine * kMiB;
  if (base == 0 || AllCaptures().any()) return 0;
  if (pause_left.load(std::memory_order_relaxed) > 0 && --pause_left >= 0) return 0;
  const uint64_t free = FreeMemory();
  if (free < kPlenty) return 0;
  const uint64_t spare = ProcessOptions().deep() ? (free - kPlenty) / 4 : 0;
  return base + shadow::Allocations().figures().device_bytes / 100 + spare;
}

// Costly ones leave some room for the many cheap ones.
bool AffordsRedzone(uint32_t cost) {
  return ProcessOptions().redzone != 0 &&
         (cost == 0 || shadow::Allocations().figures().redzone_costs + cost <=
                           (cost <= kCheapRedzone ? 96 : 80) * kMiB);
}

void NoteOutOfMemory() {
  constexpr int64_t kLongestPause = 1 << 24;
  pause_left = next_pause.load();
  next_pause = std::min(2 * next_pause, kLongestPause);
}

}  // namespace cushadow::launch
