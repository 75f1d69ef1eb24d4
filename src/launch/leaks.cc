#include "launch/leaks.h"

#include <map>

#include "base/options.h"
#include "launch/monitor.h"

namespace cushadow::launch {
namespace {

// A framework keeps its pools to the end on purpose.
bool CanLeak(const shadow::Record& block) {
  using enum report::Memory;
  return !block.pool && !block.of_graph && !block.registered && block.memory != kVariable &&
         block.memory != kImported && block.memory != kPageable;
}

}  // namespace

void ReportLeaks(CUcontext context) {
  if (ProcessOptions().leak_check != "full") return;
  std::map<report::StackId, report::Finding> by_stack;
  for (const shadow::Record& block : shadow::Allocations().AllBlocks()) {
    if (!CanLeak(block) || (context != nullptr && block.owner != context)) continue;
    const report::Finding first{.kind = report::Kind::kLeak,
                                .access = {.device = block.device},
                                .leak = report::Leak(),
                                .allocation = block,
                                .launched_at = block.allocated_at};
    report::Leak& leak = *by_stack.try_emplace(block.allocated_at, first).first->second.leak;
    ++leak.allocations;
    leak.bytes += block.bytes;
  }
  for (const auto& [stack, finding] : by_stack) TheMonitor().Report(finding);
}

}  // namespace cushadow::launch
