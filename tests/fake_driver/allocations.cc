// Allocations and frees.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "sass/abi/tensor_map.h"
#include "sass/image/bytes.h"
#include "state.h"
#include "tracing.h"

using cushadow::fake::Allocate;
using cushadow::fake::CurrentDevice;
using cushadow::fake::Locked;
using cushadow::fake::Traced;
using Kind = cushadow::fake::Memory::Kind;
using Origin = cushadow::fake::Memory::Origin;

struct CUmemPoolHandle_st {
  CUdevice device;
  cuuint64_t threshold = 0;
};

namespace {

const size_t kHostPage = getpagesize();

// What a handle for another process holds. Opening one makes fresh memory.
struct Exported {
  uint64_t bytes;
  int device;
};

uint64_t TotalBytes() {
  const char* mebibytes = getenv("FAKE_MEMORY");
  return uint64_t{1 << 20} * (mebibytes != nullptr ? std::stoi(mebibytes) : 3072);
}

CUresult Free(uint64_t address, std::initializer_list<Kind> kinds) {
  const Locked state;
  state.Synchronize();
  uint64_t begin = 0;
  uint64_t bytes = 0;
  if (address == 0) return CUDA_SUCCESS;
  if (!state->memory.RangeOf(address, begin, bytes) || begin != address)
    return CUDA_ERROR_INVALID_VALUE;
  const Kind kind = state->memory.OriginOf(begin).kind;
  if (std::ranges::count(kinds, kind) == 0) return CUDA_ERROR_INVALID_VALUE;
  state->memory.Unmap(address);
  if (kind == Kind::kDevice || kind == Kind::kPooled) state->memory.GiveBack(address, bytes);
  return CUDA_SUCCESS;
}

CUresult Pin(void* host, size_t bytes, Kind kind) {
  return Locked()->memory.Map(reinterpret_cast<uint64_t>(host), bytes, {kind, CurrentDevice()},
                              host)
             ? CUDA_SUCCESS
             : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

}  // namespace

CUresult cushadow::fake::Allocate(CUdeviceptr* out, size_t bytes, Origin origin) {
  const Locked state;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > TotalBytes() - state->memory.mapped_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  *out = state->memory.Reserve(bytes);
  return *out != 0 && state->memory.Map(*out, bytes, origin) ? CUDA_SUCCESS
                                                             : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  const Locked state;
  *total = TotalBytes();
  *free = *total - std::min(*total, state->memory.mapped_bytes() + state->code.size());
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* out, size_t bytes, size_t /*alignment*/,
                             CUdeviceptr /*hint*/, unsigned long long /*flags*/) {
  *out = Locked()->memory.Reserve(bytes);
  return *out != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  Locked()->memory.GiveBack(address, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle /*handle*/) { return CUDA_SUCCESS; }

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t /*bytes*/,
                     const CUmemAllocationProp* properties, unsigned long long /*flags*/) {
  static CUmemGenericAllocationHandle last = 0;
  *handle = ++last;
  CUdevice device = 0;
  return cuDeviceGet(&device, properties->location.id);
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t /*offset*/,
                  CUmemGenericAllocationHandle /*handle*/, unsigned long long /*flags*/) {
  return Locked()->memory.Map(address, bytes, {Kind::kVirtual}) ? CUDA_SUCCESS
                                                                : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemSetAccess(CUdeviceptr /*address*/, size_t /*bytes*/, const CUmemAccessDesc* rights,
                        size_t /*count*/) {
  CUdevice device = 0;
  return cuDeviceGet(&device, rights->location.id);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t /*bytes*/) {
  return Free(address, {Kind::kVirtual});
}

static std::atomic<uint64_t> plain_allocations;

// NOLINTNEXTLINE(readability-identifier-naming): named like the driver's.
extern "C" CUresult fakeCountAllocations(uint64_t* out) {
  *out = plain_allocations;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* out, size_t bytes) {
  ++plain_allocations;
  const cuMemAlloc_v2_params arguments{out, bytes};
  return Traced(CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, &arguments, nullptr, [&] {
    return Allocate(out, bytes, {Kind::kDevice, CurrentDevice()});
  });
}

// Stands for the ways in which NVIDIA's libraries get memory in private.
// NOLINTNEXTLINE(readability-identifier-naming): like the driver's names.
extern "C" CUresult fakeAllocateInPrivate(CUdeviceptr* out, size_t bytes) {
  return Allocate(out, bytes, {Kind::kDevice, CurrentDevice()});
}

CUresult cuMemAllocPitch(CUdeviceptr* out, size_t* pitch, size_t width, size_t rows,
                         unsigned /*element*/) {
  *pitch = cushadow::sass::RoundUp(width, 512);
  return cuMemAlloc(out, *pitch * rows);
}

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t bytes, unsigned /*flags*/) {
  return Allocate(out, bytes, {Kind::kManaged, CurrentDevice()});
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  static std::array<CUmemPoolHandle_st, 8> pools{};
  *pool = &(pools.at(device) = {device});
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_NOT_SUPPORTED;
  pool->threshold = *static_cast<cuuint64_t*>(value);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_NOT_SUPPORTED;
  *static_cast<cuuint64_t*>(value) = pool->threshold;
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool /*pool*/, const CUmemAccessDesc* /*rights*/,
                            size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, size_t bytes, CUmemoryPool pool,
                                 CUstream /*stream*/) {
  return Allocate(out, bytes, {Kind::kPooled, pool->device, pool});
}

CUresult cuMemAllocAsync(CUdeviceptr* out, size_t bytes, CUstream stream) {
  CUmemoryPool pool = nullptr;
  cuDeviceGetDefaultMemPool(&pool, CurrentDevice());
  return cuMemAllocFromPoolAsync(out, bytes, pool, stream);
}

static std::atomic<void (*)()> after_next_free;

// For what another thread may do before that call returns.
// NOLINTNEXTLINE(readability-identifier-naming): named like the driver's.
extern "C" CUresult fakeAfterNextFree(void (*action)()) {
  after_next_free = action;
  return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  if (cushadow::fake::SpoilCaptures(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  const CUresult result = Free(address, {Kind::kDevice, Kind::kManaged, Kind::kPooled});
  if (const auto action = after_next_free.exchange(nullptr)) action();
  return result;
}

CUresult cuMemFree(CUdeviceptr address) {
  return Traced(CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2, &address, nullptr,
                [&] { return cuMemFreeAsync(address, nullptr); });
}

CUresult cuMemGetAddressRange(CUdeviceptr* begin, size_t* bytes, CUdeviceptr address) {
  const auto found = cushadow::fake::TheMemory().Ask(address);
  if (!found) return CUDA_ERROR_NOT_FOUND;
  *begin = found->begin;
  *bytes = found->bytes;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  const auto found = cushadow::fake::TheMemory().Ask(address);
  if (!found) return CUDA_ERROR_INVALID_VALUE;
  const Origin& origin = found->origin;
  const bool on_host = origin.kind == Kind::kPinned || origin.kind == Kind::kRegistered;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *static_cast<CUdeviceptr*>(out) = address; break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: *static_cast<void**>(out) = origin.pool; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *static_cast<int*>(out) = origin.device; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *static_cast<size_t*>(out) = found->bytes; break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      *static_cast<int*>(out) = origin.kind == Kind::kManaged;
      break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *static_cast<int*>(out) = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** out,
                                CUdeviceptr address) {
  for (unsigned i = 0; i < count; ++i) cuPointerGetAttribute(out[i], attributes[i], address);
  return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  Exported exported{};
  cuPointerGetAttribute(&exported.device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
  const CUresult result = cuMemGetAddressRange(&address, &exported.bytes, address);
  std::memcpy(handle, &exported, sizeof exported);
  return result;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* out, CUipcMemHandle handle, unsigned /*flags*/) {
  Exported exported{};
  std::memcpy(&exported, &handle, sizeof exported);
  return Allocate(out, exported.bytes, {Kind::kImported, exported.device});
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) { return Free(address, {Kind::kImported}); }

CUresult cuMemHostRegister(void* host, size_t bytes, unsigned /*flags*/) {
  // Pinned pages are resident.
  if (getenv("FAKE_PINS_PAGES") != nullptr) {
    for (size_t at = 0; at < bytes; at += kHostPage)
      std::atomic_ref(static_cast<char*>(host)[at]).fetch_add(0);
  }
  return Pin(host, bytes, Kind::kRegistered);
}

CUresult cuMemHostUnregister(void* host) {
  return Free(reinterpret_cast<uint64_t>(host), {Kind::kRegistered});
}

CUresult cuMemHostAlloc(void** out, size_t bytes, unsigned /*flags*/) {
  *out = std::aligned_alloc(kHostPage, cushadow::sass::RoundUp(bytes, kHostPage));
  return Pin(*out, bytes, Kind::kPinned);
}

CUresult cuMemFreeHost(void* host) {
  const CUresult result = Free(reinterpret_cast<uint64_t>(host), {Kind::kPinned});
  if (result == CUDA_SUCCESS) std::free(host);
  return result;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* out, void* host, unsigned /*flags*/) {
  *out = reinterpret_cast<CUdeviceptr>(host);
  return CUDA_SUCCESS;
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

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*which*/) {
  *bytes = 2 << 20;
  return CUDA_SUCCESS;
}
