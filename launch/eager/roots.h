// A launch's roots, looked up in the allocation map.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "launch/races/footprint.h"
#include "launch/twins/parameters.h"
#include "sass/abi/tensor_map.h"
#include "sass/abi/twin_layout.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

// If a tensor map fits, every tile of it does. `range` is the one that its base was found in.
inline bool FitsIn(const sass::TensorMap& tensor_map, const std::optional<shadow::Range>& range) {
  const Address base(tensor_map.base);
  return range && base % sass::TensorMap::kStrideUnit == 0 && base < range->end &&
         tensor_map.Extent() <= range->end - base;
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
  Roots(const sass::TwinLayout& layout, std::span<const Address> variables,
        std::span<const std::byte> parameters, Find find) {
    for (const sass::Root& root : layout.roots) {
      const Address value = ValueOf(root, roots_.size(), variables, parameters);
      roots_.push_back({value, CouldBePointer(value) ? find(value) : std::nullopt, root.kind});
    }
  }

  // For roots that are about to be looked up.
  static void Prefetch(const sass::TwinLayout& layout, std::span<const std::byte> parameters) {
    const shadow::AllocationMap& map = shadow::Allocations();
    for (const sass::Root& root : layout.roots) {
      if (root.kind == sass::Root::Kind::kParameter) map.Prefetch(WordAt(parameters, root.place));
    }
    if (!layout.mirror_offset) return;
    map.figures().regions.EachCandidate(parameters,
                                        [&](size_t /*at*/, Address word) { map.Prefetch(word); });
  }

  Address Value(sass::RootId root) const { return roots_[root].value; }
  const std::optional<shadow::Range>& RangeOf(sass::RootId root) const {
    return roots_[root].range;
  }

  // Adds to `footprint` the operand that the class certainly goes by, if there is one.
  ClassRanges Resolve(const sass::TwinLayout::Class& each, Footprint& footprint) const {
    const sass::Lineage& lineage = each.lineage;
    if (const Found* pointer = OnlyPointerOfSum(lineage)) {
      footprint.Add(pointer->value, *pointer->range, each.kinds);
      return {.ranges = {*pointer->range}, .count = 1};
    }
    ClassRanges found;
    for (const sass::RootId root : lineage.added) {
      if (RangeOf(root)) found.Add(*RangeOf(root), each.range_count);
    }
    const auto live = [&](sass::RootId root) { return RangeOf(root).has_value(); };
    const auto anchors = [&](sass::RootId root) {
      return roots_[root].kind == sass::Root::Kind::kDriver || live(root);
    };
    const auto could_point = [&](sass::RootId root) {
      const auto& [value, range, kind] = roots_[root];
      return kind != sass::Root::Kind::kParameter || range || shadow::Allocations().MayHold(value);
    };
    // As a null pointer is, for an operand that this launch goes without. A plain read through a
    // word that is nowhere near an allocation, such as a seed, cannot concern one either.
    const bool only_reads = !each.kinds.changes() && !each.kinds.strong;
    const auto is_number = [&](sass::RootId root) {
      return roots_[root].kind == sass::Root::Kind::kParameter &&
             (!CouldBePointer(Value(root)) ||
              (only_reads && !shadow::Allocations().MayHold(Value(root))));
    };
    const auto is_indexed = [&](sass::RootId root) {
      return roots_[root].kind == sass::Root::Kind::kIndexed;
    };
    const auto picks = [&] {
      return each.indexed_root ||
             (!lineage.loaded && lineage.subtracted.empty() &&
              std::ranges::all_of(
                  lineage.paths,
                  [&](const auto& path) { return std::ranges::any_of(path, is_indexed); }) &&
              each.has_indexed_roots);
    };
    // With a pointer subtracted, the others may be mere terms of a distance.
    found.certain = found.certain && std::ranges::none_of(lineage.subtracted, could_point) &&
                    std::ranges::all_of(lineage.paths, [&](const auto& path) {
                      return std::ranges::any_of(path, anchors);
                    });
    if (found.certain && found.count == 1) {
      const sass::RootId root = *std::ranges::find_if(lineage.added, live);
      footprint.Add(Value(root), *RangeOf(root), each.kinds);
    } else if (found.certain ? found.count > 1 : picks()) {
      footprint.AddPicked(each.kinds);
      if (!found.certain && lineage.loaded) footprint.AddUnknown(each.kinds);
    } else if (!found.certain && (lineage.loaded || lineage.added.empty() ||
                                  !std::ranges::all_of(lineage.added, is_number))) {
      footprint.AddUnknown(each.kinds);
    }
    return found;
  }

  static Address ValueOf(const sass::Root& root, size_t id, std::span<const Address> variables,
                         std::span<const std::byte> parameters) {
    if (root.kind == sass::Root::Kind::kParameter) return WordAt(parameters, root.place);
    return root.kind == sass::Root::Kind::kVariable ? variables[id] : Address();
  }

 private:
  struct Found {
    Address value;
    std::optional<shadow::Range> range;
    sass::Root::Kind kind;
  };

  // Nearly every class is one pointer plus numbers.
  const Found* OnlyPointerOfSum(const sass::Lineage& lineage) const {
    if (!lineage.subtracted.empty() || lineage.paths.size() != 1 ||
        lineage.paths.front().size() != lineage.added.size())
      return nullptr;
    const Found* pointer = nullptr;
    for (const sass::RootId root : lineage.added) {
      if (roots_[root].range && std::exchange(pointer, &roots_[root]) != nullptr) return nullptr;
    }
    return pointer;
  }

  absl::InlinedVector<Found, 32> roots_;
};

}  // namespace cushadow::launch
