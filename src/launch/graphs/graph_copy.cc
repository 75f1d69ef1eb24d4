#include "launch/graphs/graph_copy.h"

#include <algorithm>

#include "base/options.h"
#include "launch/copy_verdict.h"
#include "launch/monitor.h"

namespace cushadow::launch {

GraphCopy::GraphCopy(const Transfer& transfer, int device)
    : transfer_(transfer), pinned_(PinnedOf(transfer, device)) {}

bool GraphCopy::Check() {
  if (ProcessOptions().debug_shrink != 0) return true;
  bool good = true;
  operands_.clear();
  for (const bool target : {true, false}) {
    const uint64_t address = (target ? transfer_.target : transfer_.source).address;
    const auto pin = std::ranges::find(pinned_.pins, address, &Pin::pointer);
    SideVerdict verdict =
        JudgeSide(transfer_, target, pinned_.device, pin == pinned_.pins.end() ? nullptr : &*pin);
    if (verdict.begin) operands_.push_back({address, *verdict.begin});
    if (!verdict.finding || verdict.only_if_refused) continue;
    report::Finding& finding = *verdict.finding;
    finding.call = call();
    finding.launched_at = report::CaptureStack();
    finding.captured_at = pinned_.recorded_at;
    if (finding.mismatch) finding.mismatch->switched_at = pinned_.switched_at;
    TheMonitor().Report(finding);
    good = false;
  }
  return good;
}

}  // namespace cushadow::launch
