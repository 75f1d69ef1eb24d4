// What the driver says of its memory, without our redzones and quarantine.
#pragma once

#include <cuda.h>

#include <algorithm>

#include "frameworks/python_arrays.h"
#include "interpose/hook.h"
#include "interpose/memory_hooks.h"
#include "launch/values/values.h"
#include "shadow/map_view.h"

namespace cushadow::interpose {

inline constexpr auto kGetAddressRange = [](auto real, CUdeviceptr* begin, size_t* bytes,
                                            CUdeviceptr inside) {
  return IfSucceeded(real(begin, bytes, inside), [&] {
    if (bytes != nullptr) *bytes = WithoutRedzone(Address(inside), *bytes);
  });
};

inline void MendAttribute(CUpointer_attribute attribute, void* value, CUdeviceptr inside) {
  if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID || attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS)
    NoteBlocksAreToldApart();
  if (attribute != CU_POINTER_ATTRIBUTE_RANGE_SIZE || value == nullptr) return;
  size_t& bytes = *static_cast<size_t*>(value);
  bytes = WithoutRedzone(Address(inside), bytes);
}

inline constexpr auto kGetPointerAttribute = [](auto real, void* value,
                                                CUpointer_attribute attribute, CUdeviceptr inside) {
  return IfSucceeded(real(value, attribute, inside),
                     [&] { MendAttribute(attribute, value, inside); });
};

inline constexpr auto kGetPointerAttributes = [](auto real, unsigned count,
                                                 CUpointer_attribute* attributes, void** values,
                                                 CUdeviceptr inside) {
  return IfSucceeded(real(count, attributes, values, inside), [&] {
    for (unsigned i = 0; i < count; ++i) MendAttribute(attributes[i], values[i], inside);
  });
};

inline constexpr auto kSetPointerAttribute = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), NoteBlocksAreToldApart);
};

// A program that takes all of the free memory must leave some for later twins and redzones. The
// quarantine and deep mode's copies give way by themselves.
inline constexpr auto kGetFreeMemory = [](auto real, size_t* free, size_t* total) {
  constexpr size_t kKeptBack = 128 << 20;
  return IfSucceeded(real(free, total), [&] {
    if (free == nullptr) return;
    const int device = launch::DeviceOf(launch::AllContexts().Current().get());
    if (!shadow::MapView().HasDevicesBesides(device))
      *free += shadow::Allocations().figures().quarantined_bytes;
    *free += launch::ValueCopyBytes(launch::RealOrdinal(device));
    *free -= std::min(*free / 2, kKeptBack);
  });
};

inline constexpr auto kGetPoolAttribute = [](auto real, CUmemoryPool pool,
                                             CUmemPool_attribute attribute, void* value) {
  return IfSucceeded(real(pool, attribute, value), [&] {
    const bool peak = attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    if (!peak && attribute != CU_MEMPOOL_ATTR_USED_MEM_CURRENT) return;
    const shadow::PoolUse::Figures own = shadow::MapView().UseOf(pool);
    cuuint64_t& bytes = *static_cast<cuuint64_t*>(value);
    bytes = std::min<cuuint64_t>(bytes, peak ? own.peak : own.current);
  });
};

inline constexpr auto kSetPoolAttribute = [](auto real, CUmemoryPool pool,
                                             CUmemPool_attribute attribute, void* value) {
  cuuint64_t all = UINT64_MAX;
  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && frameworks::KeepsPoolMemory() &&
      value != nullptr && *static_cast<const cuuint64_t*>(value) == 0)
    value = &all;
  return IfSucceeded(real(pool, attribute, value), [&] {
    if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH) shadow::MapView().ResetPeakOf(pool);
  });
};

}  // namespace cushadow::interpose
