// Loads, stores, atomics and asynchronous copies that may touch global memory.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "sass/instruction.h"

namespace cushadow::sass {

// The address is base + uniform_base + offset.
struct GlobalAccess {
  enum class Kind : uint8_t { kLoad, kStore, kAtomic };

  Kind kind = Kind::kLoad;
  int bytes = 0;
  Reg base = kRZ;
  bool base_is_pair = true;  // Otherwise it is one register, zero-extended.
  UReg uniform_base = kURZ;  // A pair.
  int32_t offset = 0;
  Pred guard = kPT;
  Pred condition = kPT;    // An asynchronous copy reads only if this holds too.
  bool generic = false;    // The address may also be shared or local.
  bool zero_fill = false;  // The address's low bits count bytes at the end that are not read.
  bool strong = false;     // Volatile, or part of a protocol between threads.
  bool compare_and_swap = false;
  bool adds_two_halves = false;  // An atomic addition of two 16-bit numbers.

  // The registers and predicates that decide what it touches.
  RegisterSet Inputs() const;
};

// Nothing if the instruction is no such access, or can never execute. An error if it is one in a
// form that we cannot check.
absl::StatusOr<std::optional<GlobalAccess>> DecodeGlobalAccess(const Instruction& instruction);

// The same access, at the address in the register pair `address`.
Instruction WithAddress(Instruction access, Reg address);

// The registers that the access reads or writes other than for its global address.
RegisterSet DataRegisters(const Instruction& access);

}  // namespace cushadow::sass
