#include "launch/bounds.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "sass/tensor_map.h"

namespace cushadow::launch {
namespace {

using Kind = sass::Root::Kind;
using Form = sass::TwinLayout::Slot::Form;
using shadow::Range;

bool CrossesWords(Range range) {
  return range.begin < range.end && (range.begin ^ (range.end - 1)) >> 32 != 0;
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
  Filler(const BoundsRequest& request, std::span<std::byte> parameters)
      : request_(request),
        layout_(request.layout),
        parameters_(parameters),
        roots_(layout_.roots.size()) {}

  Filled Fill(abi::LaunchHeader& header) {
    header.shared = {0, request_.shared_limit};
    for (const sass::Root& root : layout_.roots) {
      const uint64_t value = root.kind == Kind::kParameter ? WordAt(parameters_, root.place) : 0;
      if (CouldBePointer(value)) request_.map.Prefetch(value);
    }
    if (layout_.fitting_maps_offset) MarkFittingMaps(*layout_.fitting_maps_offset);
    absl::InlinedVector<ClassRanges, 16> classes;
    Filled filled{.fastest = layout_.variant};
    filled.fastest.wide = false;  // Only these two depend on the launch.
    filled.fastest.anchored = 0;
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
      if (slot.class_index == sass::kNoClass) {
        const uint64_t limit = std::max<int64_t>(0, int64_t{request_.shared_limit} - slot.end + 1);
        Put(layout_.slots_offset, i,
            abi::Bounds{limit << (slot.form == Form::kShared ? 0 : abi::kSharedShift)});
        continue;
      }
      const ClassRanges& found = classes[slot.class_index];
      const abi::Bounds bounds =
          slot.rank < found.count ? ForRegister(found.ranges[slot.rank], slot) : abi::kNothing;
      if (slot.form == Form::kNarrow) {
        Put(layout_.slots_offset, i, Narrowed(bounds, slot));
      } else {
        Put(layout_.slots_offset, i, bounds);
      }
    }
    if (layout_.mirror_offset) FillMirror(*layout_.mirror_offset);
    filled.operands = std::move(operands_);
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
    return CouldBePointer(value) ? request_.find(value) : std::nullopt;
  }

  uint64_t Value(sass::RootId root) const {
    const sass::Root& source = layout_.roots[root];
    return source.kind == Kind::kParameter ? WordAt(parameters_, source.place)
                                           : request_.variable_roots[root];
  }

  const std::optional<Range>& RangeOf(sass::RootId root) {
    if (!roots_[root]) roots_[root] = Find(Value(root));
    return *roots_[root];
  }

  void AddOperand(uint64_t pointer, Range range) {
    if (range.begin != range.end && std::ranges::count(operands_, pointer, &Operand::pointer) == 0)
      operands_.push_back({pointer, range.begin});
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
    if (found.certain && found.count == 1) {
      const sass::RootId root = *std::ranges::find_if(lineage.added, live);
      AddOperand(Value(root), *RangeOf(root));
    }
    // A base that points at nothing may be shifted out of a tensor on purpose. A guess at which
    // only saves trips through the slow path.
    for (const sass::RootId root : lineage.added) {
      if (found.certain || found.count == each.range_count) break;
      if (live(root) || !CouldBePointer(Value(root))) continue;
      if (const std::optional<Range> near = request_.map.Nearest(Value(root));
          near && (near->denials & request_.denials) == 0)
        found.Add(*near, each.range_count);
    }
    return found;
  }

  // Any aligned place may hold one. What only looks like a tensor map is never used as one.
  void MarkFittingMaps(uint32_t table) {
    sass::TensorMap map{};
    for (size_t at = layout_.FirstMapPlace(); at + sizeof map <= layout_.original_bytes;
         at += sizeof map) {
      std::memcpy(&map, &parameters_[at], sizeof map);
      const std::optional<Range> range = Find(map.base);
      const bool fits = range && map.base < range->end && map.Extent() <= range->end - map.base;
      parameters_[table + at / sizeof map] = std::byte{fits};
      if (fits) AddOperand(map.base, *range);
    }
  }

  void FillMirror(uint32_t table) {
    for (size_t word = 0; word * 8 < layout_.original_bytes; ++word) {
      const std::optional<Range> range = Find(WordAt(parameters_, word * 8));
      Put(table, word, range ? abi::Bounds{range->begin, range->end} : abi::kSearchMap);
    }
  }

  const BoundsRequest& request_;
  const sass::TwinLayout& layout_;
  std::span<std::byte> parameters_;
  Operands operands_;
  absl::InlinedVector<std::optional<std::optional<Range>>, 64>
      roots_;  // Looked up when first needed.
};

}  // namespace

uint64_t WordAt(std::span<const std::byte> parameters, size_t offset) {
  uint64_t word = 0;
  std::memcpy(&word, parameters.data() + offset, sizeof word);
  return word;
}

Filled FillBounds(const BoundsRequest& request, std::span<std::byte> parameters,
                  abi::LaunchHeader& header) {
  return Filler(request, parameters).Fill(header);
}

}  // namespace cushadow::launch
