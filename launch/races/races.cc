#include "launch/races/races.h"

#include "launch/monitor/findings.h"
#include "launch/races/downloads.h"
#include "launch/races/uploads.h"
#include "launch/twins/parameters.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

void ReportEach(const std::vector<report::Finding>& findings) {
  for (const report::Finding& each : findings) ReportFinding(each);
}

bool HostCanReach(shadow::MapView& map, Address pointer) {
  const std::optional<shadow::Range> range = map.Find(pointer);
  const shadow::Allocation* owner = range ? map.Owner(range->begin) : nullptr;
  return owner != nullptr &&
         (owner->memory == report::Memory::kPinned || owner->memory == report::Memory::kManaged ||
          owner->memory == report::Memory::kImported);
}

bool HasHostPointer(std::span<const std::byte> parameters) {
  shadow::MapView map;
  bool found = false;
  map.EachPointer(parameters, [&](size_t /*at*/, Address word, shadow::Range /*range*/) {
    found = found || HostCanReach(map, word);
  });
  return found;
}

}  // namespace

SideEffects SideEffects::Of(const sass::Hazards& hazards, const Footprint& footprint,
                            std::span<const std::byte> parameters) {
  if (hazards.launches_kernels) return Unknown();
  SideEffects effects;
  const sass::AccessKinds picked = footprint.picked();
  const sass::AccessKinds unknown = footprint.unknown();
  effects.writes_any_host =
      unknown.changes() ||
      (picked.changes() && (!TheUploads().any() || HasHostPointer(parameters)));
  if (!OrdersItself(hazards)) return effects;
  bool flags_are_known = !picked.strong && !unknown.strong;
  {
    shadow::MapView map;
    for (const Operand& each : footprint)
      flags_are_known &= !each.kinds.strong || !HostCanReach(map, each.pointer);
  }
  // A kernel that also signals usually talks only to itself. If not, its flag has another user.
  const bool waits = hazards.polls && (!flags_are_known || !hazards.signals);
  effects.hides_order = waits || !flags_are_known;
  effects.writes_any_host |= waits;
  return effects;
}

void NoteSideEffects(SideEffects effects, const shadow::StreamOrder::Clock& point) {
  if (effects.hides_order || effects.writes_any_host) TheDownloads().Release();
  if (effects.hides_order) TheStreamRaces().NoteHiddenOrder(point);
  if (effects.writes_any_host) ReportEach(TheUploads().NoteWriter(point, std::nullopt));
}

void NoteHostFree(shadow::Range range) {
  TheDownloads().Release(range);
  ReportEach(TheUploads().BeforeFree(range));
}

void NoteDownload(shadow::Range range, const shadow::StreamOrder::Mark& mark) {
  ReportEach(TheUploads().NoteWriter({mark}, range));
}

void NoteUpload(shadow::Range source, const Evidence& copy) {
  std::optional<report::Allocation> allocation;
  {
    shadow::MapView map;
    const std::optional<shadow::Range> range = map.Find(source.begin);
    const shadow::Allocation* owner = range ? map.Owner(range->begin) : nullptr;
    if (owner != nullptr && source.end <= range->end) allocation = *owner;
  }
  if (allocation) ReportEach(TheUploads().Add(source, *allocation, copy));
}

void NoteHostReads(const Footprint& footprint, const Evidence& kernel) {
  const auto is_pinned = [](const Operand& operand) {
    shadow::MapView map;
    const shadow::Allocation* owner = map.Owner(operand.begin);
    return owner != nullptr && owner->memory == report::Memory::kPinned;
  };
  for (const Operand& each : footprint) {
    if (!each.kinds.strong && each.begin <= each.pointer && each.pointer < each.end &&
        is_pinned(each))
      NoteUpload({each.pointer, each.end}, kernel);
  }
}

void NoteFinished(const shadow::StreamOrder::Clock& point, shadow::StreamOrder::Tick asked) {
  shadow::Order().Finished(point, asked);
  ReportRaces();
}

void NoteFinished(const std::shared_ptr<shadow::StreamOrder::Stream>& stream,
                  shadow::StreamOrder::Tick asked) {
  if (stream) shadow::Order().Finished(*stream, asked);
  ReportRaces();
}

void ReportRaces() {
  TheDownloads().ReleaseFinished();
  ReportEach(TheUploads().Conclude(false));
  ReportEach(TheStreamRaces().TakeFindings(nullptr));
}

void ReportRacesIn(const Context& idle) {
  TheDownloads().Release();
  ReportEach(TheUploads().Conclude(true));
  ReportEach(TheStreamRaces().TakeFindings(&idle));
}

}  // namespace cushadow::launch
