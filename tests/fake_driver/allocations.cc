// Allocations, frees and copies.

#include <cstdlib>
#include <cstring>

#include "sass/bytes.h"
#include "sass/tensor_map.h"
#include "state.h"
#include "tracing.h"

using cushadow::fake::Locked;
using cushadow::fake::Traced;

namespace {

CUresult Unmap(CUdeviceptr address) {
  const Locked state;
  state.Synchronize();
  return state->memory.Unmap(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Host memory is used as it is.
CUresult Copy(uint64_t to, uint64_t from, size_t bytes) {
  const Locked state;
  if (const CUresult fault = state.Synchronize(); fault != CUDA_SUCCESS) return fault;
  const auto locate = [&](uint64_t address) {
    std::byte* mapped = state->memory.Translate(address, bytes);
    return mapped != nullptr ? mapped : reinterpret_cast<std::byte*>(address);
  };
  std::memmove(locate(to), locate(from), bytes);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuMemAddressReserve(CUdeviceptr* out, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  *out = Locked()->memory.Reserve(bytes);
  return *out != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes,
                     const CUmemAllocationProp* /*properties*/, unsigned long long /*flags*/) {
  *handle = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t /*offset*/,
                  CUmemGenericAllocationHandle /*handle*/, unsigned long long /*flags*/) {
  return Locked()->memory.Map(address, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemSetAccess(CUdeviceptr /*address*/, size_t /*bytes*/,
                        const CUmemAccessDesc* /*rights*/, size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t /*bytes*/) { return Unmap(address); }

CUresult cuMemAlloc(CUdeviceptr* out, size_t bytes) {
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  const cuMemAlloc_v2_params arguments{out, bytes};
  return Traced(CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, &arguments, nullptr, [&] {
    const CUresult result = cuMemAddressReserve(out, bytes, 0, 0, 0);
    return result == CUDA_SUCCESS ? cuMemMap(*out, bytes, 0, 0, 0) : result;
  });
}

CUresult cuMemAllocPitch(CUdeviceptr* out, size_t* pitch, size_t width, size_t rows,
                         unsigned /*element*/) {
  *pitch = cushadow::sass::RoundUp(width, 512);
  return cuMemAlloc(out, *pitch * rows);
}

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t bytes, unsigned /*flags*/) {
  return cuMemAlloc(out, bytes);
}
CUresult cuMemAllocAsync(CUdeviceptr* out, size_t bytes, CUstream /*stream*/) {
  return cuMemAlloc(out, bytes);
}
CUresult cuMemFree(CUdeviceptr address) {
  return Traced(CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2, &address, nullptr,
                [&] { return Unmap(address); });
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream /*stream*/) { return Unmap(address); }

CUresult cuMemGetAddressRange(CUdeviceptr* begin, size_t* bytes, CUdeviceptr address) {
  uint64_t first = 0;
  if (!Locked()->memory.RangeOf(address, first, *bytes)) return CUDA_ERROR_NOT_FOUND;
  *begin = first;
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void* host, size_t bytes, unsigned /*flags*/) {
  return Locked()->memory.Map(reinterpret_cast<uint64_t>(host), bytes, host)
             ? CUDA_SUCCESS
             : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMemHostUnregister(void* host) { return Unmap(reinterpret_cast<uint64_t>(host)); }

CUresult cuMemHostAlloc(void** out, size_t bytes, unsigned flags) {
  constexpr size_t kPage = 4096;
  *out = std::aligned_alloc(kPage, cushadow::sass::RoundUp(bytes, kPage));
  return cuMemHostRegister(*out, bytes, flags);
}

CUresult cuMemFreeHost(void* host) { return cuMemHostUnregister(host); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* out, void* host, unsigned /*flags*/) {
  *out = reinterpret_cast<CUdeviceptr>(host);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return Copy(to, reinterpret_cast<uint64_t>(from), bytes);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return Copy(reinterpret_cast<uint64_t>(to), from, bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return cuMemcpyDtoH(to, from, bytes);
}
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return Copy(to, from, bytes); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  return Copy(to, from, bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream /*stream*/) {
  return cuMemcpyHtoD(to, std::string(bytes, static_cast<char>(value)).data(), bytes);
}

// Only for what Lane::StoreForWarp can do.
CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank,
                                void* base, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* /*steps*/,
                                CUtensorMapInterleave /*interleave*/,
                                CUtensorMapSwizzle /*swizzle*/,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  using cushadow::sass::TensorMap;
  const TensorMap map{
      .base = reinterpret_cast<uint64_t>(base),
      .format = (rank - 1) << TensorMap::kRankShift | type << TensorMap::kTypeShift,
      .strides = {static_cast<uint32_t>(strides[0] / TensorMap::kStrideUnit)},
      .last_indices = {static_cast<uint32_t>(sizes[0] - 1), static_cast<uint32_t>(sizes[1] - 1)},
      .steps_and_box = (box[0] - 1) << 24,
      .box = box[1] - 1};
  std::memcpy(out, &map, sizeof map);
  return CUDA_SUCCESS;
}
