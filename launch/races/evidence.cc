#include "launch/races/evidence.h"

#include <algorithm>

#include "launch/monitor/posts.h"

namespace cushadow::launch {
namespace {

using report::Operation;
using shadow::Range;

// A touch, or one run of a copy.
struct Piece {
  Range range;
  Operation operation;
  const sass::TwinLayout::SlowSite* site = nullptr;

  uint64_t bytes() const { return range.end - range.begin; }
  report::Access Access() const {
    report::Access access{operation, range.begin, bytes()};
    if (site != nullptr) AddSource(site->place, access);
    // A volatile load need only begin inside its allocation, so its witness is of one byte.
    if (site != nullptr && site->form.space == sass::MemoryAccess::Space::kGlobal)
      access.bytes = site->form.bytes;
    access.thread_is_known = false;
    return access;
  }
};

Piece PieceOf(const Evidence& kernel, const Evidence::Touch& touch) {
  using enum sass::MemoryAccess::Kind;
  const sass::TwinLayout::SlowSite& site = *touch.site;
  // A loop around a compare-and-swap begins with a plain load.
  const bool atomic =
      site.form.kind == kAtomic || (site.form.kind == kLoad && site.class_index != sass::kNoClass &&
                                    kernel.twin->layout().classes[site.class_index].kinds.atomic);
  const Operation plain = site.form.kind == kLoad ? Operation::kRead : Operation::kWrite;
  return {{touch.begin, touch.begin + touch.bytes}, atomic ? Operation::kAtomic : plain, &site};
}

bool AtomicRacesWith(const Piece& atomic, const Piece& plain) {
  // A copy of one word looks at a counter on purpose.
  if (plain.site == nullptr && plain.operation == Operation::kRead && plain.bytes() <= 8)
    return false;
  // An atomic on a small element takes in the rest of its word, and leaves that as it is.
  return plain.range.begin <= atomic.range.begin && atomic.range.end <= plain.range.end;
}

bool Race(const Piece& earlier, const Piece& later, bool dependent) {
  if (earlier.operation == later.operation && earlier.operation != Operation::kWrite) return false;
  if (dependent && !(earlier.site->form.kinds.late && later.site->form.kinds.early)) return false;
  const auto is_volatile = [](const Piece& each) {
    return each.site != nullptr && each.site->form.kinds.strong &&
           each.operation != Operation::kAtomic;
  };
  if (is_volatile(earlier) || (is_volatile(later) && !dependent)) return false;
  if (earlier.operation == Operation::kAtomic) return AtomicRacesWith(earlier, later);
  return later.operation != Operation::kAtomic || AtomicRacesWith(later, earlier);
}

// Visits those that overlap `range`, until `visit` returns true. Returns whether it did.
bool AnyPiece(const Evidence& evidence, Range range, auto visit) {
  constexpr int kMostRuns = 1 << 16;
  for (const Evidence::CopySide& side : evidence.sides) {
    std::optional<report::Runs::Run> run = side.runs.From(range.begin);
    for (int i = 0; run && run->begin < range.end && i < kMostRuns; ++i) {
      if (visit(Piece{{run->begin, run->end}, side.writes ? Operation::kWrite : Operation::kRead}))
        return true;
      run = side.runs.From(run->end);
    }
  }
  auto touch = std::ranges::lower_bound(
      evidence.touches, range.begin - abi::Witness::kLongestExtent, {}, &Evidence::Touch::begin);
  for (; touch != evidence.touches.end() && touch->begin < range.end; ++touch) {
    if (touch->begin + touch->bytes > range.begin && visit(PieceOf(evidence, *touch))) return true;
  }
  return false;
}

}  // namespace

void Evidence::AddSide(Range range, bool writes) {
  const report::View view{.data = range.begin,
                          .shape = {"", 1, {static_cast<int64_t>(range.end - range.begin)}, {1}}};
  if (range.begin < range.end && view.shape.IsSound())
    sides.push_back({report::Runs(view), writes});
}

std::optional<Clash> FindClash(const Evidence& earlier, const Evidence& later, Range range,
                               bool dependent) {
  // A kernel has few pieces, and a copy may have very many.
  const bool swapped = !earlier.twin && later.twin;
  std::optional<Clash> clash;
  AnyPiece(swapped ? later : earlier, range, [&](const Piece& one) {
    const Range part{std::max(one.range.begin, range.begin), std::min(one.range.end, range.end)};
    return AnyPiece(swapped ? earlier : later, part, [&](const Piece& other) {
      const Piece& first = swapped ? other : one;
      const Piece& second = swapped ? one : other;
      if (Race(first, second, dependent))
        clash = {std::max(part.begin, other.range.begin), first.Access(), second.Access()};
      return clash.has_value();
    });
  });
  return clash;
}

}  // namespace cushadow::launch
