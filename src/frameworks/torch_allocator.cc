#include "frameworks/torch_allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <typeinfo>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "base/options.h"
#include "frameworks/torch_symbols.h"
#include "launch/guarded.h"
#include "report/symbols.h"
#include "shadow/allocation_map.h"

#define CUSHADOW_REPORT_MEMORY "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

namespace cushadow::frameworks {

struct Device {
  static constexpr int8_t kCuda = 1;

  int8_t type;
  int8_t index;
};

namespace {

struct DataPtr {
  void* data;
  void* deleter;
  void* context;
  Device device;
};

// A DataPtr is returned through a hidden first argument.
using Allocate = DataPtr* (*)(DataPtr* result, void* allocator, size_t bytes);
constexpr size_t kAllocateSlot = 2;

constinit std::atomic<bool> hook_tried{false};
constinit Allocate original_allocate = nullptr;

using PoolSwitch = void (*)(void*, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
template <int Change>
constinit PoolSwitch original_pool_switch = nullptr;
constinit std::atomic<int> pools_in_use{0};

// While this thread is inside `allocate`: where to leave the size of the block that it chose.
constinit thread_local int64_t* chosen_block_bytes = nullptr;

void AddTensor(void* data, uint64_t bytes, uint64_t block_bytes, Device device) {
  shadow::Record tensor{{.begin = reinterpret_cast<uint64_t>(data),
                         .bytes = bytes,
                         .device = device.index,
                         .allocated_at = report::CaptureStack(report::NativeDepth::kShallow)},
                        block_bytes - bytes};
  tensor.open = launch::AllContexts().capturing();
  tensor.private_pool = tensor.open || pools_in_use > 0;
  shadow::Allocations().AddTensor(tensor);
}

// Their arguments differ between releases, but all fit in registers.
template <int Change>
void CountPool(void* allocator, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e) {
  original_pool_switch<Change>(allocator, a, b, c, d, e);
  pools_in_use += Change;
}

// PyTorch's out-of-memory exception passes through here.
DataPtr* AllocateWithRedzone(DataPtr* result, void* allocator, size_t bytes) {
  constexpr size_t kAbsurd = size_t{1} << 56;
  if (bytes == 0 || bytes > kAbsurd) return original_allocate(result, allocator, bytes);
  const size_t padded = bytes + ProcessOptions().redzone;
  auto block_bytes = static_cast<int64_t>(padded);
  {
    const absl::Cleanup leave = [outer = chosen_block_bytes] { chosen_block_bytes = outer; };
    chosen_block_bytes = &block_bytes;
    original_allocate(result, allocator, padded);
  }
  launch::Guarded([&] { AddTensor(result->data, bytes, block_bytes, result->device); });
  return result;
}

void NoteMemoryUse(void* data, int64_t bytes, Device device) {
  HookTorchAllocator();
  if (bytes < 0) {
    shadow::Allocations().RemoveTensor(reinterpret_cast<uint64_t>(data),
                                       report::CaptureStack(report::NativeDepth::kShallow));
  } else if (chosen_block_bytes != nullptr) {
    *chosen_block_bytes = bytes;
  } else {
    AddTensor(data, bytes, bytes, device);
  }
}

// The table is in relocated read-only data, where a page may be shared with writable data, so the
// page stays writable.
template <class Function>
bool Replace(void*& slot, Function ours, Function& original) {
  const auto page_bytes = static_cast<uintptr_t>(getpagesize());
  void* page = reinterpret_cast<char*>(&slot) - reinterpret_cast<uintptr_t>(&slot) % page_bytes;
  if (mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
  original = reinterpret_cast<Function>(slot);
  std::atomic_ref(slot).store(reinterpret_cast<void*>(ours));
  return true;
}

// These two slots move between releases, so they are found by their functions' names. Without them,
// a pool counts as private only once a tensor is allocated in it during a capture.
void HookPoolSwitches(void** table) {
  constexpr size_t kFirstSlot = 16;
  constexpr size_t kLastSlot = 32;
  const auto named = [&](size_t slot, std::string_view name) {
    return absl::StrContains(
        report::DescribeReturnAddress(static_cast<char*>(table[slot]) + 1).function, name);
  };
  for (size_t slot = kFirstSlot; slot < kLastSlot; ++slot) {
    if (!named(slot, "::beginAllocate") || !named(slot + 1, "::endAllocate")) continue;
    if (Replace(table[slot + 1], &CountPool<-1>, original_pool_switch<-1>))
      Replace(table[slot], &CountPool<1>, original_pool_switch<1>);
    return;
  }
}

}  // namespace

void HookTorchAllocator() {
  if (hook_tried.load(std::memory_order_relaxed)) return;
  auto* const* allocator = TorchSymbol<void*** const*>(
      "libc10_cuda.so", "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  if (allocator == nullptr || *allocator == nullptr || hook_tried.exchange(true)) return;
  void** table = **allocator;
  const auto* type = static_cast<const std::type_info*>(table[-1]);
  // The other allocators pass each tensor's size on to the driver.
  if (type == nullptr || !absl::StrContains(type->name(), "NativeCachingAllocator")) return;

  if (!Replace(table[kAllocateSlot], &AllocateWithRedzone, original_allocate)) {
    report::Notice("cannot hook PyTorch's allocator: tensors' sizes are rounded up to its blocks");
  }
  HookPoolSwitches(table);
}

[[gnu::visibility("default")]] void ReportMemory(void* data, int64_t bytes, size_t allocated,
                                                 size_t reserved,
                                                 Device device) asm(CUSHADOW_REPORT_MEMORY);

void ReportMemory(void* data, int64_t bytes, size_t allocated, size_t reserved, Device device) {
  static const auto original =
      TorchSymbol<decltype(&ReportMemory)>("libc10.so", CUSHADOW_REPORT_MEMORY);
  if (device.type == Device::kCuda) launch::Guarded([&] { NoteMemoryUse(data, bytes, device); });
  if (original != nullptr) original(data, bytes, allocated, reserved, device);
}

}  // namespace cushadow::frameworks
