// Fast checks for pointers that the host cannot see. A warp holds the range that such a pointer was
// last found in, in uniform registers, and finds the next among the launch's hints.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "sass/analysis/flow_graph.h"
#include "sass/analysis/kernel.h"
#include "sass/analysis/resources.h"

namespace cushadow::sass {

struct HeldRange {
  // Pairs: the first and last address that is good for all bytes from `first` to `end` after it.
  UReg low, high;
  int32_t first = INT32_MAX;
  int32_t end = INT32_MIN;
  // If it serves loaded roots: a pair with the last one, and a bit for each thread that loaded it.
  std::optional<UReg> root;
  UReg lanes = kURZ;
  bool starts_empty = true;  // Otherwise it is set before each use.
};

// Where a loaded root is taken from its registers, and its range is looked up.
struct RootLookup {
  uint32_t range = 0;
  Reg pointer = kRZ;
  Pred guard = kPT;  // Of the threads that surely loaded it.
  Pred test = kPT;   // Free there.
  int wait_mask = 0;
  bool repeats = false;  // A loop loads it from one place, so it is often the same as before.
  // A free register, and a scoreboard that counts none of the kernel's loads, if there are both.
  std::optional<Reg> temporary;
  int scoreboard = 0;
};

struct HeldRanges {
  std::vector<HeldRange> ranges;
  std::multimap<Index, RootLookup> lookups;  // By the instruction that each goes before.
};

// Gives each of `sites` a held range, unless `free_pairs` has too few uniform registers for even
// one.
HeldRanges PlanHeldRanges(const Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                          std::span<Site* const> sites, std::vector<UReg>& free_pairs);

}  // namespace cushadow::sass
