// A kernel names another that it launches by the address of a descriptor in device memory. No call
// of the driver's tells that address, but the driver keeps it behind the kernel's CUfunction. Where
// it lies there is learned from two kernels of our own, whose descriptors a variable holds.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>

#include "base/locks.h"
#include "launch/driver/context.h"

namespace cushadow::launch {

// `context` is current. Empty unless all places that hold the descriptors of our kernels agree on
// this one's.
std::optional<uint64_t> DescriptorOf(CUfunction function, const Context& context)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kBuild);

}  // namespace cushadow::launch
