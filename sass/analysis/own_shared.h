// Where a kernel's own shared memory lies, as far as its code shows.
#pragma once

#include <span>

#include "sass/analysis/kernel.h"

namespace cushadow::sass {

inline constexpr uint32_t kReservedShared = 1024;  // The driver's, in each block.

// The first shared address that those sites may use. It is 0 unless the driver's memory comes
// first, and the compiler has put the kernel's after it and makes no use of the driver's.
uint32_t OwnSharedBegin(const Kernel& kernel, std::span<const Site> sites);

}  // namespace cushadow::sass
