// Traces each access's address back to the words that it was computed from, its roots.
// Only the upper half of the address is followed, through moves and additions: a scaled term is
// an index, never a root. Which roots are pointers is known only at launch.
#pragma once

#include <cstdint>
#include <vector>

#include "sass/analysis/flow_graph.h"
#include "sass/analysis/kernel.h"
#include "sass/analysis/lineage.h"

namespace cushadow::sass {

struct Root {
  enum class Kind : uint8_t {
    kParameter,   // `place` is the offset of eight bytes in the parameters.
    kIndexed,     // `place` is the instruction that picks one of the parameters' words.
    kVariable,    // `place` is the symbol of a module variable.
    kDriver,      // Memory that the driver provides: a window, or a workspace.
    kLoaded,      // Any word from memory: a root only where it is subtracted.
    kLoadedPair,  // `place` is twice the index of a load, plus which of its two pairs this is.
  };

  // As the `place` of a kDriver.
  static constexpr uint32_t kSharedWindow = 1;
  static constexpr uint32_t kLocalWindow = 2;

  Kind kind;
  uint32_t place = 0;
  // For kIndexed: every thread of a block picks the same word, every time.
  bool same_for_block = true;
};

inline constexpr uint32_t kNoClass = UINT32_MAX;

struct Provenance {
  std::vector<Root> roots;
  std::vector<Lineage> classes;         // Sites whose lineages differ at most in `loaded` form one.
  std::vector<uint32_t> class_of_site;  // kNoClass for shared memory.
};

// With kAsRoots, each pair of words that the kernel's own function loads is a root. A lineage is
// then `loaded` unless its roots are what the same thread loaded there last.
enum class Loads : uint8_t { kUnnamed, kAsRoots };

Provenance TraceAddresses(const Kernel& kernel, const FlowGraph& graph,
                          Loads loads = Loads::kUnnamed);

}  // namespace cushadow::sass
