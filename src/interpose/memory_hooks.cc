#include "interpose/memory_hooks.h"

#include <algorithm>
#include <array>

#include "base/loaded_modules.h"
#include "base/options.h"
#include "base/per_process.h"
#include "launch/context.h"
#include "launch/devices.h"
#include "launch/reuse.h"

namespace cushadow::interpose {
namespace {

using shadow::DeviceBit;
using shadow::Record;
using shadow::Rights;

struct Handles {
  std::mutex mutex;
  absl::flat_hash_map<CUmemGenericAllocationHandle, int> devices;
};

std::optional<Record> BlockAround(uint64_t address) {
  return shadow::AllocationMap::View(shadow::Allocations()).Block(address);
}

// On the thread's device, and for all devices to use.
Record NewBlock(uint64_t begin, uint64_t bytes, Memory memory, uint64_t padding = 0) {
  const std::shared_ptr<launch::Context> context = launch::AllContexts().Current();
  const bool outlives_context = memory == Memory::kPooled || memory == Memory::kVirtual;
  Record block{{.begin = begin,
                .bytes = bytes,
                .memory = memory,
                .device = launch::DeviceOf(context.get()),
                .allocated_at = report::CaptureStack()},
               padding,
               context && !outlives_context ? context->handle() : nullptr};
  block.undivided = memory == Memory::kPooled;
  return block;
}

// Such memory holds no tensors. These libraries have a runtime of their own, so they take virtual
// devices for one, and may use what they allocated on any.
bool IsOfNvidiaLibrary(const Record& block) {
  const std::string module = report::InnermostModule(block.allocated_at);
  constexpr std::array kLibraries{"libcublas",   "libcudnn",    "libcufft",
                                  "libcurand",   "libcusolver", "libcusparse",
                                  "libcutensor", "libnccl",     "libnvshmem"};
  return std::ranges::any_of(kLibraries,
                             [&](const char* name) { return BaseName(module).starts_with(name); });
}

// Pooled and imported memory can be on another device than the calling thread's, or on the host.
void TakeDriversWord(Record& block) {
  int ordinal = -1;
  unsigned type = 0;
  unsigned managed = 0;
  CUmemoryPool pool = nullptr;
  std::array names{CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                   CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  std::array<void*, names.size()> values{&ordinal, &type, &managed, &pool};
  CUSHADOW_DRIVER(cuPointerGetAttributes)(names.size(), names.data(), values.data(), block.begin);
  if (ordinal < 0 || type != CU_MEMORYTYPE_DEVICE || managed != 0) return;
  if (!launch::HasVirtualDevices()) block.device = ordinal;
  block.rights = Rights::OfDeviceMemory(block.device);
  block.rights.for_peers = pool == nullptr && block.memory != Memory::kPooled;
  block.rights.pool = pool;
}

void AddGraphBlock(Record block) {
  block.of_graph = true;
  shadow::Allocations().AddBlock(block);
}

}  // namespace

size_t RedzoneFor(size_t bytes) {
  // The driver leaves a small gap after other sizes. Whole mebibytes are pools' segments, where a
  // few more bytes would cost a whole page of 2 MiB.
  constexpr size_t kGranule = 256;
  constexpr size_t kSegment = 1 << 20;
  const bool gapless = bytes % kGranule == 0 || ProcessOptions().redzone >= kGranule;
  return gapless && bytes % kSegment != 0 && bytes < SIZE_MAX / 2 ? ProcessOptions().redzone : 0;
}

size_t WithoutRedzone(CUdeviceptr inside, size_t bytes) {
  const std::optional<Record> block = BlockAround(inside);
  return block && block->padding != 0 && bytes == block->bytes + RedzoneFor(block->bytes)
             ? block->bytes
             : bytes;
}

void TrackBlock(uint64_t begin, uint64_t bytes, Memory memory, uint64_t padding) {
  Record block = NewBlock(begin, bytes, memory, padding);
  block.undivided = IsOfNvidiaLibrary(block);
  if (memory == Memory::kDevice && !(block.undivided && launch::HasVirtualDevices()))
    block.rights = Rights::OfDeviceMemory(block.device);
  shadow::Allocations().AddBlock(block);
}

void TrackRegistered(uint64_t begin, uint64_t bytes, unsigned flags) {
  Record block = NewBlock(begin, bytes, Memory::kPinned);
  block.registered = block.undivided = true;
  if ((flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0) block.rights.writers = 0;
  shadow::Allocations().AddBlock(block);
}

void TrackPooled(uint64_t begin, uint64_t bytes, uint64_t padding, CUstream stream) {
  if (bytes == 0) return;
  Record block = NewBlock(begin, bytes, Memory::kPooled, padding);
  if (launch::IsCapturing(stream)) return AddGraphBlock(block);
  TakeDriversWord(block);
  shadow::Allocations().AddBlock(block);
  launch::CheckReissue({block.begin, block.end()}, stream);
}

void TrackGraphBlock(const CUDA_MEM_ALLOC_NODE_PARAMS& node) {
  Record block = NewBlock(node.dptr, node.bytesize, Memory::kPooled);
  if (node.poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE && !launch::HasVirtualDevices()) {
    block.device = node.poolProps.location.id;
    block.rights = {DeviceBit(block.device), DeviceBit(block.device), false, false};
    for (const CUmemAccessDesc& each : std::span(node.accessDescs, node.accessDescCount))
      block.rights.Set(each.location.id, Reads(each), Writes(each));
  }
  AddGraphBlock(block);
}

void TrackImported(CUdeviceptr address, bool enables_peer_access) {
  CUdeviceptr begin = 0;
  size_t bytes = 0;
  const absl::Status status =
      launch::DriverStatus(CUSHADOW_DRIVER(cuMemGetAddressRange)(&begin, &bytes, address),
                           "tell the size of imported memory");
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  Record block = NewBlock(begin, bytes, Memory::kImported);
  const int opener = block.device;
  if (!launch::HasVirtualDevices()) TakeDriversWord(block);
  block.rights.shared = true;
  if (block.rights.for_peers) block.rights.Set(opener, true, true);
  if (const std::optional<Record> known = BlockAround(begin);
      known && known->memory == Memory::kImported)
    block.rights.Add(known->rights);
  shadow::Allocations().AddBlock(block);
  if (!enables_peer_access || opener == block.device) return;
  shadow::Allocations().ChangeGrants(
      [&](shadow::Grants& grants) { grants.SetPeerAccess(opener, block.device, true); });
}

void TrackHostAlias(CUdeviceptr alias, const void* host) {
  if (alias == Address(host)) return;
  if (std::optional<Record> block = BlockAround(Address(host))) {
    block->begin += alias - Address(host);
    shadow::Allocations().AddBlock(*block);
  }
}

void TrackHandle(CUmemGenericAllocationHandle handle, int device) {
  auto& handles = PerProcess<Handles>();
  const std::lock_guard lock(handles.mutex);
  handles.devices[handle] = device;
}

void ForgetHandle(CUmemGenericAllocationHandle handle) {
  auto& handles = PerProcess<Handles>();
  const std::lock_guard lock(handles.mutex);
  handles.devices.erase(handle);
}

void TrackMapping(uint64_t begin, uint64_t bytes, CUmemGenericAllocationHandle handle) {
  Record block = NewBlock(begin, bytes, Memory::kVirtual);
  block.undivided = IsOfNvidiaLibrary(block);
  if (!(block.undivided && launch::HasVirtualDevices())) {
    block.rights = {0, 0};
    auto& handles = PerProcess<Handles>();
    const std::lock_guard lock(handles.mutex);
    if (const auto known = handles.devices.find(handle); known != handles.devices.end()) {
      block.device = known->second;
      block.rights.shared = false;
    }
  }
  shadow::Allocations().AddBlock(block);
}

}  // namespace cushadow::interpose
