#pragma once

#include "launch/kernel.h"
#include "launch/launcher.h"

namespace cushadow::launch {

// For a launch that ran unchecked: warns of arguments that point into freed memory. That is only a
// suspicion, since the kernel need not use them.
void WarnOfSuspects(Kernel& kernel, const LaunchRequest& request);

}  // namespace cushadow::launch
