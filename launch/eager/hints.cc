#include "launch/eager/hints.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "absl/container/inlined_vector.h"

namespace cushadow::launch {
namespace {

using shadow::Range;
using Numbers = absl::InlinedVector<uint32_t, 64>;

uint32_t KeyOf(Address address) {
  return static_cast<uint32_t>(address.word() >> abi::kHintKeyShift);
}

template <class Entry>
void Put(std::span<std::byte> parameters, uint32_t table, size_t index, Entry entry) {
  std::memcpy(&parameters[table + index * sizeof entry], &entry, sizeof entry);
}

// Returns the place that each range got.
Numbers FillSorted(const sass::TwinLayout& layout, std::span<const Range> ranges,
                   std::span<std::byte> parameters) {
  Numbers order(ranges.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](uint32_t each) { return KeyOf(ranges[each].begin); });
  Numbers places(ranges.size());
  const uint32_t unused = layout.hints() - ranges.size();
  for (uint32_t place = 0; place < layout.hints(); ++place) {
    uint32_t first = 0;
    uint32_t last = 0;
    abi::Bounds bounds = abi::kSearchMap;
    if (place >= unused) {
      const Range& range = ranges[order[place - unused]];
      places[order[place - unused]] = place;
      first = KeyOf(range.begin);
      last = KeyOf(range.end - 1);
      bounds = {range.begin.word(), range.end.word() - layout.hint_end};
    }
    Put(parameters, layout.hints_offset, place, first);
    // A range's keys may wrap around.
    Put(parameters, layout.LastKeysOffset(), place, last < first ? UINT32_MAX : last);
    Put(parameters, layout.HintBoundsOffset(), place, bounds);
  }
  return places;
}

// The finest granule at which these ranges fill less than half of the cells.
int GranuleBits(std::span<const Range> ranges, uint32_t cells) {
  constexpr uint64_t kLeastDistance = 512;  // Between allocations.
  uint64_t bytes = kLeastDistance;
  for (const Range& each : ranges) bytes += std::max(kLeastDistance, each.end - each.begin);
  const int bits = std::bit_width(bytes / (cells / 4)) - 1;
  return std::clamp(bits, abi::kHintKeyShift, 32 - std::countr_zero(cells));
}

void FillCells(const sass::TwinLayout& layout, std::span<const Range> ranges, size_t used,
               const Numbers& places, std::span<std::byte> parameters) {
  Numbers cells(layout.hint_cells());
  const int bits = GranuleBits(used != 0 ? ranges.first(used) : ranges, cells.size());
  const auto offer = [&](uint64_t granule, size_t range) {
    uint32_t& cell = cells[granule & (cells.size() - 1)];
    const bool crosses = (ranges[range].begin.word() ^ ranges[range].end.word()) >> 32 != 0;
    if (cell == 0 && !crosses) cell = places[range] * sizeof(abi::Bounds);
  };
  size_t steps_left = 2 * cells.size();
  for (const auto& [first, end] : {std::pair<size_t, size_t>(0, used), {used, ranges.size()}}) {
    // Most pointers are to the start of their range.
    for (size_t i = first; i < end; ++i) offer(ranges[i].begin.word() >> bits, i);
    for (size_t i = first; i < end; ++i) {
      for (uint64_t granule = (ranges[i].begin.word() >> bits) + 1;
           granule << bits < ranges[i].end.word() && steps_left != 0; ++granule, --steps_left)
        offer(granule, i);
    }
  }
  std::memcpy(&parameters[layout.hint_cells_offset], cells.data(), cells.size() * sizeof cells[0]);
  Put<uint32_t>(parameters, layout.HintShiftOffset(), 0, bits - std::countr_zero(sizeof cells[0]));
}

}  // namespace

void FillHints(const sass::TwinLayout& layout, std::span<const Range> ranges, size_t used,
               std::span<std::byte> parameters) {
  const Numbers places = FillSorted(layout, ranges, parameters);
  if (layout.hint_cells_offset != 0) FillCells(layout, ranges, used, places, parameters);
}

}  // namespace cushadow::launch
