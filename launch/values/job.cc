#include "launch/values/job.h"

#include <algorithm>
#include <cstring>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "launch/coverage/coverage.h"
#include "launch/races/stream_races.h"
#include "launch/twins/parameters.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

using shadow::Range;

Range Hull(Range a, Range b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

// A change of type or layout computes nothing, though its kernel may.
bool IsCopyingOperator(report::NameId id) {
  constexpr std::array<std::string_view, 6> kNames{"aten::to",    "aten::_to_copy",   "aten::copy_",
                                                   "aten::clone", "aten::contiguous", "aten::cat"};
  return id != report::NameId::kNone && std::ranges::count(kNames, report::NameOf(id)) != 0;
}

std::optional<Region> RegionOf(const Operand& operand, const report::Allocation* recorded,
                               int device) {
  const shadow::MapView map;
  const std::optional<shadow::Block> block = map.BlockAround(operand.begin);
  if (!block) return std::nullopt;
  const report::Allocation* tensor = recorded != nullptr ? recorded : map.TensorAt(operand.pointer);
  const Range reach{operand.begin, operand.end};
  Region region{reach, reach, operand.kinds, *block};
  if (tensor != nullptr && reach.begin <= tensor->begin && tensor->end() <= reach.end) {
    region.range = {tensor->begin, tensor->end()};
    region.allocation = *tensor;
  }
  using enum report::Memory;
  // A pointer into one mapping of a reservation may reach the others.
  const bool sparse = block->memory == kVirtual && block->whole() &&
                      map.ReservationOf(reach.begin).value_or(reach) != reach;
  region.on_device =
      !sparse && region.allocation.device == device &&
      (block->memory == kDevice || block->memory == kPooled || block->memory == kVariable ||
       (block->memory == kVirtual && !block->rights.shared));
  return region;
}

// The call's view tells the type better than the allocation, and in a graph's pool the place too.
void GoByViews(const shadow::Call* call, Address pointer, Region& region) {
  if (const std::optional<report::Shape> shape = report::ShapeOf(region.allocation.shape))
    region.type = TypeOf(*shape);
  if (call == nullptr) return;
  const auto view = std::ranges::find(call->views, pointer, &report::View::data);
  if (view == call->views.end() || view->shape.Elements() == 0) return;
  const auto [begin, end] = report::Runs(*view).hull();
  if (region.reach.begin <= begin && end <= region.reach.end && !region.allocation.tensor &&
      region.allocation.memory != report::Memory::kVariable)
    region.range = {begin, end};
  if (region.type == ElementType::kUnknown || (region.range == Range{begin, end}))
    region.type = TypeOf(view->shape);
}

void Merge(Region region, std::vector<Region>& regions) {
  const auto overlaps = [&](const Region& each) {
    return each.range.begin < region.range.end && region.range.begin < each.range.end;
  };
  size_t place = regions.size();
  for (auto other = std::ranges::find_if(regions, overlaps); other != regions.end();
       other = std::ranges::find_if(regions, overlaps)) {
    if (other->bytes() >= region.bytes()) region.allocation = other->allocation;
    if (other->type != region.type) region.type = ElementType::kUnknown;
    region.range = Hull(region.range, other->range);
    region.reach = Hull(region.reach, other->reach);
    region.kinds |= other->kinds;
    region.on_device &= other->on_device;
    place = std::min<size_t>(place, other - regions.begin());
    regions.erase(other);
  }
  regions.insert(regions.begin() + static_cast<ptrdiff_t>(std::min(place, regions.size())), region);
}

// All that the bounds of a class may admit without a search.
void AddRootRanges(const Twin& twin, std::span<const std::byte> parameters, Footprint& all) {
  const sass::TwinLayout& layout = twin.layout();
  const shadow::MapView map;
  for (const sass::TwinLayout::Class& each : layout.classes) {
    for (const sass::RootId id : each.lineage.added) {
      const sass::Root& root = layout.roots[id];
      Address word;
      if (root.kind == sass::Root::Kind::kParameter) word = WordAt(parameters, root.place);
      if (root.kind == sass::Root::Kind::kVariable) word = twin.variable_roots()[id];
      if (!CouldBePointer(word)) continue;
      if (const std::optional<Range> range = map.Find(word)) {
        all.Add(word, *range, each.kinds);
      } else if (const std::optional<Range> near = map.Nearest(word)) {
        all.Add(near->begin, *near, each.kinds);
      }
    }
  }
}

}  // namespace

void Job::AddOperands(const Footprint& footprint, std::optional<Recorded> recorded) {
  only_copies |= IsCopyingOperator(work.activity.operator_name);
  for (const Operand& operand : footprint) {
    std::optional<Region> region =
        RegionOf(operand, recorded ? (*recorded)(operand.pointer) : nullptr, work.device);
    if (!region) {
      writes_unknown |= operand.kinds.changes();
      continue;
    }
    GoByViews(call.get(), operand.pointer, *region);
    Merge(*region, regions);
  }
}

void Job::TrustArguments(const sass::TwinLayout& layout, const Searches& so_far) {
  const auto may_go_by_argument = [](const sass::TwinLayout::Class& each) {
    return !each.held && !each.has_indexed_roots && !each.lineage.added.empty();
  };
  if (!layout.has_tiles && std::ranges::all_of(layout.classes, may_go_by_argument) &&
      !so_far.Any(context->host_page()))
    trusted = &so_far;
}

void Job::AddKernel(const Twin& twin, const Footprint& footprint,
                    std::span<const std::byte> parameters, std::optional<Recorded> recorded) {
  const sass::TwinLayout& layout = twin.layout();
  const sass::AccessKinds unknown = trusted != nullptr ? sass::AccessKinds() : footprint.unknown();
  reads_unknown = unknown.reads || unknown.atomic;
  writes_unknown = unknown.changes() || layout.hazards.acts_outside;
  acts_outside = layout.hazards.acts_outside;
  may_wait = layout.hazards.polls || acts_outside;

  Footprint all = footprint.picks() ? WithPicked(footprint, parameters) : footprint;
  if (trusted != nullptr) AddRootRanges(twin, parameters, all);
  // Reads whose origin is not known mostly go by an argument all the same.
  for (size_t at = 0; reads_unknown && at + 8 <= parameters.size(); at += 8) {
    const Address word = WordAt(parameters, at);
    const std::optional<Range> range = shadow::MapView().Find(word);
    if (range && std::ranges::count(all, word, &Operand::pointer) == 0)
      all.Add(word, *range, {.reads = true});
  }
  // An entry of an array may be the end of its tensor, or a base that is shifted out of it.
  for (size_t at = 0; footprint.picked().changes() && at + 8 <= parameters.size(); at += 8) {
    const shadow::MapView map;
    const Address word = WordAt(parameters, at);
    if (!map.MayHold(word) || map.Find(word)) continue;
    if (const std::optional<Range> near = map.Nearest(word))
      all.Append({near->begin, near->begin, near->end, footprint.picked()});
  }
  // A pointer at a seam may turn out to be meant for the other side.
  for (const Operand& each : Footprint(all)) {
    if (!each.kinds.changes()) continue;
    if (const auto rival = shadow::MapView().Rival(each.pointer, {each.begin, each.end}))
      all.Append({rival->begin, rival->begin, rival->end, each.kinds});
  }
  AddOperands(all, recorded);

  for (const sass::Parameter& each : layout.parameters) {
    uint64_t value = 0;
    // An empty functor is a byte that nothing has set.
    if (each.bytes > sizeof value || !each.is_named) continue;
    std::memcpy(&value, &parameters[each.offset], each.bytes);
    scalars = absl::HashOf(scalars, value >> 32 != 0 && CouldBePointer(Address(value)) ? 0 : value);
  }
}

void NoteUnfollowed(const Job& job, std::string_view why) {
  TheCoverage().CountPartlyChecked(job.name(),
                                   absl::StrCat("unwritten memory was not followed, since ", why));
}

}  // namespace cushadow::launch
