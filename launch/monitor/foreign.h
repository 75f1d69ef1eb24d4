// Memory that kernels may use although no call that we see has handed it out.
#pragma once

#include <optional>

#include "launch/driver/context.h"
#include "shadow/range.h"

namespace cushadow::launch {

// The range around `address`, if the driver gave it to a library in private, as a hardware
// decoder's frames, or if it is pageable memory and the device can use that. The latter is warned
// of.
std::optional<shadow::Range> ForeignRange(Address address, const Context& context);

}  // namespace cushadow::launch
