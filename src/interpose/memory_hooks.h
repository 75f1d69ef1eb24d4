// Allocations and frees, of every kind.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "interpose/hook.h"
#include "launch/launcher.h"
#include "report/finding.h"
#include "shadow/allocation_map.h"

namespace cushadow::interpose {

using report::Memory;

void TrackBlock(uint64_t begin, uint64_t bytes, Memory memory, uint64_t padding = 0);
void TrackGraphBlock(uint64_t begin, uint64_t bytes);
void TrackImported(CUdeviceptr address);
void TrackHostAlias(CUdeviceptr alias, const void* host);
void ForgetBlock(uint64_t begin, shadow::Epoch seen);
void ForgetMappings(shadow::Range range, shadow::Epoch seen);
shadow::Epoch EpochNow();

// Bytes to add to a device allocation, so that an overrun cannot land in the next one.
size_t RedzoneFor(size_t bytes);
size_t WithoutRedzone(CUdeviceptr inside, size_t bytes);

template <class Pointer>
uint64_t Address(Pointer pointer) {
  if constexpr (std::is_pointer_v<Pointer>) {
    return reinterpret_cast<uint64_t>(pointer);
  } else {
    return pointer;
  }
}

inline constexpr auto kAllocateDevice = [](auto real, CUdeviceptr* out, size_t bytes) {
  const size_t redzone = RedzoneFor(bytes);
  return IfSucceeded(real(out, bytes + redzone), [&] {
    constexpr size_t kAlignment = 256;
    TrackBlock(*out, bytes, Memory::kDevice, redzone + -(bytes + redzone) % kAlignment);
  });
};

inline constexpr auto kGetAddressRange = [](auto real, CUdeviceptr* begin, size_t* bytes,
                                            CUdeviceptr inside) {
  return IfSucceeded(real(begin, bytes, inside), [&] {
    if (bytes != nullptr) *bytes = WithoutRedzone(inside, *bytes);
  });
};

template <Memory Kind>
inline constexpr auto kAllocate = [](auto real, auto* out, size_t bytes, auto... rest) {
  return IfSucceeded(real(out, bytes, rest...), [&] { TrackBlock(Address(*out), bytes, Kind); });
};

inline constexpr auto kAllocateInStream = [](auto real, CUdeviceptr* out, size_t bytes,
                                             auto... rest) {
  return IfSucceeded(real(out, bytes, rest...), [&] {
    const bool captured =
        launch::IsCapturing(ExplicitStream(real, std::get<CUstream>(std::tuple(rest...))));
    captured ? TrackGraphBlock(*out, bytes) : TrackBlock(*out, bytes, Memory::kPooled);
  });
};

inline constexpr auto kAllocatePitched = [](auto real, CUdeviceptr* out, size_t* pitch,
                                            size_t width, size_t rows, unsigned element) {
  return IfSucceeded(real(out, pitch, width, rows, element),
                     [&] { TrackBlock(*out, *pitch * rows, Memory::kDevice); });
};

// For memory whose address the program supplies: registered host memory, and mappings.
template <Memory Kind>
inline constexpr auto kAdopt = [](auto real, auto begin, size_t bytes, auto... rest) {
  return IfSucceeded(real(begin, bytes, rest...), [&] { TrackBlock(Address(begin), bytes, Kind); });
};

inline constexpr auto kGetHostAlias = [](auto real, CUdeviceptr* out, void* host, unsigned flags) {
  return IfSucceeded(real(out, host, flags), [&] { TrackHostAlias(*out, host); });
};

inline constexpr auto kImport = [](auto real, CUdeviceptr* out, auto... rest) {
  return IfSucceeded(real(out, rest...), [&] { TrackImported(*out); });
};

inline constexpr auto kMapExternal = [](auto real, CUdeviceptr* out, CUexternalMemory memory,
                                        const auto* buffer) {
  return IfSucceeded(real(out, memory, buffer),
                     [&] { TrackBlock(*out, buffer->size, Memory::kImported); });
};

inline constexpr auto kMapGraphics = [](auto real, CUdeviceptr* out, size_t* bytes,
                                        CUgraphicsResource resource) {
  return IfSucceeded(real(out, bytes, resource), [&] {
    if (out != nullptr) TrackImported(*out);
  });
};

inline constexpr auto kAddAllocationNode = [](auto real, CUgraphNode* node, CUgraph graph,
                                              const CUgraphNode* after, size_t count,
                                              CUDA_MEM_ALLOC_NODE_PARAMS* block) {
  return IfSucceeded(real(node, graph, after, count, block),
                     [&] { TrackGraphBlock(block->dptr, block->bytesize); });
};

inline constexpr auto kAddGraphNode = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), [&] {
    const CUgraphNodeParams& node = *std::get<CUgraphNodeParams*>(std::tuple(arguments...));
    if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
      TrackGraphBlock(node.alloc.dptr, node.alloc.bytesize);
  });
};

// Several of these wait for the device, so posts may have arrived.
inline constexpr auto kFree = [](auto real, auto begin, auto... rest) {
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(begin, rest...), [&] { ForgetBlock(Address(begin), seen); });
};

// Each opening of one handle gives the same address, and needs its own closing.
bool StillMapped(CUdeviceptr begin);
inline constexpr auto kCloseImport = [](auto real, CUdeviceptr begin) {
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(begin), [&] {
    if (!StillMapped(begin)) ForgetBlock(begin, seen);
  });
};

inline constexpr auto kUnmap = [](auto real, CUdeviceptr begin, size_t bytes) {
  const shadow::Epoch seen = EpochNow();
  return IfSucceeded(real(begin, bytes), [&] { ForgetMappings({begin, begin + bytes}, seen); });
};

}  // namespace cushadow::interpose
