// A launch's roots, looked up in the allocation map.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "launch/reuse.h"
#include "sass/tensor_map.h"
#include "sass/twin_layout.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

// Sizes, strides and flags lie outside; looking them up would be wasted time.
inline bool CouldBePointer(uint64_t value) { return value >= 1 << 20 && value < uint64_t{1} << 57; }

inline uint64_t WordAt(std::span<const std::byte> parameters, size_t offset) {
  uint64_t word = 0;
  std::memcpy(&word, parameters.data() + offset, sizeof word);
  return word;
}

inline void AddOperand(uint64_t pointer, shadow::Range range, Operands& operands) {
  if (range.begin != range.end && std::ranges::count(operands, pointer, &Operand::pointer) == 0)
    operands.push_back({pointer, range.begin});
}

// Visits each place in the parameters that could hold a tensor map, with what it holds.
template <class Visit>
void EachTensorMap(const sass::TwinLayout& layout, std::span<const std::byte> parameters,
                   Visit visit) {
  sass::TensorMap map{};
  for (uint32_t at = layout.FirstMapPlace(); at + sizeof map <= layout.original_bytes;
       at += sizeof map) {
    std::memcpy(&map, &parameters[at], sizeof map);
    visit(at, map);
  }
}

// If so, every tile of it does. `range` is the one that its base was found in.
inline bool FitsIn(const sass::TensorMap& map, const std::optional<shadow::Range>& range) {
  return range && map.base < range->end && map.Extent() <= range->end - map.base;
}

struct ClassRanges {
  std::array<shadow::Range, abi::kMaxRanges> ranges{};
  uint32_t count = 0;
  bool certain = true;  // Nothing outside them is legal.

  void Add(shadow::Range range, uint32_t capacity) {
    if (std::find(ranges.begin(), ranges.begin() + count, range) != ranges.begin() + count) return;
    if (count < capacity) {
      ranges[count++] = range;
    } else {
      certain = false;
    }
  }
};

class Roots {
 public:
  template <class Find>
  Roots(const sass::TwinLayout& layout, std::span<const uint64_t> variables,
        std::span<const std::byte> parameters, Find find) {
    for (const sass::Root& root : layout.roots) {
      const uint64_t value = ValueOf(root, roots_.size(), variables, parameters);
      roots_.push_back({value, CouldBePointer(value) ? find(value) : std::nullopt,
                        root.kind == sass::Root::Kind::kDriver});
    }
  }

  // For roots that are about to be looked up.
  static void Prefetch(const sass::TwinLayout& layout, std::span<const std::byte> parameters) {
    const shadow::AllocationMap& map = shadow::Allocations();
    for (const sass::Root& root : layout.roots) {
      if (root.kind == sass::Root::Kind::kParameter) map.Prefetch(WordAt(parameters, root.place));
    }
    for (size_t at = 0; layout.mirror_offset && at + 8 <= parameters.size(); at += 8)
      map.Prefetch(WordAt(parameters, at));
  }

  uint64_t Value(sass::RootId root) const { return roots_[root].value; }
  const std::optional<shadow::Range>& RangeOf(sass::RootId root) const {
    return roots_[root].range;
  }

  // Adds to `operands` the one that the class certainly goes by, if there is one.
  ClassRanges Resolve(const sass::TwinLayout::Class& each, Operands& operands) const {
    const sass::Lineage& lineage = each.lineage;
    ClassRanges found;
    for (const sass::RootId root : lineage.added) {
      if (RangeOf(root)) found.Add(*RangeOf(root), each.range_count);
    }
    const auto live = [&](sass::RootId root) { return RangeOf(root).has_value(); };
    const auto anchors = [&](sass::RootId root) { return roots_[root].of_driver || live(root); };
    // With a pointer subtracted, the others may be mere terms of a distance.
    found.certain = found.certain && std::ranges::none_of(lineage.subtracted, live) &&
                    std::ranges::all_of(lineage.paths, [&](const auto& path) {
                      return std::ranges::any_of(path, anchors);
                    });
    if (found.certain && found.count == 1) {
      const sass::RootId root = *std::ranges::find_if(lineage.added, live);
      AddOperand(Value(root), *RangeOf(root), operands);
    }
    return found;
  }

 private:
  static uint64_t ValueOf(const sass::Root& root, size_t id, std::span<const uint64_t> variables,
                          std::span<const std::byte> parameters) {
    if (root.kind == sass::Root::Kind::kParameter) return WordAt(parameters, root.place);
    return root.kind == sass::Root::Kind::kVariable ? variables[id] : 0;
  }

  struct Found {
    uint64_t value;
    std::optional<shadow::Range> range;
    bool of_driver;
  };

  absl::InlinedVector<Found, 32> roots_;
};

}  // namespace cushadow::launch
