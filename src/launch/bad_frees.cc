#include "launch/bad_frees.h"

#include "launch/devices.h"
#include "launch/monitor.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

bool ReportBadFree(std::string_view call, uint64_t address) {
  report::Finding finding{
      .kind = report::Kind::kInvalidFree,
      .call = std::string(call),
      .access = {report::Operation::kFree, address, 0, DeviceOf(AllContexts().Current().get())},
      .launched_at = report::CaptureStack()};
  {
    const shadow::AllocationMap::View map(shadow::Allocations());
    finding.allocation = map.LiveAt(address, map.epoch());
    if (!finding.allocation) finding.allocation = map.FreedBefore(address, map.epoch());
    if (!finding.allocation) finding.allocation = map.Block(address);
  }
  return TheMonitor().Report(finding);
}

}  // namespace cushadow::launch
