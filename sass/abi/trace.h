// A twin that traces writes down what the threads of a few blocks do to shared memory and barriers.
#pragma once

#include <array>
#include <cstdint>

namespace cushadow::abi {

// One thread, just before one instruction. The thread takes the record's place from a counter and
// waits for it, so whatever a barrier orders is also in order in the trace.
struct TraceRecord {
  static constexpr int kThreadBits = 10;

  uint32_t site;                 // One more than its place in TwinLayout::traced.
  uint32_t thread;               // Its x, y and z, each shifted by kThreadBits more.
  uint32_t operand;              // An address, or a barrier's register.
  uint32_t rank;                 // The block's, in its cluster.
  std::array<uint8_t, 16> data;  // Of a plain store; or a bulk copy's mbarrier, and then its size.
};

inline constexpr uint32_t kTracedBlocks = 3;
inline constexpr uint32_t kTraceRecords = 1 << 17;  // Of each block. Later ones are left out.

// Among the twin's parameters.
struct alignas(16) TraceRequest {
  uint64_t records;  // The address of the first block's, which the others follow.
  uint32_t grid_x;
  uint32_t grid_y;
  std::array<uint32_t, kTracedBlocks> blocks;  // One more than each one's number, or 0.
};

}  // namespace cushadow::abi
