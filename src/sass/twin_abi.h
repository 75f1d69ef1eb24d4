// The memory that a twin and the host share. slow_routine.cc reads and writes it on the GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace cushadow::abi {

// A node of the map of legal ranges. Entries are sorted; unused ones begin at UINT64_MAX.
struct MapEntry {
  uint64_t begin;
  uint64_t value;  // In a leaf, the range's end and its Denials; above, the index of a child.
};

// A bit for each device that may not read a range, and above those, for each that may not write it.
using Denials = uint16_t;
inline constexpr int kDenialsShift = 48;
inline constexpr int kJudgedDevices = 8;
inline constexpr Denials kNoReading = (1 << kJudgedDevices) - 1;
inline constexpr uint32_t kMapFanout = 32;
inline constexpr uint32_t kMapNodes = 1 << 17;
using MapNode = std::array<MapEntry, kMapFanout>;

// Takes the place of node 0.
struct MapHeader {
  uint64_t oldest_version;  // Snapshots before this one may have been overwritten.
};

struct MapSnapshot {
  uint32_t root;
  uint32_t levels;
  uint64_t version;
};

// A refused access. Posts form a ring in host memory. Their words arrive in any order, and a post
// is whole once its seal fits: a fence of system scope would make some drivers leak for each twin.
struct Post {
  uint32_t ticket;  // Counts from 1.
  uint32_t site;    // Byte offset in the twin's code that the slow path returns to.
  uint64_t launch;
  uint64_t address;
  uint32_t descriptor;
  uint32_t expired;  // Nonzero if the map was too old to judge by, so the access went ahead.
  std::array<uint32_t, 3> block;
  std::array<uint32_t, 3> thread;
  uint64_t last;  // The last byte that had to be legal.
  uint64_t base;  // Of a tile's tensor map.
  uint64_t replay;
  uint32_t seal;  // The sum of the words above, each times SealFactor of its offset.
};
constexpr uint32_t SealFactor(uint32_t offset) {
  const uint32_t mixed = (offset + 1) * 0x9e3779b1;
  return (mixed ^ mixed >> 15) * 0x85ebca6b | 1;
}
inline constexpr uint32_t kMailboxPosts = 1 << 13;

// Device memory, one for each context, zeroed at the start.
inline constexpr uint32_t kClaimBits = 12;
struct DevicePage {
  std::array<std::byte, 256 << 10> zeros;  // Refused reads come from here.
  std::array<std::byte, 128> sink;         // Refused writes go here.
  uint32_t tickets;
  std::array<uint32_t, 1 << kClaimBits> claims;  // Lets one warp post for each launch and site.
  uint32_t last_posted;  // One more than the lower word of a launch. See Variant::posts_once.
};

// For the slow path, a half-open range. For the fast path, the first and last good value of an
// address register.
struct Bounds {
  uint64_t low;
  uint64_t high;

  bool operator==(const Bounds&) const = default;
};
inline constexpr Bounds kNothing{1, 0};

// Takes the place of a fast path's Bounds where all good values share their upper word. The lower
// word is rotated right by the bits that alignment fixes, so one compare tests range and alignment.
struct NarrowBounds {
  uint32_t minus_first;  // Rotated, then negated.
  uint32_t span;         // From the first good value to the last, rotated.
  uint32_t upper;
  uint32_t unused;
};
// Admits only one arbitrary value, far outside any address space.
inline constexpr NarrowBounds kNarrowNothing{0x7f4a7c15, 0, 0x9e3779b9, 0};
// As a class's first range: any range in the map is legal.
inline constexpr Bounds kSearchMap{uint64_t{3} << 62, uint64_t{1} << 62};
inline constexpr uint32_t kMaxRanges = 3;

// What differs between the replays of a graph, whose parameters are frozen. In device memory.
struct Replay {
  MapSnapshot snapshot;
  uint64_t launch;
};

// Bad accesses, as far as the GPU can tell them apart.
inline constexpr uint32_t kMisalignedAccess = 1;
inline constexpr uint32_t kSharedAccess = 2;
inline constexpr uint32_t kOverrunOfOnlyRange = 4;
inline constexpr uint32_t kOtherAccess = 8;
inline constexpr uint32_t kAnyAccess = 15;

// A twin's extra parameter is a LaunchHeader followed by Bounds.
struct LaunchHeader {
  // Where the first block writes the time as it begins. A twin without checks has only this member.
  uint64_t stamp;
  uint64_t launch;
  uint64_t device_page;
  uint64_t mailbox;
  uint64_t map;
  MapSnapshot snapshot;
  uint64_t replay;    // If set, the address of the Replay whose snapshot applies.
  uint32_t go_ahead;  // The bad accesses that are posted but not refused.
  uint32_t denials;   // This device's, as they lie in the upper word of a MapEntry's value.
  uint64_t unused;
  Bounds shared;
};
static_assert(sizeof(LaunchHeader) % sizeof(Bounds) == 0);

// Shared addresses are compared shifted left by this, which drops the block's rank in its cluster.
inline constexpr int kSharedShift = 8;

// A site's descriptor: what the slow path needs to know, in 32 bits. Zero in inactive threads.
inline constexpr uint32_t kRangesOffsetMask = 0xffff;  // Where its ranges are in the constant bank.
inline constexpr uint32_t kNeededBytesShift = 16;      // 6 bits
inline constexpr uint32_t kAlignmentShift = 22;  // 3 bits: how far to shift kWidestMask right.
inline constexpr uint32_t kWidestMask = 31;
inline constexpr uint32_t kSecondRange = 1 << 25;
inline constexpr uint32_t kThirdRange = 1 << 26;
inline constexpr uint32_t kGeneric = 1 << 27;
inline constexpr uint32_t kZeroFill = 1 << 28;
inline constexpr uint32_t kWrites = 1 << 29;
inline constexpr uint32_t kShared = 1 << 30;
inline constexpr uint32_t kTile = 1U << 31;
// With kTile: asks only for the verdict, and nothing is posted.
inline constexpr uint32_t kQuiet = kZeroFill;
// No access, but a call to a function that the twin lacks.
inline constexpr uint32_t kStrayCall = kZeroFill | kWrites;
// With no needed bytes, the last byte's address is in the frame.
inline constexpr uint32_t kNeededBytesMask = 63 << kNeededBytesShift;

constexpr bool IsStrayCall(const Post& post) {
  return (post.descriptor & (kStrayCall | kTile)) == kStrayCall;
}

}  // namespace cushadow::abi
