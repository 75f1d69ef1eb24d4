// What the rest of the library tells the two finders of races: StreamRaces and Uploads.
#pragma once

#include <optional>
#include <span>

#include "launch/races/footprint.h"
#include "launch/races/stream_races.h"

namespace cushadow::launch {

// What a launch or a replay may do beyond its footprint.
struct SideEffects {
  bool hides_order = false;      // It may wait for other work, or tell other work, unseen.
  bool writes_any_host = false;  // Or it may let the host know that an upload has ended.

  static constexpr SideEffects Unknown() { return {true, true}; }
  // `parameters` are the original's.
  static SideEffects Of(const sass::Hazards& hazards, const Footprint& footprint,
                        std::span<const std::byte> parameters);
  SideEffects& operator|=(SideEffects more) {
    return *this = {hides_order || more.hides_order, writes_any_host || more.writes_any_host};
  }
};

// Before the work at `point` is submitted.
void NoteSideEffects(SideEffects effects, const shadow::StreamOrder::Clock& point);

// Before pinned memory is freed, or written by a copy at `mark`.
void NoteHostFree(shadow::Range range);
void NoteDownload(shadow::Range range, const shadow::StreamOrder::Mark& mark);
void NoteUpload(shadow::Range source, const Evidence& copy);
// Before a kernel that reads pinned memory is submitted, and after StreamRaces has been told of it.
void NoteHostReads(const Footprint& footprint, const Evidence& kernel);

// The host has learnt that work has finished, and the program is about to. Reports what that
// settles.
void NoteFinished(const shadow::StreamOrder::Clock& point,
                  shadow::StreamOrder::Tick asked = UINT64_MAX);
void NoteFinished(const std::shared_ptr<shadow::StreamOrder::Stream>& stream,
                  shadow::StreamOrder::Tick asked);
void ReportRaces();
// For on_settled: the context is idle, whether or not the program knows.
void ReportRacesIn(const Context& idle);

}  // namespace cushadow::launch
