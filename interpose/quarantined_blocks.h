// The driver's blocks that the program has freed, and that the driver has yet to get back.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>

#include "shadow/range.h"

namespace cushadow::interpose {

enum class Freeing : uint8_t { kDevice, kHost, kOther };

struct Quarantined {
  Address address;
  uint64_t bytes;
  uint64_t padding;
  Freeing kind;
  bool is_plain;  // As from cuMemAlloc.
  CUcontext context;
  std::optional<CUstream> stream;  // If it was freed in stream order.
  const void* pool;
};

// Older blocks leave to make room.
void AddQuarantined(const Quarantined& block, uint64_t budget);

// A plain block of just this size in the thread's context that has left the quarantine, if any.
std::optional<Address> TakeServedBlock(uint64_t bytes, uint64_t padding);
// Once the program can tell one allocation from the next at the same address, each is a new one.
void NoteBlocksAreToldApart();

// Give the driver the blocks. The first returns whether there were any.
bool ReleaseQuarantined();
void ReleaseQuarantinedOf(CUstream stream);
void ReleaseQuarantinedOf(CUmemoryPool pool);
// For a context that has ended, which freed its blocks. Those of a pool stay allocated, since their
// streams are gone; there are such only if a capture kept ReleaseQuarantined from freeing them.
void ForgetQuarantinedOf(CUcontext context);

}  // namespace cushadow::interpose
