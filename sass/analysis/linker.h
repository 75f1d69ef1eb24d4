// Gathers a kernel and the separately compiled functions that it calls into one piece of code, so
// that the rest can treat them as one.
//
// A function pointer always holds the original's address, since other kernels may share it. So a
// call through one goes to a dispatcher, which compares it with the addresses of the functions that
// were gathered. Any other is posted as a stray call, and runs as it is.
#pragma once

#include "absl/status/status.h"
#include "sass/analysis/kernel.h"

namespace cushadow::sass {

// Given the kernel's symbol and attributes, fills in its code, parts, relocations and stray calls.
absl::Status LinkCode(const Linkage& linkage, Kernel& kernel);

}  // namespace cushadow::sass
