#include "launch/bounds.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "sass/tensor_map.h"

namespace cushadow::launch {
namespace {

using Form = sass::TwinLayout::Slot::Form;
using shadow::Range;

bool CrossesWords(Range range) {
  return range.begin < range.end && (range.begin ^ (range.end - 1)) >> 32 != 0;
}

class Filler {
 public:
  Filler(const BoundsRequest& request, std::span<std::byte> parameters)
      : request_(request),
        layout_(request.layout),
        parameters_(parameters),
        roots_(layout_, request.variable_roots, parameters, request.find) {}

  Filled Fill(abi::LaunchHeader& header) {
    header.shared = {0, request_.shared_limit};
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
    return request_.map.MayHold(value) ? request_.find(value) : std::nullopt;
  }

  ClassRanges Resolve(const sass::TwinLayout::Class& each) {
    ClassRanges found = roots_.Resolve(each, operands_);
    // A base that points at nothing may be shifted out of a tensor on purpose. A guess at which
    // only saves trips through the slow path.
    for (const sass::RootId root : each.lineage.added) {
      if (found.certain || found.count == each.range_count) break;
      if (roots_.RangeOf(root) || !CouldBePointer(roots_.Value(root))) continue;
      if (const std::optional<Range> near = request_.map.Nearest(roots_.Value(root));
          near && (near->denials & request_.denials) == 0)
        found.Add(*near, each.range_count);
    }
    return found;
  }

  // What only looks like a tensor map is never used as one.
  void MarkFittingMaps(uint32_t table) {
    EachTensorMap(layout_, parameters_, [&](uint32_t at, const sass::TensorMap& map) {
      const std::optional<Range> range = Find(map.base);
      const bool fits = FitsIn(map, range);
      parameters_[table + at / sizeof map] = std::byte{fits};
      if (fits) AddOperand(map.base, *range, operands_);
    });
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
  const Roots roots_;
};

}  // namespace

Filled FillBounds(const BoundsRequest& request, std::span<std::byte> parameters,
                  abi::LaunchHeader& header) {
  return Filler(request, parameters).Fill(header);
}

}  // namespace cushadow::launch
