// Allocations, of every kind.
#pragma once

#include <cstdint>
#include <tuple>

#include "interpose/free_hooks.h"
#include "interpose/hook.h"
#include "launch/launcher.h"
#include "launch/quarantine_budget.h"
#include "report/finding.h"

namespace cushadow::interpose {

using report::Memory;

void TrackBlock(uint64_t begin, uint64_t bytes, Memory memory, uint64_t padding = 0);
void TrackRegistered(uint64_t begin, uint64_t bytes, unsigned flags);
void TrackPooled(uint64_t begin, uint64_t bytes, uint64_t padding, CUstream stream);
void TrackGraphBlock(const CUDA_MEM_ALLOC_NODE_PARAMS& node);
void TrackImported(CUdeviceptr address, bool enables_peer_access);
void TrackHostAlias(CUdeviceptr alias, const void* host);

// A mapping takes its device from its handle. Any other handle is the host's, or was imported.
void TrackHandle(CUmemGenericAllocationHandle handle, int device);
void ForgetHandle(CUmemGenericAllocationHandle handle);
void TrackMapping(uint64_t begin, uint64_t bytes, CUmemGenericAllocationHandle handle);

// Bytes to add to a device allocation, so that an overrun cannot land in the next one.
size_t RedzoneFor(size_t bytes);
size_t WithoutRedzone(CUdeviceptr inside, size_t bytes);

// The quarantine gives way before the program runs out of memory.
template <class Call>
CUresult GivingWay(Call call) {
  const CUresult result = call();
  bool released = false;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    launch::NoteOutOfMemory();
    launch::Guarded([&] { released = ReleaseHeld(); });
  }
  return released ? call() : result;
}

// So does the redzone. `track` is given the padding.
template <class Real, class Track, class... Rest>
CUresult AllocatePadded(Real real, Track track, CUdeviceptr* out, size_t bytes, Rest... rest) {
  constexpr size_t kAlignment = 256;
  size_t redzone = Real::kDone ? 0 : RedzoneFor(bytes);
  CUresult result = GivingWay([&] { return real(out, bytes + redzone, rest...); });
  if (result == CUDA_ERROR_OUT_OF_MEMORY && std::exchange(redzone, 0) != 0)
    result = real(out, bytes, rest...);
  return IfSucceeded(result, [&] { track(redzone + -(bytes + redzone) % kAlignment); });
}

inline constexpr auto kAllocateDevice = [](auto real, CUdeviceptr* out, size_t bytes) {
  return AllocatePadded(
      real, [&](size_t padding) { TrackBlock(*out, bytes, Memory::kDevice, padding); }, out, bytes);
};

inline constexpr auto kAllocateInStream = [](auto real, CUdeviceptr* out, size_t bytes,
                                             auto... rest) {
  const auto track = [&](size_t padding) {
    TrackPooled(*out, bytes, padding, ExplicitStream(real, StreamIn(rest...)));
  };
  return AllocatePadded(real, track, out, bytes, rest...);
};

template <Memory Kind>
inline constexpr auto kAllocate = [](auto real, auto* out, size_t bytes, auto... rest) {
  return IfSucceeded(GivingWay([&] { return real(out, bytes, rest...); }),
                     [&] { TrackBlock(Address(*out), bytes, Kind); });
};

inline constexpr auto kAllocatePitched = [](auto real, CUdeviceptr* out, size_t* pitch,
                                            size_t width, size_t rows, unsigned element) {
  return IfSucceeded(GivingWay([&] { return real(out, pitch, width, rows, element); }),
                     [&] { TrackBlock(*out, *pitch * rows, Memory::kDevice); });
};

inline constexpr auto kGetAddressRange = [](auto real, CUdeviceptr* begin, size_t* bytes,
                                            CUdeviceptr inside) {
  return IfSucceeded(real(begin, bytes, inside), [&] {
    if (bytes != nullptr) *bytes = WithoutRedzone(inside, *bytes);
  });
};

// A program that takes all of the free memory must leave some for later twins and redzones.
inline constexpr auto kGetFreeMemory = [](auto real, size_t* free, size_t* total) {
  constexpr size_t kReserve = 128 << 20;
  return IfSucceeded(real(free, total), [&] {
    if (free != nullptr) *free -= std::min(*free / 2, kReserve);
  });
};

inline constexpr auto kRegister = [](auto real, void* begin, size_t bytes, unsigned flags) {
  return IfSucceeded(real(begin, bytes, flags),
                     [&] { TrackRegistered(Address(begin), bytes, flags); });
};

inline constexpr auto kGetHostAlias = [](auto real, CUdeviceptr* out, void* host, unsigned flags) {
  return IfSucceeded(real(out, host, flags), [&] { TrackHostAlias(*out, host); });
};

inline constexpr auto kCreateHandle = [](auto real, CUmemGenericAllocationHandle* out, size_t bytes,
                                         const CUmemAllocationProp* given,
                                         unsigned long long flags) {
  if (given == nullptr) return real(out, bytes, given, flags);
  const CUmemAllocationProp properties = OnRealDevice(*given);
  return IfSucceeded(GivingWay([&] { return real(out, bytes, &properties, flags); }), [&] {
    if (given->location.type == CU_MEM_LOCATION_TYPE_DEVICE) TrackHandle(*out, given->location.id);
  });
};

inline constexpr auto kReleaseHandle = [](auto real, CUmemGenericAllocationHandle handle) {
  launch::Guarded([&] { ForgetHandle(handle); });
  return real(handle);
};

inline constexpr auto kMap = [](auto real, CUdeviceptr begin, size_t bytes, size_t offset,
                                CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return IfSucceeded(real(begin, bytes, offset, handle, flags),
                     [&] { TrackMapping(begin, bytes, handle); });
};

inline constexpr auto kOpenShared = [](auto real, CUdeviceptr* out, CUipcMemHandle handle,
                                       unsigned flags) {
  return IfSucceeded(real(out, handle, flags), [&] {
    TrackImported(*out, (flags & CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) != 0);
  });
};

inline constexpr auto kImportFromPool = [](auto real, CUdeviceptr* out, auto... rest) {
  return IfSucceeded(real(out, rest...), [&] { TrackImported(*out, false); });
};

inline constexpr auto kMapExternal = [](auto real, CUdeviceptr* out, CUexternalMemory memory,
                                        const auto* buffer) {
  return IfSucceeded(real(out, memory, buffer),
                     [&] { TrackBlock(*out, buffer->size, Memory::kImported); });
};

inline constexpr auto kMapGraphics = [](auto real, CUdeviceptr* out, size_t* bytes,
                                        CUgraphicsResource resource) {
  return IfSucceeded(real(out, bytes, resource), [&] {
    if (out != nullptr) TrackImported(*out, false);
  });
};

inline constexpr auto kAddAllocationNode = [](auto real, CUgraphNode* node, CUgraph graph,
                                              const CUgraphNode* after, size_t count,
                                              CUDA_MEM_ALLOC_NODE_PARAMS* block) {
  return IfSucceeded(real(node, graph, after, count, block), [&] { TrackGraphBlock(*block); });
};

inline constexpr auto kAddGraphNode = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), [&] {
    const CUgraphNodeParams& node = *std::get<CUgraphNodeParams*>(std::tuple(arguments...));
    if (node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) return;
    const auto& block = node.alloc;
    TrackGraphBlock(
        {block.poolProps, block.accessDescs, block.accessDescCount, block.bytesize, block.dptr});
  });
};

}  // namespace cushadow::interpose
