#include "interpose/memory_hooks.h"

#include "base/options.h"
#include "launch/context.h"

namespace cushadow::interpose {
namespace {

report::StackId Here() { return report::CaptureStack(report::NativeDepth::kDeep); }

int DeviceOf(uint64_t begin, Memory memory, const launch::Context* current) {
  int device = current != nullptr ? current->device() : 0;
  // These can be on another device than the calling thread's.
  if (memory == Memory::kPooled || memory == Memory::kVirtual || memory == Memory::kImported) {
    int ordinal = -1;
    CUSHADOW_DRIVER(cuPointerGetAttribute)(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, begin);
    if (ordinal >= 0) device = ordinal;
  }
  return device;
}

std::optional<shadow::Record> BlockAround(uint64_t address) {
  return shadow::AllocationMap::View(shadow::Allocations()).Block(address);
}

}  // namespace

shadow::Epoch EpochNow() {
  shadow::Epoch now = 0;
  launch::Guarded([&] { now = shadow::Allocations().Now(); });
  return now;
}

size_t RedzoneFor(size_t bytes) {
  // The driver leaves a gap after other sizes. Whole mebibytes are pools' segments, where a few
  // more bytes would cost a whole page of 2 MiB.
  constexpr size_t kGranule = 256;
  constexpr size_t kSegment = 1 << 20;
  const bool gapless = bytes % kGranule == 0 && bytes % kSegment != 0;
  return gapless && bytes < SIZE_MAX / 2 ? ProcessOptions().redzone : 0;
}

size_t WithoutRedzone(CUdeviceptr inside, size_t bytes) {
  const std::optional<shadow::Record> block = BlockAround(inside);
  return block && block->memory == Memory::kDevice &&
                 bytes == block->bytes + RedzoneFor(block->bytes)
             ? block->bytes
             : bytes;
}

void TrackBlock(uint64_t begin, uint64_t bytes, Memory memory, uint64_t padding) {
  const std::shared_ptr<launch::Context> context = launch::AllContexts().Current();
  const bool outlives_context = memory == Memory::kPooled || memory == Memory::kVirtual;
  shadow::Allocations().AddBlock({{.begin = begin,
                                   .bytes = bytes,
                                   .memory = memory,
                                   .device = DeviceOf(begin, memory, context.get()),
                                   .allocated_at = Here()},
                                  padding,
                                  context && !outlives_context ? context->handle() : nullptr});
}

void TrackGraphBlock(uint64_t begin, uint64_t bytes) {
  const std::shared_ptr<launch::Context> context = launch::AllContexts().Current();
  shadow::Record block{{.begin = begin,
                        .bytes = bytes,
                        .memory = Memory::kPooled,
                        .device = context ? context->device() : 0,
                        .allocated_at = Here()}};
  block.of_graph = true;
  shadow::Allocations().AddBlock(block);
}

void TrackImported(CUdeviceptr address) {
  CUdeviceptr begin = 0;
  size_t bytes = 0;
  const absl::Status status =
      launch::DriverStatus(CUSHADOW_DRIVER(cuMemGetAddressRange)(&begin, &bytes, address),
                           "tell the size of imported memory");
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
  TrackBlock(begin, bytes, Memory::kImported);
}

bool StillMapped(CUdeviceptr begin) {
  size_t bytes = 0;
  return CUSHADOW_DRIVER(cuMemGetAddressRange)(&begin, &bytes, begin) == CUDA_SUCCESS;
}

void TrackHostAlias(CUdeviceptr alias, const void* host) {
  if (alias == Address(host)) return;
  if (std::optional<shadow::Record> block = BlockAround(Address(host))) {
    block->begin += alias - Address(host);
    shadow::Allocations().AddBlock(*block);
  }
}

void ForgetBlock(uint64_t begin, shadow::Epoch seen) {
  shadow::Allocations().RemoveBlock(begin, seen, Here());
  launch::TheMonitor().Drain();
}

void ForgetMappings(shadow::Range range, shadow::Epoch seen) {
  shadow::Allocations().Unmap(range, seen, Here());
}

}  // namespace cushadow::interpose
