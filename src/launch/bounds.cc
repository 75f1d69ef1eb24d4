#include "launch/bounds.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/inlined_vector.h"

namespace cushadow::launch {
namespace {

using Kind = sass::Root::Kind;
using shadow::Range;

// Sizes, strides and flags lie outside; looking them up would be wasted time.
bool CouldBePointer(uint64_t value) { return value >= 1 << 20 && value < uint64_t{1} << 57; }

bool CrossesWords(Range range) {
  return range.begin < range.end && (range.begin ^ (range.end - 1)) >> 32 != 0;
}

uint64_t WordAt(std::span<const std::byte> parameters, size_t offset) {
  uint64_t word = 0;
  std::memcpy(&word, parameters.data() + offset, sizeof word);
  return word;
}

struct ClassRanges {
  std::array<Range, abi::kMaxRanges> ranges{};
  uint32_t count = 0;
  bool certain = true;  // Nothing outside them is legal.

  void Add(Range range, uint32_t capacity) {
    if (std::find(ranges.begin(), ranges.begin() + count, range) != ranges.begin() + count) return;
    if (count < capacity) {
      ranges[count++] = range;
    } else {
      certain = false;
    }
  }
};

class Filler {
 public:
  Filler(const sass::TwinLayout& layout, std::span<const uint64_t> variable_roots,
         const shadow::AllocationMap::View& map, std::span<std::byte> parameters)
      : layout_(layout),
        variable_roots_(variable_roots),
        map_(map),
        parameters_(parameters),
        roots_(layout.roots.size()) {}

  Filled Fill() {
    absl::InlinedVector<ClassRanges, 16> classes;
    Filled filled{.fastest = {.all_slow = layout_.variant.all_slow}};
    for (const sass::TwinLayout::Class& each : layout_.classes) {
      const ClassRanges& found = classes.emplace_back(Resolve(each));
      filled.searches |= !found.certain;
      filled.fastest.wide |= std::ranges::any_of(found.ranges, CrossesWords);
      if (each.has_indexed_roots && found.certain)
        filled.fastest.anchored |= sass::Variant::Bit(classes.size() - 1);
      for (uint32_t rank = 0; rank < each.range_count; ++rank) {
        abi::Bounds bounds = abi::kNothing;
        if (rank < found.count) bounds = {found.ranges[rank].begin, found.ranges[rank].end};
        Put(each.ranges_offset, rank, found.certain ? bounds : abi::kSearchMap);
      }
    }
    for (size_t i = 0; i < layout_.slots.size(); ++i) {
      const sass::TwinLayout::Slot& slot = layout_.slots[i];
      const ClassRanges& found = classes[slot.class_index];
      const abi::Bounds bounds =
          slot.rank < found.count ? ForRegister(found.ranges[slot.rank], slot) : abi::kNothing;
      if (slot.alignment != 0) {
        Put(layout_.slots_offset, i, Narrowed(bounds, slot));
      } else {
        Put(layout_.slots_offset, i, bounds);
      }
    }
    if (layout_.mirror_offset) FillMirror(*layout_.mirror_offset);
    return filled;
  }

 private:
  static abi::Bounds ForRegister(Range range, const sass::TwinLayout::Slot& slot) {
    const int64_t low = static_cast<int64_t>(range.begin) - slot.first;
    const int64_t high = static_cast<int64_t>(range.end) - slot.end;
    if (low < 0 || high < low) return abi::kNothing;
    return {static_cast<uint64_t>(low), static_cast<uint64_t>(high)};
  }

  // Keeps the part that shares its upper word with the middle.
  static abi::NarrowBounds Narrowed(abi::Bounds bounds, const sass::TwinLayout::Slot& slot) {
    const uint64_t base = (bounds.low + bounds.high) / 2 >> 32 << 32;
    const int64_t mask = slot.alignment - 1;
    auto first = static_cast<int64_t>(std::max(bounds.low, base) - base);
    auto last = static_cast<int64_t>(std::min(bounds.high, base + UINT32_MAX) - base);
    first += (slot.residue - first) & mask;
    last -= (last - slot.residue) & mask;
    if (last < first) return abi::kNarrowNothing;
    const int bits = std::countr_zero(slot.alignment);
    return {-std::rotr(static_cast<uint32_t>(first), bits),
            static_cast<uint32_t>((last - first) >> bits), static_cast<uint32_t>(base >> 32)};
  }

  template <class Entry>
  void Put(uint32_t table, size_t index, Entry bounds) {
    static_assert(sizeof(Entry) == sizeof(abi::Bounds));
    std::memcpy(parameters_.data() + table + index * sizeof bounds, &bounds, sizeof bounds);
  }

  std::optional<Range> Find(uint64_t value) const {
    return CouldBePointer(value) ? map_.Find(value) : std::nullopt;
  }

  uint64_t Value(sass::RootId root) const {
    return RootValue(layout_, variable_roots_, parameters_, root);
  }

  const std::optional<Range>& RangeOf(sass::RootId root) {
    if (!roots_[root]) roots_[root] = Find(Value(root));
    return *roots_[root];
  }

  ClassRanges Resolve(const sass::TwinLayout::Class& each) {
    const sass::Lineage& lineage = each.lineage;
    ClassRanges found;
    for (const sass::RootId root : lineage.added) {
      if (const std::optional<Range>& range = RangeOf(root)) found.Add(*range, each.range_count);
    }
    const auto live = [&](sass::RootId root) { return RangeOf(root).has_value(); };
    const auto anchors = [&](sass::RootId root) {
      return layout_.roots[root].kind == Kind::kDriver || live(root);
    };
    // With a pointer subtracted, the others may be mere terms of a distance.
    found.certain = found.certain && std::ranges::none_of(lineage.subtracted, live) &&
                    std::ranges::all_of(lineage.paths, [&](const auto& path) {
                      return std::ranges::any_of(path, anchors);
                    });
    // A base that points at nothing may be shifted out of a tensor on purpose. A guess at which
    // only saves trips through the slow path.
    for (const sass::RootId root : lineage.added) {
      if (found.certain || found.count == each.range_count) break;
      if (live(root) || !CouldBePointer(Value(root))) continue;
      if (const std::optional<Range> near = map_.Nearest(Value(root)))
        found.Add(*near, each.range_count);
    }
    return found;
  }

  void FillMirror(uint32_t table) {
    for (size_t word = 0; word * 8 < layout_.original_bytes; ++word) {
      const std::optional<Range> range = Find(WordAt(parameters_, word * 8));
      Put(table, word, range ? abi::Bounds{range->begin, range->end} : abi::kSearchMap);
    }
  }

  const sass::TwinLayout& layout_;
  std::span<const uint64_t> variable_roots_;
  const shadow::AllocationMap::View& map_;
  std::span<std::byte> parameters_;
  absl::InlinedVector<std::optional<std::optional<Range>>, 64>
      roots_;  // Looked up when first needed.
};

}  // namespace

uint64_t RootValue(const sass::TwinLayout& layout, std::span<const uint64_t> variable_roots,
                   std::span<const std::byte> parameters, sass::RootId root) {
  const sass::Root& source = layout.roots[root];
  return source.kind == Kind::kParameter ? WordAt(parameters, source.place) : variable_roots[root];
}

Filled FillBounds(const sass::TwinLayout& layout, std::span<const uint64_t> variable_roots,
                  const shadow::AllocationMap::View& map, std::span<std::byte> parameters) {
  return Filler(layout, variable_roots, map, parameters).Fill();
}

}  // namespace cushadow::launch
