#include "frameworks/torch_host.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "absl/strings/match.h"
#include "base/guarded.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "frameworks/tensors.h"
#include "frameworks/torch_symbols.h"
#include "launch/coverage/fallbacks.h"
#include "launch/host_checks/quarantine_budget.h"
#include "launch/host_checks/reuse.h"
#include "shadow/pageable.h"
#include "shadow/quarantine.h"

#define CUSHADOW_ALLOCATE_PAGEABLE "_ZN3c109alloc_cpuEm"
#define CUSHADOW_FREE_PAGEABLE "_ZN3c108free_cpuEPv"

namespace cushadow::frameworks {
namespace {

// A pinned block is freed by its context, which is the allocator's record of it.
struct Pinned {
  Mutex<rank::kOwner> mutex;
  absl::flat_hash_map<void*, void*> data ABSL_GUARDED_BY(mutex);
  shadow::Quarantine<void*> quarantine;
};

constinit Allocate original_allocate_pinned = nullptr;
constinit std::atomic<void (*)(void*)> original_pinned_deleter{nullptr};

void ReleasePinned(std::span<void* const> contexts) {
  for (void* context : contexts) original_pinned_deleter.load()(context);
}

void FreePinned(void* context) {
  // However small a block is, the driver takes long to pin another in its place.
  constexpr uint64_t kLeastCharge = 256 << 10;
  shadow::Quarantine<void*>::Released released{context};
  Guarded([&] {
    auto& pinned = PerProcess<Pinned>();
    decltype(pinned.data)::node_type known;
    {
      const Lock lock(pinned.mutex);
      known = pinned.data.extract(context);
    }
    const std::optional<FreedTensor> freed = known ? FreeTensor(known.mapped()) : std::nullopt;
    if (freed && freed->may_quarantine)
      released =
          pinned.quarantine.Add(context, std::max(kLeastCharge, std::bit_ceil(freed->tensor.bytes)),
                                launch::QuarantineBudget());
  });
  ReleasePinned(released);
}

// Blocks are powers of two, so a redzone would double many.
DataPtr AllocatePinned(void* allocator, size_t bytes) {
  DataPtr result = original_allocate_pinned(allocator, bytes);
  if (result.data == nullptr) return result;
  Guarded([&] {
    auto* expected = static_cast<void (*)(void*)>(nullptr);
    if (!original_pinned_deleter.compare_exchange_strong(expected, result.deleter) &&
        expected != result.deleter)
      return;
    shadow::Tensor tensor = NewTensor(result.data, bytes, bytes, std::nullopt);
    tensor.freed_before_block = true;
    launch::CheckReissue(tensor.range(), std::nullopt);
    auto& pinned = PerProcess<Pinned>();
    const Lock lock(pinned.mutex);
    pinned.data[result.context] = result.data;
    result.deleter = &FreePinned;
    shadow::Allocations().AddTensor(tensor);
  });
  return result;
}

void* FindPinnedAllocator() {
  if (const auto since_2_8 = TorchSymbol<void* (*)(int8_t)>(
          "libtorch_cpu.so", "_ZN2at16getHostAllocatorEN3c1010DeviceTypeE"))
    return since_2_8(Device::kCuda);
  const auto earlier =
      TorchSymbol<void* (*)()>("libtorch_cuda.so", "_ZN2at4cuda23getCachingHostAllocatorEv");
  return earlier != nullptr ? earlier() : nullptr;
}

}  // namespace

void HookTorchPinnedMemory() {
  void* const allocator = FindPinnedAllocator();
  if (allocator != nullptr && absl::StrContains(TypeName(allocator), "HostAllocator") &&
      Replace(VirtualTable(allocator)[kAllocateSlot], &AllocatePinned, original_allocate_pinned))
    return;
  if (dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr)
    launch::NoteFallback(
        "this PyTorch's pinned allocator is unknown, so pinned tensors have only the bounds of the "
        "driver's blocks");
}

void ReleaseTorchPinnedBlocks() { ReleasePinned(PerProcess<Pinned>().quarantine.TakeAll()); }

[[gnu::visibility("default")]] void* AllocatePageable(size_t bytes) asm(CUSHADOW_ALLOCATE_PAGEABLE);
[[gnu::visibility("default")]] void FreePageable(void* data) asm(CUSHADOW_FREE_PAGEABLE);

// For a PyTorch that we cannot find, these two do as it would.
void* AllocatePageable(size_t bytes) {
  constexpr size_t kAlignment = 64;
  static const auto original =
      TorchSymbol<decltype(&AllocatePageable)>("libc10.so", CUSHADOW_ALLOCATE_PAGEABLE);
  void* data = original != nullptr ? original(bytes) : nullptr;
  if (original == nullptr && bytes != 0 && posix_memalign(&data, kAlignment, bytes) != 0)
    throw std::bad_alloc();
  if (data == nullptr) return data;
  Guarded([&] {
    shadow::AllPageableTensors().Add(Address(data), bytes,
                                     report::CaptureStack(report::NativeDepth::kNone));
  });
  return data;
}

void FreePageable(void* data) {
  static const auto original =
      TorchSymbol<decltype(&FreePageable)>("libc10.so", CUSHADOW_FREE_PAGEABLE);
  Guarded([&] { shadow::AllPageableTensors().Remove(Address(data)); });
  original != nullptr ? original(data) : free(data);
}

}  // namespace cushadow::frameworks
