// Decides what to check where: which accesses share one check, against which bounds, and with
// which borrowed registers.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "sass/abi/twin_layout.h"
#include "sass/analysis/flow_graph.h"
#include "sass/analysis/kernel.h"
#include "sass/analysis/register_use.h"
#include "sass/analysis/resources.h"
#include "sass/plan/held_ranges.h"

namespace cushadow::sass {

// Where a term's bounds come from: one of the layout's slots, the mirror's entry for the word that
// an indexed root picked, or a held range.
struct BoundsSource {
  enum class Held : uint8_t {
    kNo,
    kAsItIs,    // Too narrow for a term that spans less than the range allows for.
    kExact,     // Widened by that difference.
    kLookedUp,  // The same, after a search of the hints for the address.
  };

  uint32_t slot = 0;
  std::optional<RangesPlace> mirror_entry;
  Held held = Held::kNo;
  std::optional<UReg> last_tensor_map;  // For a tile, in place of bounds.
  bool by_any_last = false;             // Any of those registers may hold its tensor map.
  bool by_slice = false;                // Any of those registers may hold the key of its slice.
};

// One compare of an address register, for all of a run's accesses through it.
struct Term {
  MemoryAccess access;  // The one of them that needs the most alignment.
  uint32_t class_index = 0;
  int32_t first = 0;  // The bytes that they span, from the register.
  int32_t end = 0;
  int alignment = 1;
  std::optional<uint32_t> held_range;
  std::vector<BoundsSource> tiers;  // Tried in order; only the first is inline.
};

// Consecutive instructions, from one access to another, whose addresses are all known at the start.
struct Run {
  size_t first_site = 0;
  size_t end_site = 0;
  std::vector<Term> terms;  // None if the run always takes the slow path.
  int wait_mask = 0;        // Scoreboards to wait for before reading the addresses.
  Pred miss{0};
  std::optional<Pred> scratch;
  std::optional<Reg> predicate_store;  // If those two are live, where they are kept meanwhile.
  std::optional<Reg> temporary;
  bool borrows_stack_pointer = false;  // As one of those registers.
  std::optional<Reg> spilled;          // The same, and kept in the frame meanwhile.
  bool narrow = false;                 // The form of its global terms' bounds.
  std::optional<Reg> sum_pair;         // For addresses that are the sum of two registers.
};

struct CheckPlan {
  TwinLayout layout;
  std::vector<Site> sites;  // Only the sites that need a check.
  std::vector<RegisterUse> uses;
  std::vector<uint32_t> class_of_site;
  std::vector<RangesPlace> ranges_of_class;
  std::vector<Run> runs;

  std::optional<UReg> scratch_pair;                      // For bounds that are loaded as needed.
  std::optional<UReg> saved_predicate;                   // See Resources::uniform_predicate.
  absl::flat_hash_map<Index, RangesPlace> index_copies;  // By the indexed root's instruction.
  HeldRanges held;
  std::optional<UReg> hint_shift;  // If the layout has cells.
  std::vector<UReg> last_tensor_maps;
  std::optional<UReg> unfenced;  // 1 until the warp has fenced a tensor map, then 0.
  absl::flat_hash_map<uint32_t, std::pair<UReg, UReg>> preloaded_slots;  // Loaded once, at entry.
};

// Of a twin without checks.
TwinLayout BareLayout(const Kernel& kernel, const FlowGraph& graph, const Variant& variant);

// Where in constant bank 0 the pointer would be that an indexed root loads, if its index were zero.
int32_t UnindexedPointerOffset(const Instruction& load);

absl::StatusOr<CheckPlan> PlanChecks(const Kernel& kernel, const FlowGraph& graph,
                                     const Resources& resources, const Variant& variant);

}  // namespace cushadow::sass
