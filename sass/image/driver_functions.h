// The driver's functions that kernels call, by the names under which a cubin imports them.
#pragma once

#include <string_view>

namespace cushadow::sass {

// Its first argument is a size, and it returns a block of the device's heap.
inline bool IsMalloc(std::string_view name) {
  return name == "malloc" || name == "__cuda_syscall_aligned_malloc";
}

inline bool IsFree(std::string_view name) { return name == "free"; }

// What a kernel needs to launch others.
inline bool IsDeviceRuntime(std::string_view name) {
  return name.starts_with("__cuda_syscall_cnpv2");
}

// From sm_120 on, a bulk copy or a tile goes through such a function if it is a multicast, or is to
// another block's shared memory. The kernel makes a copy to its own block's by itself.
inline bool IsDriversCopy(std::string_view name) {
  return name.starts_with("__cuda_syscall_cp_async_bulk");
}

}  // namespace cushadow::sass
