// Loads, stores, atomics and copies that touch global or shared memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/local_object.h"
#include "sass/isa/instruction.h"

namespace cushadow::sass {

struct LocalRange {
  LocalObject object = LocalObject::kStack;
  int32_t begin = 0;
  uint32_t bytes = 0;
  bool from_stack_pointer = false;  // Otherwise `begin` counts from the top of the stack.
  std::string_view variable;

  bool operator==(const LocalRange&) const = default;
};

// The address is (base << scale) + uniform_base + offset.
struct MemoryAccess {
  enum class Kind : uint8_t { kLoad, kStore, kAtomic };

  enum class Space : uint8_t {
    kGlobal,
    kShared,  // The registers are single, and the address counts only in its lower 24 bits.
    kBulk,    // One copy of global memory for the whole warp.
    kTile,    // The same, but the address is that of a tensor map.
  };

  Kind kind = Kind::kLoad;
  Space space = Space::kGlobal;
  int bytes = 0;
  Reg base = kRZ;
  bool base_is_pair = true;  // Otherwise it is one register, zero-extended.
  UReg uniform_base = kURZ;  // A pair.
  int32_t offset = 0;
  Pred guard = kPT;
  Pred condition = kPT;    // A load or an asynchronous copy reads only if this holds too.
  bool generic = false;    // The address may also be shared or local.
  bool zero_fill = false;  // The address's low bits count bytes at the end that are not read.
  bool strong = false;     // Volatile, or part of a protocol between threads.
  bool compare_and_swap = false;
  bool adds_two_halves = false;  // An atomic addition of two 16-bit numbers.

  bool stray_call = false;  // See Kernel::stray_calls.

  // A local access is checked like a shared one, whose address counts from the start of this.
  std::optional<LocalRange> local;
  bool in_local_window = false;  // Its address is the lower word of a generic one.
  int scale = 0;
  int matrix_rows = 0;  // If nonzero, the warp acts as one, on the addresses of so many threads.

  UReg extent = kURZ;  // A bulk copy's size in units of 16 bytes, or a tile's first coordinate.
  int rank = 0;
  bool gathers = false;  // The coordinates alone do not say which elements it touches.

  bool IsSum() const { return uniform_base != kURZ || !base_is_pair; }
  bool ForWholeWarp() const { return space == Space::kBulk || space == Space::kTile; }

  // For a generic access that can only reach that memory.
  void NarrowToShared() {
    space = Space::kShared;
    base_is_pair = generic = adds_two_halves = false;
  }
  void NarrowToLocal(const LocalRange& range) {
    NarrowToShared();
    local = range;
    in_local_window = true;
  }

  // The registers and predicates that decide what it touches.
  RegisterSet Inputs() const;
};

// What some accesses do, taken together.
struct AccessKinds {
  bool reads = false;
  bool writes = false;
  bool atomic = false;  // An atomic is neither a plain read nor a plain write.
  bool strong = false;  // As in MemoryAccess.
  bool early = false;   // These two are as in DependentLaunch.
  bool late = false;

  constexpr bool changes() const { return writes || atomic; }
  static constexpr AccessKinds Of(MemoryAccess::Kind kind) {
    using enum MemoryAccess::Kind;
    return {kind == kLoad, kind == kStore, kind == kAtomic};
  }
  constexpr AccessKinds& operator|=(AccessKinds more) {
    return *this = {reads || more.reads,   writes || more.writes, atomic || more.atomic,
                    strong || more.strong, early || more.early,   late || more.late};
  }
  bool operator==(const AccessKinds&) const = default;
};

// Nothing if the instruction is no such access, or can never execute. An error if it is one in a
// form that we cannot check.
absl::StatusOr<std::optional<MemoryAccess>> DecodeGlobalAccess(const Instruction& instruction);

// The part of an instruction that names shared memory outright.
std::optional<MemoryAccess> DecodeSharedAccess(const Instruction& instruction);

// An access to local memory whose place in the frame is known only as it runs.
std::optional<MemoryAccess> DecodeIndexedLocalAccess(const Instruction& instruction);

// The same access, at the address in the register pair `address`.
Instruction WithAddress(Instruction access, Reg address);

// The registers that the access reads or writes other than for its global address.
RegisterSet DataRegisters(const Instruction& access);

}  // namespace cushadow::sass
