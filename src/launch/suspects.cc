#include "launch/suspects.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "launch/bounds.h"
#include "report/notice.h"
#include "report/symbols.h"

namespace cushadow::launch {

void WarnOfSuspects(Kernel& kernel, const LaunchRequest& request) {
  const std::shared_ptr<Context> context = AllContexts().Current();
  if (!context || request.arguments == nullptr) return;
  const std::vector<sass::Parameter>& parameters = kernel.ParametersIn(*context);
  // Structures are left out: their unused members often hold stale pointers.
  for (size_t index = 0; index < parameters.size(); ++index) {
    uint64_t value = 0;
    if (parameters[index].bytes != sizeof value) continue;
    std::memcpy(&value, request.arguments[index], sizeof value);
    if (!CouldBePointer(value)) continue;
    const shadow::AllocationMap::View map(shadow::Allocations());
    if (map.Find(value) || !kernel.TakeSuspicion() || !map.FreedBefore(value, map.epoch()))
      continue;
    report::Notice(absl::StrCat("argument ", index, " of the unchecked kernel ",
                                report::Demangle(kernel.name()), " points into freed memory"));
  }
}

}  // namespace cushadow::launch
