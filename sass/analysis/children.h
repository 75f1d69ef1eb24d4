// The driver prepares a launch for all kernels that it may launch in turn, which the linker lists
// among the kernel's externs. A twin's cubin lacks those, so the twin claims their needs as its
// own.
#pragma once

#include "absl/status/status.h"
#include "sass/analysis/kernel.h"

namespace cushadow::sass {

// Adds the children's calls of the driver to the kernel's externs, and sets its children_stack.
absl::Status AdoptChildrensNeeds(Kernel& kernel);

}  // namespace cushadow::sass
