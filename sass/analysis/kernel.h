#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "sass/image/cubin.h"
#include "sass/isa/effects.h"
#include "sass/isa/instruction.h"
#include "sass/isa/memory_access.h"

namespace cushadow::sass {

// Position of an instruction in a kernel's code.
using Index = uint32_t;

struct Parameter {
  uint32_t offset = 0;
  uint32_t bytes = 0;
  bool is_named = false;  // Some instruction reads it by its offset.
};

// How a tile's tensor map gets past the slow path.
enum class TensorMapCheck : uint8_t {
  kNone,
  kByHost,    // It is in the parameters, where the host has looked at it.
  kRemember,  // It is in memory. Each thread remembers those that the slow path found to fit.
  // The same, but the kernel changes tensor maps. A warp remembers a site's last until it fences.
  kUntilFence,
};

struct Site {
  Index index;
  MemoryAccess access;
  // How many of its first bytes must be inside the allocation. See docs/checks.md.
  int needed_bytes;
  std::optional<MemoryAccess> destination;  // Of a copy to shared memory.
  TensorMapCheck tensor_map_check = TensorMapCheck::kNone;
  std::optional<UReg> last_tensor_map;  // The lower word of the last one that passed.
  std::optional<uint32_t> held_range;   // Which one its fast check goes by.
  uint32_t held_group = 0;  // Equal for sites that are likely to be in one range at a time.
  bool rooted = false;      // By the pointer that that range was found for.
  AccessKinds kinds;        // Of a site that has a check.
  std::optional<LocalRange> if_local;  // For a generic access.

  // A slice of a tensor map may fit where the whole does not. cuBLAS has such maps for arrays of
  // pointers: they span all memory, and the last two indices are an address.
  bool RemembersSlices() const {
    return last_tensor_map && tensor_map_check == TensorMapCheck::kByHost && !access.gathers &&
           access.rank > 1;
  }
};

// Where the original module keeps its variables, its functions and its kernels' descriptors, by
// symbol, as far as that is known. The twin uses those, not copies.
using SymbolAddresses = absl::flat_hash_map<uint32_t, uint64_t>;

struct Linkage {
  SymbolAddresses addresses;
  std::vector<uint64_t> called;  // Functions that the kernel was seen to call through a pointer.
  bool guesses = true;           // Whether the twin also gets those that it is likely to call.

  // With an arbitrary address for each symbol that the driver could tell.
  static Linkage Invented(const Cubin& cubin);
};

// A place that holds the address of one of the original module's symbols, or half of it.
struct AddressUse {
  enum class Half : uint32_t { kBoth, kLow, kHigh };

  uint64_t offset = 0;
  int64_t addend = 0;
  uint32_t symbol = 0;
  Half half = Half::kBoth;
};

// One section's code: the kernel's, or a separately compiled function's.
struct Part {
  uint32_t symbol;
  uint32_t section;
  Index first;
};

// One kernel, decoded, with the functions that it calls. Refers to the cubin it came from.
struct Kernel {
  const Cubin* cubin = nullptr;
  const Architecture* architecture = nullptr;
  uint32_t symbol = 0;
  uint32_t text_section = 0;
  uint32_t info_section = 0;
  uint32_t parameter_section = 0;
  std::vector<Attribute> attributes;

  std::vector<Instruction> code;
  std::vector<Part> parts;
  // Of the code, by offset. The ones that name the kernel itself are return addresses.
  std::vector<Cubin::Relocation> relocations;
  // Loads that stand for a call to a function that is no part, each followed by the jump there.
  std::vector<Index> stray_calls;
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

  absl::flat_hash_map<Index, AddressUse> address_uses;  // In immediates, which the twin fills in.
  // Functions whose address it takes to call them, by symbol. The driver does not tell the
  // original's address, so the twin takes that of an unchanged copy, which any kernel can call.
  std::map<uint32_t, std::string_view> copied_functions;
  // The instructions that take the address of the __constant__ variables. The twin gives them the
  // original's.
  std::vector<Index> constant_window_reads;
  bool asserts = false;
  bool uses_heap = false;  // It calls malloc or free.
  bool launches_kernels = false;
  uint32_t children_stack = 0;        // The most bytes that any of those needs.
  bool syncs_by_call = false;         // It has the driver synchronise its grid.
  bool calls_unknown_code = false;    // Such as printf, which return and use any register.
  bool reads_user_constants = false;  // From the twin's own bank.
  bool reads_constant_window = false;
  bool reads_grid_workspace = false;
  bool uses_reserved_shared = false;
  bool changes_tensor_maps = false;
  bool declares_widening = true;  // Its compiler says which bytes of a load are unused.
  // The word of bank 0 by which it takes the address of a parameter, if it does.
  std::optional<int> window_word;

  // Whether the loader may write to the instruction.
  bool IsRelocated(Index index) const;
  const Part& PartOf(Index index) const;
  // The most bytes that its twin's parameters can have.
  uint32_t ParameterLimit() const;
  bool IsReturnAddress(const Cubin::Relocation& relocation) const {
    return relocation.symbol == symbol && relocation.addend != 0;
  }
};

// Whether the instruction makes the changes to a tensor map count for later tiles.
bool FencesTensorMap(const Instruction& instruction);

// Fails, with a reason that reads well after the kernel's name, if it cannot be rewritten.
absl::StatusOr<Kernel> DecodeKernel(const Cubin& cubin, std::string_view name,
                                    const Linkage& linkage);

// This works even for a kernel that cannot be rewritten.
std::vector<Parameter> ParametersOf(const Cubin& cubin, std::string_view name);

}  // namespace cushadow::sass
