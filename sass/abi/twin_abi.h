// The memory that a twin and the host share. slow_routine.cc reads and writes it on the GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "sass/abi/trace.h"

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

// Its only node is the MapHeader, so a search finds nothing and the twin asks.
inline constexpr MapSnapshot kEmptySnapshot{.root = 0, .levels = 1, .version = UINT64_MAX};

// An access that was refused, or that a twin asks about. Posts form a ring in host memory. Their
// words arrive in any order, and a post is whole once its seal fits: a fence of system scope would
// make some drivers leak for each twin.
struct Post {
  uint32_t ticket;  // Counts from 1.
  uint32_t site;    // Byte offset in the twin's code that the slow path returns to.
  uint64_t launch;
  uint64_t address;
  uint32_t descriptor;
  uint32_t flags;
  std::array<uint32_t, 3> block;
  std::array<uint32_t, 3> thread;
  uint64_t last;  // The last byte that had to be legal.
  uint64_t base;  // Of a tile's tensor map. For a rooted site its loaded root, or 0.
  uint64_t replay;
  uint32_t seal;  // The sum of the words above, each times SealFactor of its offset.
};
// A post's flags.
inline constexpr uint32_t kUnjudged = 1;  // No answer settled the access, so it went ahead.
// Other threads of the warp made the same access within the launch's own bounds.
inline constexpr uint32_t kBesideGood = 2;
// The host made this post of a question, whose access leaves its views.
inline constexpr uint32_t kOutsideViews = 4;
// The same, for an access that is in no block from malloc in a kernel.
inline constexpr uint32_t kOutsideHeap = 8;

// The post of a call of malloc has the block as its address, and the size as its `last`.
inline constexpr uint64_t kFreed = UINT64_MAX;       // The size, for a call of free.
inline constexpr uint32_t kMostHeapCalls = 1 << 20;  // Later ones are not posted.

constexpr uint32_t SealFactor(uint32_t offset) {
  const uint32_t mixed = (offset + 1) * 0x9e3779b1;
  return (mixed ^ mixed >> 15) * 0x85ebca6b | 1;
}
inline constexpr uint32_t kMailboxPosts = 1 << 13;

// An access that neither its bounds nor the launch's map admit is only a suspicion. The twin posts
// a question, and waits for the host to answer. An answer serves one class of one launch.
struct alignas(8) Answer {
  uint32_t key;
  uint32_t content;  // The root of a tree of ranges that are legal too, with the bits below.
};
inline constexpr uint32_t kAnswerLevelsShift = 20;
inline constexpr uint32_t kRestIsBad = 1 << 24;
inline constexpr uint32_t kRestIsUnknown = 1 << 25;
inline constexpr int kAnswerBits = 10;
inline constexpr uint32_t kAnswerNodes = 1 << 11;
inline constexpr uint32_t kAnswerPatienceNs = 2'000'000'000;
inline constexpr uint32_t kMaxQuestions = 1 << 12;  // About one access of one warp.

// The factors only mix bits. A key is odd, unlike fresh memory.
inline constexpr std::array<uint32_t, 3> kKeyFactors{0x3c6ef372, 0x2545f492, 0x6a09e666};
inline constexpr uint32_t kPlaceFactor = 0x61c88647;
constexpr uint32_t KeyOf(uint32_t launch, uint32_t replay, uint32_t part) {
  return launch * kKeyFactors[0] + replay * kKeyFactors[1] + part * kKeyFactors[2] + 1;
}
// In a table of 2 to the power of `bits` entries.
constexpr uint32_t PlaceOf(uint32_t key, int bits) { return key * kPlaceFactor >> (32 - bits); }

// The ranges that a kernel's twins have found by searching the map, for the host to hint at in
// later launches. A note is a range's first byte and, above that, where its class's ranges are,
// or 0 for a tile.
inline constexpr int kNoteBits = 6;
inline constexpr int kNoteClassShift = 48;
inline constexpr uint32_t kNoteRows = 512;
struct Notes {
  uint64_t any;
  std::array<uint64_t, 1 << kNoteBits> words;
};

// What the first thread that fails an assertion leaves behind.
struct FailedAssertion {
  static constexpr uint32_t kHasIndex = 1;
  static constexpr uint32_t kNarrow = 2;     // Only the index's lower word counts.
  static constexpr uint32_t kInclusive = 4;  // The index may equal the bound.

  uint64_t stamp;  // The address of its launch's.
  int64_t index;
  int64_t bound;
  uint32_t flags;
};

// A measured launch leaves a sample of its accesses in tables. A table has a cell for the reads and
// one for the writes of each granule of addresses, and starts over after kWitnessCells granules.
struct alignas(16) Witness {
  static constexpr uint32_t kLongestExtent = 255;
  static constexpr uint32_t kSiteFactor = 16;

  uint32_t low;          // Of the address.
  uint32_t tagged_high;  // With the launch's tag above kWitnessTagShift.
  uint32_t low_again;    // Each pair of words is written at once, and two threads may take turns.
  // Post::site times kSiteFactor, plus the access's size less one.
  uint32_t site_and_extent;
};
inline constexpr int kWitnessTagShift = 16;
inline constexpr uint32_t kWitnessCells = 256;
using WitnessTable = std::array<Witness, size_t{2} * kWitnessCells>;
inline constexpr uint32_t kWitnessTables = 512;
inline constexpr uint32_t kMostLaunchTables = 16;  // Its classes share them.
inline constexpr int kFirstTableShift = 4;
inline constexpr int kCoarsestGranuleBits = 24;
// An access is a witness if it has its granule's sample: the byte where the lower bits of the
// address are zero after an exclusive or with the address shifted right by each of these. So the
// samples of coarse granules are among those of fine ones, and they do not all lie in one column of
// a matrix.
inline constexpr std::array<int, 2> kSampleShifts{7, 13};

// Host memory, one for each context.
struct HostPage {
  std::array<Post, kMailboxPosts> posts;
  std::array<Post, kMailboxPosts> questions;
  std::array<Post, kMailboxPosts> heap_calls;
  std::array<MapNode, kAnswerNodes> nodes;
  std::array<Answer, 1 << kAnswerBits> answers;
  std::array<Notes, kNoteRows> notes;
  FailedAssertion failed_assertion;
  uint32_t round;      // Changes after each batch of answers.
  uint32_t next_node;  // Only the host uses it.
  std::array<WitnessTable, kWitnessTables> witnesses;
};
static_assert(offsetof(HostPage, witnesses) < 1 << 23, "It must fit an instruction's offset.");

// Device memory, one for each context, zeroed at the start.
inline constexpr uint32_t kClaimBits = 12;
struct DevicePage {
  std::array<std::byte, 256 << 10> zeros;  // Refused reads come from here.
  std::array<std::byte, 128> sink;         // Refused writes go here.
  uint32_t tickets;
  uint32_t question_tickets;
  uint32_t unanswered;  // The key of the last question that the host took too long over.
  std::array<uint32_t, 1 << kClaimBits> claims;  // Lets one warp post for each launch and site.
  uint32_t last_posted;  // One more than the lower word of a launch. See Variant::posts_once.
  uint32_t asserted;
  std::array<uint32_t, kTracedBlocks> traced;  // Counts each traced block's events.
  uint32_t heap_tickets;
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

// Hints are legal ranges among a twin's parameters, in three arrays: the key of each one's first
// byte, in rising order; that of its last byte; and its Bounds. The first hint admits nothing.
inline constexpr int kHintKeyShift = 8;
inline constexpr uint32_t kHintBytes = 2 * sizeof(uint32_t) + sizeof(Bounds);
// The logarithms of the numbers of hints that a twin can have.
inline constexpr std::array<uint8_t, 3> kHintBits{4, 7, 9};

// What differs between the replays of a graph, whose parameters are frozen. In host memory.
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
  // Where the first block writes the time as it begins.
  uint64_t stamp;
  uint64_t constants;  // The address of the original's __constant__ variables.
  uint64_t device_page;
  uint64_t host_page;
  uint64_t launch;
  uint64_t map;
  MapSnapshot snapshot;
  uint64_t replay;           // If set, the address of the Replay whose snapshot applies.
  uint32_t unrefused_kinds;  // The bad accesses that are posted but not refused.
  uint32_t denials;          // This device's, as they lie in the upper word of a MapEntry's value.
  Bounds shared;
  // Where its Notes are in the HostPage. If 0, the slow routine neither notes nor holds a range.
  uint64_t notes;
  // 0 unless the launch is measured. Then its tag, its first WitnessTable above kFirstTableShift,
  // and the number of its tables less one.
  uint32_t witnesses;
  uint32_t granule_factor;  // The coarsest granule's size, divided by this launch's.
};
static_assert(sizeof(LaunchHeader) % sizeof(Bounds) == 0);
// A twin without checks has only the first members.
inline constexpr uint32_t kBareHeaderBytes = offsetof(LaunchHeader, launch);

// Shared addresses are compared shifted left by this, which drops the block's rank in its cluster.
inline constexpr int kSharedShift = 8;

// A site's descriptor: what the slow routine needs to know, in 32 bits. Zero in inactive threads.
// The host goes by TwinLayout::sites.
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

}  // namespace cushadow::abi
