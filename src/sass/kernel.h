#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "sass/cubin.h"
#include "sass/effects.h"
#include "sass/instruction.h"
#include "sass/memory_access.h"

namespace cushadow::sass {

// Position of an instruction in a kernel's code.
using Index = uint32_t;

struct Parameter {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

// How a tile's tensor map gets past the slow path.
enum class MapCheck : uint8_t {
  kNone,
  kByHost,    // It is in the parameters, where the host has looked at it.
  kRemember,  // It is in memory. Each thread remembers those that the slow path found to fit.
};

struct Site {
  Index index;
  MemoryAccess access;
  // How many of its first bytes must be inside the allocation. See docs/checks.md.
  int needed_bytes;
  std::optional<MemoryAccess> destination;  // Of a copy to shared memory.
  MapCheck map_check = MapCheck::kNone;
};

// One kernel, decoded, with the functions in its section. Refers to the cubin it came from.
struct Kernel {
  const Cubin* cubin = nullptr;
  Family family = Family::kSm90;
  uint32_t symbol = 0;
  uint32_t text_section = 0;
  uint32_t info_section = 0;
  uint32_t parameter_section = 0;
  std::vector<Attribute> attributes;

  std::vector<Instruction> code;
  std::vector<Effects> effects;
  std::vector<Site> sites;
  int registers = 0;

  std::vector<Parameter> parameters;
  uint32_t parameter_base = 0;  // Where they begin in constant bank 0.
  uint32_t parameter_bytes = 0;

  absl::flat_hash_map<Index, std::vector<Index>> indirect_targets;  // Of BRX and indirect calls.

  // Which variable's address the loader puts at an offset of the address bank, and which
  // variable's upper half it puts in an instruction.
  absl::flat_hash_map<int64_t, Cubin::Relocation> bank_addresses;
  absl::flat_hash_map<Index, Cubin::Relocation> immediate_addresses;

  bool calls_driver_functions = false;  // Such as printf, which return and use any register.
  bool reads_user_constants = false;
  bool changes_tensor_maps = false;
  // The word of bank 0 by which it takes the address of a parameter, if it does.
  std::optional<int> window_word;
};

// Fails, with a reason that reads well after the kernel's name, if it cannot be rewritten.
absl::StatusOr<Kernel> DecodeKernel(const Cubin& cubin, std::string_view name);

// These work even for a kernel that cannot be rewritten.
std::vector<Parameter> ParametersOf(const Cubin& cubin, std::string_view name);
bool UsesDeviceHeap(const Cubin& cubin, std::string_view name);

}  // namespace cushadow::sass
