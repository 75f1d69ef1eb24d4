#include "launch/monitor/foreign.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "launch/coverage/fallbacks.h"
#include "launch/driver/driver.h"
#include "shadow/pageable.h"

namespace cushadow::launch {
namespace {

std::optional<shadow::Range> DriversRange(Address address) {
  CUdeviceptr begin = 0;
  size_t bytes = 0;
  if (CUSHADOW_DRIVER(cuMemGetAddressRange)(&begin, &bytes, address.word()) != CUDA_SUCCESS)
    return std::nullopt;
  // A pool's block is the driver's until its stream gets to the free.
  CUmemoryPool pool = nullptr;
  CUSHADOW_DRIVER(cuPointerGetAttribute)
  (&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address.word());
  const shadow::Range range{Address(begin), Address(begin) + bytes};
  return pool == nullptr && range.Contains(address) ? std::optional(range) : std::nullopt;
}

bool UsesPageableMemory(const Context& context) {
  int able = 0;
  CUSHADOW_DRIVER(cuDeviceGetAttribute)
  (&able, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, context.device());
  return able != 0;
}

}  // namespace

std::optional<shadow::Range> ForeignRange(Address address, const Context& context) {
  if (std::ranges::any_of(AllContexts().All(),
                          [&](const auto& each) { return each->IsOurs(address); }))
    return std::nullopt;
  const ScopedContext scope(context.handle());
  if (const std::optional<shadow::Range> range = DriversRange(address)) return range;
  const std::optional<shadow::Range> pages =
      UsesPageableMemory(context) ? shadow::ReadablePages(address) : std::nullopt;
  if (pages)
    NoteFallback(
        "kernels use pageable host memory, as this system allows; only the bounds of its mappings "
        "are checked");
  return pages;
}

}  // namespace cushadow::launch
