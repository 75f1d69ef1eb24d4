#include "launch/eager/bounds.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "launch/eager/hints.h"
#include "launch/eager/roots.h"
#include "launch/twins/parameters.h"
#include "sass/abi/tensor_map.h"

namespace cushadow::launch {
namespace {

using Form = sass::TwinLayout::Slot::Form;
using shadow::Range;

bool CrossesWords(Range range) {
  return range.begin < range.end && (range.begin.word() ^ (range.end.word() - 1)) >> 32 != 0;
}

abi::Bounds AsBounds(Range range) { return {range.begin.word(), range.end.word()}; }

abi::Bounds ForRegister(Range range, const sass::TwinLayout::Slot& slot) {
  const int64_t low = static_cast<int64_t>(range.begin.word()) - slot.first;
  const int64_t high = static_cast<int64_t>(range.end.word()) - slot.end;
  if (low < 0 || high < low) return abi::kNothing;
  return {static_cast<uint64_t>(low), static_cast<uint64_t>(high)};
}

// Keeps the part that shares its upper word with the middle.
abi::NarrowBounds Narrowed(abi::Bounds bounds, const sass::TwinLayout::Slot& slot) {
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

void FillSlot(const sass::TwinLayout& layout, size_t index, std::optional<Range> range,
              std::span<std::byte> parameters) {
  const sass::TwinLayout::Slot& slot = layout.slots[index];
  const abi::Bounds bounds = range ? ForRegister(*range, slot) : abi::kNothing;
  std::byte* place = parameters.data() + layout.slots_offset + index * sizeof bounds;
  if (slot.form == Form::kNarrow) {
    const abi::NarrowBounds narrow = Narrowed(bounds, slot);
    std::memcpy(place, &narrow, sizeof narrow);
  } else {
    std::memcpy(place, &bounds, sizeof bounds);
  }
}

class Filler {
 public:
  Filler(const BoundsRequest& request, std::span<std::byte> parameters)
      : request_(request),
        layout_(request.layout),
        parameters_(parameters),
        roots_(layout_, request.variable_roots, parameters, request.find) {}

  Filled Fill(abi::LaunchHeader& header) {
    header.shared = {layout_.shared_begin, request_.shared_limit};
    if (layout_.local_offset != 0)
      Put(layout_.local_offset, 0, abi::Bounds{0, UINT32_MAX >> abi::kSharedShift});
    // No block is traced unless the launch then asks for it.
    if (layout_.trace_offset) Put(*layout_.trace_offset, 0, abi::TraceRequest{});
    if (layout_.fitting_tensor_maps_offset)
      MarkFittingTensorMaps(*layout_.fitting_tensor_maps_offset);
    if (layout_.has_tiles && footprint_.empty()) footprint_.AddUnknown(layout_.tile_kinds);
    absl::InlinedVector<ClassRanges, 16> classes;
    Filled filled{.fastest = layout_.variant};
    filled.fastest.wide = false;  // Only these depend on the launch.
    filled.fastest.anchored = filled.fastest.held = 0;
    filled.fastest.hint_bits = request_.advice.hint_bits;
    filled.fastest.tile_hints = request_.advice.tiles;
    uint64_t certain = 0;
    for (const sass::TwinLayout::Class& each : layout_.classes) {
      const uint64_t bit = sass::Variant::Bit(classes.size());
      const ClassRanges& found = classes.emplace_back(Resolve(each, bit));
      filled.searches |= !found.certain;
      filled.must_not_hold |= found.certain && each.held;
      for (uint32_t rank = 0; rank < found.count; ++rank)
        filled.fastest.wide |= CrossesWords(found.ranges[rank]);
      if (each.has_indexed_roots && found.certain) filled.fastest.anchored |= bit;
      if (found.certain) certain |= bit;
      if (!each.indexed_root && !each.lineage.added.empty())
        filled.fastest.held |= request_.advice.classes & bit;
      for (uint32_t rank = 0; rank < each.range_count; ++rank) {
        abi::Bounds bounds = abi::kNothing;
        if (rank < found.count) bounds = AsBounds(found.ranges[rank]);
        Put(each.ranges_offset, rank, found.certain ? bounds : abi::kSearchMap);
      }
    }
    filled.fastest.held &= ~certain;
    const bool doubts = request_.views != nullptr && request_.views->doubts_tiles();
    if (layout_.hints() != 0)
      filled.must_not_hold || doubts ? FillHints(layout_, {}, 0, parameters_) : GiveHints(classes);
    for (size_t i = 0; i < layout_.slots.size(); ++i) {
      const sass::TwinLayout::Slot& slot = layout_.slots[i];
      if (slot.class_index == sass::kNoClass) {
        const int64_t begin = slot.form == Form::kShared ? 0 : layout_.shared_begin;
        const uint64_t limit = std::max<int64_t>(0, request_.shared_limit - begin - slot.end + 1);
        Put(layout_.slots_offset, i,
            abi::Bounds{limit << (slot.form == Form::kShared ? 0 : abi::kSharedShift)});
        continue;
      }
      const ClassRanges& found = classes[slot.class_index];
      FillSlot(layout_, i,
               slot.rank < found.count ? std::optional(found.ranges[slot.rank]) : std::nullopt,
               parameters_);
    }
    if (layout_.mirror_offset) FillMirror(*layout_.mirror_offset);
    filled.footprint = std::move(footprint_);
    return filled;
  }

 private:
  template <class Entry>
  void Put(uint32_t table, size_t index, Entry entry) {
    std::memcpy(parameters_.data() + table + index * sizeof entry, &entry, sizeof entry);
  }

  std::optional<Range> Find(Address value) const {
    return request_.map.MayHold(value) ? request_.find(value) : std::nullopt;
  }

  // See Seams.
  void Probe(const sass::TwinLayout::Class& each, bool across, Range& range) const {
    constexpr uint64_t kLeftOut = 64;
    const auto live = [&](sass::RootId root) { return roots_.RangeOf(root).has_value(); };
    const sass::RootId root = *std::ranges::find_if(each.lineage.added, live);
    if (layout_.roots[root].kind != sass::Root::Kind::kParameter || range.empty() ||
        std::ranges::count_if(each.lineage.added, live) != 1)
      return;
    const Address pointer = roots_.Value(root);
    const std::optional<Range> rival = request_.map.Rival(pointer, range);
    if (!rival || (rival->denials & request_.denials) != 0) return;
    if (!across) {
      range.begin = std::min(pointer + kLeftOut, range.end);
    } else if (const uint64_t some = std::min(kLeftOut, rival->end - rival->begin);
               rival->end == pointer) {
      range = {rival->begin, rival->end - some};
    } else {
      range = {rival->begin + some, rival->end};
    }
  }

  // Returns whether any range has become that of a view.
  bool Narrow(const sass::TwinLayout::Class& each, ClassRanges& found) const {
    bool narrowed = false;
    for (Range& range : std::span(found.ranges).first(found.count)) {
      std::optional<Range> hull;
      for (const sass::RootId root : each.lineage.added) {
        if (roots_.RangeOf(root) != range) continue;
        const Range own = request_.views->Narrowed(roots_.Value(root), range);
        hull = Range{std::min(own.begin, hull.value_or(own).begin),
                     std::max(own.end, hull.value_or(own).end), range.denials};
      }
      narrowed |= hull && std::exchange(range, *hull) != *hull;
    }
    return narrowed;
  }

  ClassRanges Resolve(const sass::TwinLayout::Class& each, uint64_t bit) {
    const bool across = (request_.seams.across & bit) != 0;
    ClassRanges found = roots_.Resolve(each, across ? doubtful_ : footprint_);
    if (across) footprint_.AddUnknown(each.kinds);
    const bool narrowed = request_.views != nullptr && found.certain && Narrow(each, found);
    if ((request_.seams.probed & bit) != 0 && found.certain && found.count == 1 && !narrowed)
      Probe(each, across, found.ranges[0]);
    // A base that points at nothing may be shifted out of a tensor on purpose. A guess at which
    // only saves trips through the slow path.
    for (const sass::RootId root : each.lineage.added) {
      if (found.certain || found.count == each.range_count) break;
      if (roots_.RangeOf(root) || !CouldBePointer(roots_.Value(root))) continue;
      std::optional<Range> near = request_.map.MayHold(roots_.Value(root))
                                      ? request_.map.Unpooled(roots_.Value(root))
                                      : std::nullopt;
      if (!near) near = request_.map.Nearest(roots_.Value(root));
      if (near && (near->denials & request_.denials) == 0) found.Add(*near, each.range_count);
    }
    return found;
  }

  // What only looks like a tensor map is never used as one.
  void MarkFittingTensorMaps(uint32_t table) {
    EachTensorMap(layout_, parameters_, [&](uint32_t at, const sass::TensorMap& tensor_map) {
      const std::optional<Range> range = Find(Address(tensor_map.base));
      const bool fits = FitsIn(tensor_map, range);
      const bool stores = layout_.tile_kinds.changes();
      const bool doubted =
          fits && request_.views != nullptr && request_.views->Doubts(tensor_map, stores, *range);
      parameters_[table + at / sizeof tensor_map] = std::byte{fits && !doubted};
      if (fits) footprint_.Add(Address(tensor_map.base), *range, layout_.tile_kinds);
    });
  }

  // The ranges that the kernel has searched for, those of its arguments, and then the newest.
  void GiveHints(std::span<const ClassRanges> classes) {
    const std::span<const Range> advised = request_.advice.hints;
    const size_t noted = std::min<size_t>(request_.advice.noted, layout_.hints() - 1);
    absl::InlinedVector<Range, 16> hints(advised.begin(),
                                         advised.begin() + static_cast<ptrdiff_t>(noted));
    const auto add = [&](Range range) {
      if (hints.size() + 1 < layout_.hints() && !range.empty() &&
          (range.denials & request_.denials) == 0 && std::ranges::count(hints, range) == 0)
        hints.push_back(range);
    };
    for (const ClassRanges& found : classes)
      std::ranges::for_each(std::span(found.ranges).first(found.certain ? 0 : found.count), add);
    std::ranges::for_each(advised.subspan(noted), add);
    FillHints(layout_, hints, noted, parameters_);
  }

  void FillMirror(uint32_t table) {
    const size_t words = (layout_.original_bytes + 7) / 8;
    for (size_t word = 0; word < words; ++word) Put(table, word, abi::kSearchMap);
    const auto fill = [&](size_t at, Address pointer) {
      std::optional<Range> range = request_.find(pointer);
      if (range && request_.views != nullptr) range = request_.views->Narrowed(pointer, *range);
      if (range) Put(table, at / 8, AsBounds(*range));
    };
    request_.map.regions().EachCandidate(parameters_.first(words * 8), fill);
  }

  const BoundsRequest& request_;
  const sass::TwinLayout& layout_;
  std::span<std::byte> parameters_;
  Footprint footprint_;
  Footprint doubtful_;  // Of the classes that have gone across a seam.
  const Roots roots_;
};

}  // namespace

Filled FillBounds(const BoundsRequest& request, std::span<std::byte> parameters,
                  abi::LaunchHeader& header) {
  return Filler(request, parameters).Fill(header);
}

void WithholdFastBounds(const sass::TwinLayout& layout, std::span<const Address> variable_roots,
                        uint64_t prefix, uint64_t least, std::span<std::byte> parameters) {
  for (size_t i = 0; i < layout.slots.size(); ++i) {
    const sass::TwinLayout::Slot& slot = layout.slots[i];
    if (slot.class_index == sass::kNoClass) continue;
    const sass::TwinLayout::Class& each = layout.classes[slot.class_index];
    const uint32_t at = each.ranges_offset + slot.rank * sizeof(abi::Bounds);
    Range range{WordAt(parameters, at), WordAt(parameters, at + offsetof(abi::Bounds, high))};
    if (range.end <= range.begin) continue;
    Address pointer = range.begin;
    for (const sass::RootId id : each.lineage.added) {
      const Address value = Roots::ValueOf(layout.roots[id], id, variable_roots, parameters);
      if (range.Contains(value)) pointer = value;
    }
    if (!each.kinds.writes && range.end - pointer < least) continue;
    range.begin = pointer + std::min(prefix, range.end - pointer);
    FillSlot(layout, i, range, parameters);
  }
  // The slow path goes by the mirror too, so it asks the host about these.
  for (size_t word = 0; layout.mirror_offset && word * 8 < layout.original_bytes; ++word) {
    const size_t at = *layout.mirror_offset + word * sizeof(abi::Bounds);
    const Range range{WordAt(parameters, at), WordAt(parameters, at + offsetof(abi::Bounds, high))};
    const Address pointer = WordAt(parameters, word * 8);
    if (!range.Contains(pointer)) continue;
    const uint64_t low = (pointer + std::min(prefix, range.end - pointer)).word();
    std::memcpy(&parameters[at], &low, sizeof low);
  }
  if (layout.fitting_tensor_maps_offset)
    std::ranges::fill(
        parameters.subspan(*layout.fitting_tensor_maps_offset, layout.TensorMapPlaces()),
        std::byte{0});
}

}  // namespace cushadow::launch
