// Takes blocks from PyTorch's caching allocator, with a redzone and past those that were just
// freed.
//
// Its frees cannot be delayed, since it tells its own tensors by their deleter. So when it hands
// out memory that was freed lately, that block goes into quarantine, and the program gets another.
#pragma once

#include <cuda.h>

#include <optional>

#include "frameworks/torch_symbols.h"
#include "shadow/allocation_map.h"

namespace cushadow::frameworks {

struct TorchBlock {
  DataPtr pointer{};
  uint64_t bytes = 0;
  bool cached = false;  // Otherwise it came straight from the driver.
  uint32_t redzone_cost = 0;

  shadow::Range range() const {
    const auto begin = reinterpret_cast<uint64_t>(pointer.data);
    return {begin, begin + bytes};
  }
};

// Gives way if memory runs out. Failing that, PyTorch's exception passes through.
TorchBlock TakeBlock(Allocate allocate, void* allocator, size_t bytes);

// Exchanges `block` until it holds no memory that was freed lately, as far as the budget allows.
void AvoidFreedMemory(Allocate allocate, void* allocator, size_t bytes, CUstream stream,
                      TorchBlock& block);

void NoteTorchFree(const shadow::Record& tensor, bool quarantine);
void ReleaseTorchBlocks();

// While this thread is in a call of ours to the allocator, its reports belong to that call.
// Returns whether this one did.
bool TakeOwnReport(int64_t bytes);

// Calls the allocator for the program, and returns the size of the block that it chose, or 0.
uint64_t MeasureBlock(absl::FunctionRef<void()> call);

}  // namespace cushadow::frameworks
