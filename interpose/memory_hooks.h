// Allocations, of every kind.
#pragma once

#include <cstdint>
#include <tuple>

#include "interpose/free_hooks.h"
#include "interpose/hook.h"
#include "launch/graphs/conditional_bodies.h"
#include "launch/host_checks/captured_pointers.h"
#include "launch/host_checks/quarantine_budget.h"
#include "launch/values/values.h"
#include "report/finding.h"
#include "shadow/map_view.h"

namespace cushadow::interpose {

using report::Memory;

// What follows an allocation: `bytes` that we ask for, and more that the driver leaves unused.
struct Redzone {
  size_t bytes = 0;
  size_t padding = 0;  // Both.
  uint32_t cost = 0;
};

void TrackBlock(Address begin, uint64_t bytes, Memory memory, Redzone redzone = {});
void TrackRegistered(Address begin, uint64_t bytes, unsigned flags);
void TrackPooled(Address begin, uint64_t bytes, Redzone redzone, CUstream stream);
void TrackGraphBlock(const CUDA_MEM_ALLOC_NODE_PARAMS& node);
void TrackImported(CUdeviceptr address, bool enables_peer_access);
void TrackHostAlias(CUdeviceptr alias, const void* host);

// In deep mode, after it was tracked.
void PoisonBlock(Address begin, std::optional<CUstream> stream);
void NoteExportedHandle();

// A mapping takes its device from its handle. Any other handle is the host's, or was imported.
void TrackHandle(CUmemGenericAllocationHandle handle, int device);
void ForgetHandle(CUmemGenericAllocationHandle handle);
void TrackMapping(Address begin, uint64_t bytes, CUmemGenericAllocationHandle handle);

// For a device allocation, so that an overrun cannot land in the next one. Without `wanted` it has
// no bytes of ours.
Redzone RedzoneFor(size_t bytes, Memory memory, bool wanted);
// In deep mode, each pinned allocation has its pages to itself. See launch::Downloads.
Redzone RestOfPage(size_t bytes);
// From then on pooled memory gets none, since a redzone would count against the limit.
void NotePoolWithLimit();
size_t WithoutRedzone(Address inside, size_t bytes);

// The quarantine and deep mode's copies give way before the program runs out of memory.
template <class Call>
CUresult GivingWay(Call call) {
  const CUresult result = call();
  bool released = false;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    launch::NoteOutOfMemory();
    Guarded([&] {
      released = ReleaseQuarantined();
      released |= launch::ReleaseValueCopies();
    });
  }
  return released ? call() : result;
}

// So does the redzone, which `track` is given.
template <class Real, class Track, class... Rest>
CUresult AllocatePadded(Real real, Memory memory, Track track, CUdeviceptr* out, size_t bytes,
                        Rest... rest) {
  Redzone redzone;
  std::optional<Address> served;
  Guarded([&] {
    redzone = RedzoneFor(bytes, memory, !Real::kDone);
    if (memory == Memory::kDevice && !Real::kDone && out != nullptr)
      served = TakeServedBlock(bytes, redzone.padding);
  });
  if (served) {
    *out = served->word();
    return IfSucceeded(CUDA_SUCCESS, [&] { track(redzone); });
  }
  CUresult result = GivingWay([&] { return real(out, bytes + redzone.bytes, rest...); });
  if (result == CUDA_ERROR_OUT_OF_MEMORY && redzone.bytes != 0) {
    redzone = RedzoneFor(bytes, memory, false);
    result = real(out, bytes, rest...);
  }
  return IfSucceeded(result, [&] { track(redzone); });
}

inline constexpr auto kAllocateDevice = [](auto real, CUdeviceptr* out, size_t bytes) {
  const auto track = [&](Redzone redzone) {
    TrackBlock(Address(*out), bytes, Memory::kDevice, redzone);
    if (!decltype(real)::kDone) PoisonBlock(Address(*out), std::nullopt);
  };
  return AllocatePadded(real, Memory::kDevice, track, out, bytes);
};

inline constexpr auto kAllocateInStream = [](auto real, CUdeviceptr* out, size_t bytes,
                                             auto... rest) {
  const auto track = [&](Redzone redzone) {
    CUstream stream = ExplicitStream(real, StreamIn(rest...));
    TrackPooled(Address(*out), bytes, redzone, stream);
    if (!decltype(real)::kDone) PoisonBlock(Address(*out), stream);
  };
  return AllocatePadded(real, Memory::kPooled, track, out, bytes, rest...);
};

inline constexpr auto kCreatePool = [](auto real, CUmemoryPool* out, const CUmemPoolProps* given) {
  return IfSucceeded(real(out, given), [&] {
    if (given->maxSize != 0) NotePoolWithLimit();
  });
};

inline constexpr auto kReserve = [](auto real, CUdeviceptr* out, size_t bytes, size_t alignment,
                                    CUdeviceptr wish, unsigned long long flags) {
  return IfSucceeded(real(out, bytes, alignment, wish, flags),
                     [&] { shadow::Allocations().Reserve(RangeOf(*out, bytes), *out == wish); });
};

// First, since another thread may be given the addresses at once.
inline constexpr auto kUnreserve = [](auto real, CUdeviceptr begin, size_t bytes) {
  Guarded([&] {
    if (!shadow::MapView().BlockAround(Address(begin)))
      shadow::Allocations().Unreserve(RangeOf(begin, bytes));
  });
  return real(begin, bytes);
};

template <Memory Kind>
inline constexpr auto kAllocate = [](auto real, auto* out, size_t bytes, auto... rest) {
  const Redzone redzone =
      Kind == Memory::kPinned && !decltype(real)::kDone ? RestOfPage(bytes) : Redzone();
  return IfSucceeded(GivingWay([&] { return real(out, bytes + redzone.bytes, rest...); }),
                     [&] { TrackBlock(Address(*out), bytes, Kind, redzone); });
};

inline constexpr auto kAllocatePitched = [](auto real, CUdeviceptr* out, size_t* pitch,
                                            size_t width, size_t rows, unsigned element) {
  return IfSucceeded(GivingWay([&] { return real(out, pitch, width, rows, element); }), [&] {
    TrackBlock(Address(*out), *pitch * rows, Memory::kDevice);
    if (!decltype(real)::kDone) PoisonBlock(Address(*out), std::nullopt);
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
  Guarded([&] { ForgetHandle(handle); });
  return real(handle);
};

inline constexpr auto kMap = [](auto real, CUdeviceptr begin, size_t bytes, size_t offset,
                                CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return IfSucceeded(real(begin, bytes, offset, handle, flags),
                     [&] { TrackMapping(Address(begin), bytes, handle); });
};

// The address is the second argument of each.
inline constexpr auto kExportBlock = [](auto real, auto* out, CUdeviceptr inside, auto... rest) {
  return IfSucceeded(real(out, inside, rest...), [&] {
    NoteBlocksAreToldApart();
    launch::NoteExported(Address(inside));
  });
};

inline constexpr auto kExportHandle = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), NoteExportedHandle);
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
                     [&] { TrackBlock(Address(*out), buffer->size, Memory::kImported); });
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

inline constexpr auto kAddGraphNode = [](auto real, CUgraphNode* out, CUgraph graph, auto... rest) {
  return IfSucceeded(real(out, graph, rest...), [&] {
    const CUgraphNodeParams& node = *std::get<CUgraphNodeParams*>(std::tuple(rest...));
    if (node.type == CU_GRAPH_NODE_TYPE_GRAPH)
      launch::AllCapturedNodes().Inherit(graph, node.graph.graph);
    if (node.type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
      launch::NoteBodies(graph, *out, {node.conditional.phGraph_out, node.conditional.size});
    if (node.type != CU_GRAPH_NODE_TYPE_MEM_ALLOC) return;
    const auto& block = node.alloc;
    TrackGraphBlock(
        {block.poolProps, block.accessDescs, block.accessDescCount, block.bytesize, block.dptr});
  });
};

}  // namespace cushadow::interpose
