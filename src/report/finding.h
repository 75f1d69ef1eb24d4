// What cushadow has to say, as plain values. json.h turns them into records.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/stack.h"

namespace cushadow::report {

enum class Kind {
  kOutOfBounds,
  kUseAfterFree,
  kWildPointer,
  kHostPointer,
  kMisaligned,
  kSharedOutOfBounds,
  kWrongDevice,
  kInvalidCopy,
  kInvalidFree,
  kStreamRace,
  kDeviceAssert,
  kDeviceFault,
  kLeak
};
enum class Operation : uint8_t { kRead, kWrite, kAtomic, kFree };
enum class Memory : uint8_t {
  kDevice,
  kPinned,
  kManaged,
  kPooled,
  kVirtual,
  kImported,
  kVariable,
  kPageable
};

inline constexpr std::array<std::string_view, 13> kKindNames = {
    "out-of-bounds",        "use-after-free", "wild-pointer", "host-pointer", "misaligned",
    "shared-out-of-bounds", "wrong-device",   "invalid-copy", "invalid-free", "stream-race",
    "device-assert",        "device-fault",   "leak"};
inline constexpr std::array<std::string_view, 8> kMemoryNames = {
    "device", "pinned", "managed", "pooled", "virtual", "imported", "variable", "pageable"};

// A bit for each.
using Kinds = uint32_t;
inline constexpr Kinds kAllKinds = (1 << kKindNames.size()) - 1;
constexpr Kinds Bit(Kind kind) { return 1U << static_cast<int>(kind); }

constexpr std::string_view Name(Kind kind) { return kKindNames[static_cast<int>(kind)]; }
constexpr std::string_view Name(Operation operation) {
  return std::array{"read", "write", "atomic", "free"}[static_cast<int>(operation)];
}
constexpr std::string_view Name(Memory memory) { return kMemoryNames[static_cast<int>(memory)]; }

struct Access {
  Operation operation = Operation::kRead;
  uint64_t address = 0;
  uint64_t bytes = 0;
  int device = 0;
  uint32_t instruction_offset = 0;  // In the original kernel.
  Frame source;  // Its line if known, and its function if that is compiled separately.
  std::array<uint32_t, 3> block{};
  std::array<uint32_t, 3> thread{};
};

// Where a kernel got a pointer from.
struct Argument {
  uint32_t index = 0;
  std::optional<uint32_t> member_offset;  // If the argument is a structure.
};

struct Allocation {
  uint64_t begin = 0;
  uint64_t bytes = 0;
  Memory memory = Memory::kDevice;
  bool tensor = false;  // Declared by a framework, not by the driver.
  int device = 0;
  StackId allocated_at = StackId::kNone;
  StackId freed_at = StackId::kNone;

  uint64_t end() const { return begin + bytes; }
  bool Contains(uint64_t address) const { return address - begin < bytes; }
};

// What a block has.
struct SharedMemory {
  uint32_t begin = 0;  // Its first address.
  uint32_t static_bytes = 0;
  uint32_t dynamic_bytes = 0;

  uint32_t end() const { return begin + static_bytes + dynamic_bytes; }
};

// Why a device may not make an access to live memory.
struct DeviceMismatch {
  enum class Cause : uint8_t { kUnmapped, kReadOnly, kNoGuard };

  Cause cause = Cause::kUnmapped;
  StackId switched_at = StackId::kNone;  // Where the thread last changed its device.
};

constexpr std::string_view Name(DeviceMismatch::Cause cause) {
  return std::array{"unmapped", "read-only", "no-guard"}[static_cast<int>(cause)];
}

// Memory was handed out again too early.
struct Race {
  uint64_t stream = 0;  // Of the unordered use.
  StackId reissued_at = StackId::kNone;
};

// One that is not known to have finished.
struct Launch {
  enum class State : uint8_t { kBegan, kUnknown, kQueued };

  std::string kernel;  // Mangled.
  State state = State::kUnknown;
  bool checked = false;
  int device = 0;
  uint64_t stream = 0;
  StackId launched_at = StackId::kNone;
  StackId captured_at = StackId::kNone;
  StackId forward_at = StackId::kNone;
  std::vector<std::pair<Argument, Allocation>> tensors;
};

constexpr std::string_view Name(Launch::State state) {
  return std::array{"began", "unknown", "queued"}[static_cast<int>(state)];
}

// What NVML knows of a GPU.
struct Health {
  std::optional<std::vector<uint64_t>> xids;                     // If it was listening.
  std::optional<uint64_t> corrected_errors, uncorrected_errors;  // Since the driver was loaded.
};

// The GPU has stopped a context.
struct Fault {
  std::string error;               // The driver's name for it.
  std::string description;         // And its words.
  std::vector<Launch> candidates;  // The likeliest first.
  uint64_t more_candidates = 0;
  std::string advice;
  std::string command;  // That checks just the candidates, unless all were checked.
  Health health;
};

// Of all that one stack allocated and never freed.
struct Leak {
  uint64_t allocations = 0;
  uint64_t bytes = 0;
};

// The test or cell that was running, in the form of channel.h.
enum class ScopeId : uint64_t { kNone = 0 };

struct Finding {
  Kind kind = Kind::kOutOfBounds;
  std::string kernel;  // Mangled.
  std::string call;    // Without a kernel: the function that copies, sets or frees.
  Access access;       // Of a race or a fault, only the device is known.
  std::optional<DeviceMismatch> mismatch;
  std::optional<Race> race;
  std::optional<Fault> fault;
  std::optional<Leak> leak;
  std::optional<Argument> argument;
  std::optional<Allocation> allocation;  // The one that the access was meant for.
  std::optional<Allocation> neighbour;   // Another one, which holds the address.
  std::vector<Allocation> adjacent;      // To `allocation`.
  std::optional<SharedMemory> shared;    // If the address is a shared one.
  StackId launched_at = StackId::kNone;
  StackId captured_at = StackId::kNone;  // If the launch was a graph's replay.
  StackId forward_at = StackId::kNone;
  std::optional<ScopeId> scope;  // Of the launch. Otherwise the current one applies.

  bool HasAccess() const { return !race && !fault && !leak; }
};

// Why the options left a launch out.
inline constexpr std::string_view kNotSampled = "not sampled by watch mode";
inline constexpr std::string_view kNotSelected = "not selected for checking";

struct UncheckedKernel {
  std::string kernel;
  std::string reason;
  uint64_t launches = 0;

  bool by_choice() const { return reason == kNotSampled || reason == kNotSelected; }
};

struct RuleUse {
  std::string rule;
  std::string place;  // Its file and line, if it has them.
  uint64_t findings = 0;
};

struct Summary {
  uint64_t findings = 0;
  uint64_t launches = 0;
  uint64_t checked_launches = 0;
  std::optional<uint64_t> cupti_launches;
  std::vector<UncheckedKernel> unchecked;
  std::vector<std::string> fallbacks;  // Why some bounds are only those of the driver's blocks.
  uint64_t block_bounds_launches = 0;
  std::vector<std::string> noticed, unnoticed;  // Kernels, with the option debug-shrink.
  bool incomplete = false;  // Some of what the process did is not accounted for.
  uint64_t suppressed = 0;
  std::vector<RuleUse> rules;

  // Whether every launch was checked, and against its own tensors.
  bool IsThorough() const {
    return checked_launches == launches && block_bounds_launches == 0 && fallbacks.empty() &&
           !incomplete;
  }
};

}  // namespace cushadow::report
