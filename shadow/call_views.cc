#include "shadow/call_views.h"

#include <algorithm>

namespace cushadow::shadow {

std::optional<StorageViews> StorageViews::Of(const Call& call, Range storage) {
  const auto inside = [&](Address address) { return storage.Contains(address); };
  if (!call.complete || std::ranges::any_of(call.addresses, inside)) return std::nullopt;
  StorageViews views;
  views.storage_ = storage;
  for (const report::View& view : call.views) {
    if (!inside(view.data)) continue;
    if (view.shape.Elements() == 0) return std::nullopt;  // It is an output that has yet to grow.
    const report::Runs& runs = views.runs_.emplace_back(view);
    if (runs.count() == 1 && runs.hull().begin <= storage.begin && runs.hull().end >= storage.end)
      return std::nullopt;
  }
  return views.runs_.empty() ? std::nullopt : std::optional(std::move(views));
}

std::optional<Range> StorageViews::HullAround(Address pointer) const {
  std::optional<Range> hull;
  for (const report::Runs& runs : runs_) {
    const auto [begin, end] = runs.hull();
    if (pointer < begin || pointer > end) continue;
    hull = Range{std::max(std::min(begin, hull ? hull->begin : begin), storage_.begin),
                 std::min(std::max(end, hull ? hull->end : end), storage_.end), storage_.denials};
  }
  return hull;
}

bool StorageViews::HasGaps() const {
  return std::ranges::any_of(runs_, [](const report::Runs& runs) { return runs.count() > 1; });
}

uint64_t StorageViews::Rows() const {
  uint64_t count = 0;
  for (const report::Runs& runs : runs_) count += runs.count();
  return count;
}

std::optional<Range> StorageViews::From(Address address) const {
  // Views that fill each other's gaps would otherwise be followed row by row to their end.
  constexpr int kMostJoins = 64;
  std::optional<Range> found;
  for (const report::Runs& runs : runs_) {
    const std::optional<report::Runs::Run> run = runs.From(address);
    if (run && (!found || run->begin < found->begin))
      found = Range{run->begin, run->end, storage_.denials};
  }
  if (!found || found->begin >= storage_.end) return std::nullopt;
  for (int joins = 0; joins < kMostJoins; ++joins) {
    const Address end = found->end;
    for (const report::Runs& runs : runs_) {
      if (runs.Hold(found->end)) found->end = runs.From(found->end)->end;
    }
    if (found->end == end) break;
  }
  return Range{std::max(found->begin, storage_.begin), std::min(found->end, storage_.end),
               storage_.denials};
}

std::optional<Range> StorageViews::MiddleOf(Range hull, uint64_t ends) const {
  const std::optional<Range> first = From(hull.begin);
  const std::optional<Range> second = first ? From(first->end) : std::nullopt;
  if (!second || hull.end - hull.begin <= 2 * ends) return std::nullopt;
  const Range middle{std::max(hull.begin + ends, second->begin), hull.end - ends, hull.denials};
  return middle.begin < middle.end ? std::optional(middle) : std::nullopt;
}

std::optional<Range> StorageViews::FirstOutside(Range range) const {
  while (range.begin < range.end) {
    const std::optional<Range> next = From(range.begin);
    if (!next) return range;
    if (next->begin > range.begin) return Range{range.begin, std::min(next->begin, range.end)};
    if (next->end <= range.begin) return range;  // Past the storage.
    range.begin = next->end;
  }
  return std::nullopt;
}

bool StorageViews::Touches(Range range) const {
  const std::optional<Range> next = From(range.begin);
  return next && next->begin < range.end;
}

std::vector<Range> StorageViews::Listed(Address address, size_t most) const {
  std::vector<Range> ranges;
  Address at = Rows() <= most ? storage_.begin : address;
  for (size_t steps = 0; steps < most && at < storage_.end; ++steps) {
    const std::optional<Range> next = From(at);
    if (!next) break;
    if (!ranges.empty() && next->begin <= ranges.back().end) {
      ranges.back().end = next->end;
    } else {
      ranges.push_back(*next);
    }
    at = next->end;
  }
  return ranges;
}

}  // namespace cushadow::shadow
