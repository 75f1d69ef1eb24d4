#include "launch/values/garbage_tracker.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "base/interned.h"
#include "base/schedule.h"
#include "launch/driver/driver.h"
#include "launch/monitor/findings.h"

namespace cushadow::launch {
namespace {

using GarbageState = Garbage::State;

constexpr ptrdiff_t kMostPieces = 64;  // Of one region.
// Later ones are from arrays of pointers, which may end in any number of stale entries.
constexpr ptrdiff_t kFixedOperands = 8;
constexpr uint32_t kTrialsToClear = 2;
constexpr uint64_t kTrialsForNewScalars = 64;

bool IsMoreThanHoles(const Garbage& garbage) {
  return garbage.computed || garbage.state == GarbageState::kOverwritten;
}

}  // namespace

bool GarbageTracker::Concerns(const Job& job) {
  ++jobs_;
  if (job.writes_unknown) {
    // These would not show a write that happens to leave the memory as it was.
    bool lost = false;
    for (Garbage& each : map_.All()) {
      if (!each.subtle && each.state != GarbageState::kOverwritten &&
          each.range.end - each.range.begin >= sizeof kPoison)
        continue;
      lost |= IsMoreThanHoles(each);
      each.Coarsen();
    }
    if (lost) NoteUnfollowed(job, "not all that it writes is known");
  }
  bool concerns = false;
  for (const Region& region : job.regions) {
    if (!map_.Cut(region.range)) NoteUnfollowed(job, "it used only a part of a result");
    const auto garbage = map_.In(region.range);
    concerns |= !garbage.empty();
    if (std::ranges::distance(garbage | std::views::take(kMostPieces)) == kMostPieces &&
        std::ranges::none_of(garbage, IsMoreThanHoles))
      map_.Set({region.range});
  }
  const auto reads_garbage = [&](const Region& each) {
    return each.reads() && !map_.In(each.range).empty();
  };
  if (concerns && job.overwrites && std::ranges::none_of(job.regions, reads_garbage) &&
      std::ranges::all_of(map_.In(*job.overwrites), [&](const Garbage& each) {
        return each.state != GarbageState::kCopied ||
               (job.overwrites->begin <= each.range.begin && each.range.end <= job.overwrites->end);
      })) {
    map_.Erase(*job.overwrites);
    return false;
  }
  return concerns;
}

void GarbageTracker::GiveUp(const Job& job, std::string_view why) {
  bool matters = false;
  for (const Region& region : job.regions) {
    for (Garbage& each : map_.In(region.range)) {
      matters |= region.reads() || IsMoreThanHoles(each);
      if (region.writes()) each.Coarsen();
    }
  }
  if (matters && !why.empty()) NoteUnfollowed(job, why);
}

void GarbageTracker::DropCopies() {
  for (Garbage& each : map_.All()) {
    if (each.state != GarbageState::kCopied) continue;
    if (each.computed && each.source && each.source->first_use)
      NoteUnfollowed({.work = *each.source->first_use}, "the program needed the GPU's memory");
    each.Coarsen();
  }
}

bool GarbageTracker::IsFresh(const Region& region) {
  const auto garbage = map_.In(region.range);
  return !garbage.empty() && garbage.front().state == GarbageState::kFresh &&
         garbage.front().range == region.range;
}

uint64_t GarbageTracker::RoleOf(const Region& region) {
  return absl::HashOf(region.bytes(), region.reads(), region.writes(), IsFresh(region),
                      map_.In(region.range).empty());
}

GarbageTracker::Place& GarbageTracker::PlaceOf(const Job& job, bool& cleared) {
  uint64_t key = job.place;
  bool only_holes = true;
  for (const Region& region : job.regions) {
    const ptrdiff_t position = std::min(&region - job.regions.data(), kFixedOperands);
    if (!map_.In(region.range).empty()) key += absl::HashOf(RoleOf(region), position);
    only_holes &= std::ranges::none_of(map_.In(region.range), IsMoreThanHoles);
  }
  ClearIfLarge(places_);
  ClearIfLarge(sightings_);
  Place& place = places_[key];
  const bool new_scalars = place.trials < kTrialsForNewScalars &&
                           ++sightings_[absl::HashOf(key, job.scalars)] <= kTrialsToClear;
  cleared = !IsDueAgain(++place.jobs) && only_holes && !new_scalars && !place.ambiguous &&
            place.harmless_trials >= kTrialsToClear;
  return place;
}

// Finds out what work that we did not see has written. Returns whether that could be done.
bool GarbageTracker::Verify(const Job& job, Probes& probes) {
  std::vector<std::tuple<Garbage*, const Scan*, const Comparison*>> looks;
  for (const Region& region : job.regions) {
    for (Garbage& each : map_.In(region.range)) {
      if (each.zeroed && &each.zeroed->context() != job.context.get()) each.Coarsen();
      if (each.state == GarbageState::kOverwritten || each.first_job == jobs_) continue;
      const Address begin = each.range.begin;
      const uint32_t wanted =
          Scan::kHoles | (each.state == GarbageState::kFresh ? Scan::kWritten : 0);
      looks.emplace_back(
          &each, &probes.Look(each.range, wanted),
          each.zeroed ? &probes.Compare(begin, each.zeroed->Of(begin), each.range.end - begin)
                      : nullptr);
    }
  }
  if (!looks.empty() && !probes.Await()) return false;
  for (const auto& [garbage, scan, comparison] : looks) {
    if (comparison != nullptr ? comparison->checksums[0] != garbage->checksum
                              : scan->written != 0) {
      if (garbage->computed) NoteUnfollowed(job, "work that cushadow did not follow came between");
      garbage->Coarsen();
    }
    if (garbage->state == GarbageState::kHoles && scan->holes == 0) map_.EraseWhole(garbage->range);
  }
  return true;
}

void GarbageTracker::CheckDownloads(const Job& job, Probes& probes) {
  for (const shadow::Range download : job.downloads) {
    for (const Garbage& each : map_.In(download)) {
      if (!IsMoreThanHoles(each) || !each.source ||
          (!each.source->first_use && !each.source->overwritten_by))
        continue;
      if (each.zeroed) {
        const Address begin = std::max(download.begin, each.range.begin);
        const Comparison& found = probes.Compare(begin, each.zeroed->Of(begin),
                                                 std::min(download.end, each.range.end) - begin);
        if (!probes.Await() || found.computed == 0) continue;
      }
      ReportFinding(each.source->FindingFor(job.work));
      // A program that goes on gets what zeros would have given, as it usually does natively.
      if (each.zeroed && !each.source->overwritten_by) probes.Restore(each.range, *each.zeroed);
      map_.EraseWhole(each.range);
      return CheckDownloads(job, probes);
    }
  }
}

// Returns false if the job is to be run again, in a trial.
bool GarbageTracker::RunOnce(const Job& job, Place& place, Submission& submission, Probes& probes) {
  bool reads_holes = false;
  bool can_undo = true;
  for (const Region& region : job.regions) {
    reads_holes |= region.reads() && !IsFresh(region) && !map_.In(region.range).empty();
    can_undo &= !region.writes() || (IsFresh(region) && region.range == region.reach &&
                                     region.range.begin % sizeof kPoison == 0);
  }
  std::vector<const Scan*> before;
  for (const Region& region : job.regions) {
    if (can_undo && region.writes() && map_.In(region.range).front().first_job != jobs_)
      before.push_back(&probes.Look(region.range, Scan::kWritten));
  }
  submission.result = submission.submit();
  if (submission.result != CUDA_SUCCESS) return true;

  std::vector<std::pair<const Region*, const Scan*>> after;
  for (const Region& region : job.regions) {
    if (!region.writes()) continue;
    if (place.suspect.contains(RoleOf(region))) {
      map_.Set({region.range});
    } else if (reads_holes || !map_.In(region.range).empty()) {
      after.emplace_back(&region,
                         &probes.Look(region.range, Scan::kMatched, SuspectWords(region.type)));
    }
  }
  if (!probes.Await(job.may_wait) || job.Strayed()) {
    GiveUp(job, job.Strayed() ? "" : "it did not end in time");
    return true;
  }
  const bool suspect = std::ranges::any_of(after, [](auto each) { return each.second->matched; });
  if (suspect) place.harmless_trials = 0;
  if (suspect && can_undo && std::ranges::none_of(before, &Scan::written)) {
    submission.result.reset();
    for (const Region& region : job.regions) {
      if (!region.writes()) continue;
      probes.Poison(region.range);
      map_.Set({region.range, GarbageState::kFresh});
    }
    return false;
  }
  for (const auto& [region, scan] : after)
    scan->matched != 0 ? map_.Set({region->range}) : map_.Erase(region->range);
  if (suspect && reads_holes) NoteUnfollowed(job, "it could not be undone after it left a NaN");
  return true;
}

void GarbageTracker::RunTrial(const Job& job, Place& place, Submission& submission,
                              Probes& probes) {
  std::vector<uint64_t> roles;
  roles.reserve(job.regions.size());
  for (const Region& region : job.regions) roles.push_back(RoleOf(region));
  Trial trial(job, submission, map_, probes);
  if (!trial.Prepare(scratch_)) return GiveUp(job, "there was no GPU memory for copies");
  const std::optional<Trial::Outcome> outcome = trial.Run(place.erratic);
  if (!outcome) {
    if (submission.result == CUDA_SUCCESS && !job.Strayed())
      NoteUnfollowed(job, "it did not end in time");
    for (const Region& region : job.regions) {
      for (Garbage& each : map_.In(region.range)) each.Coarsen();
    }
    return;
  }
  ++place.trials;
  place.harmless_trials = outcome->harmless ? place.harmless_trials + 1 : 0;
  for (const size_t region : outcome->suspect) place.suspect.insert(roles[region]);
  place.ambiguous |= outcome->ambiguous;
  place.erratic |= outcome->erratic;
  const auto reads_old = [&](const Region& each) {
    return each.reads() && !map_.In(each.range).empty();
  };
  if (outcome->erratic && std::ranges::any_of(job.regions, reads_old))
    NoteUnfollowed(job, "its results vary from run to run; only NaNs and huge values were");
}

void GarbageTracker::Follow(const Job& job, Submission& submission, Probes& probes) {
  const auto has_garbage = [&](const Region& each) { return !map_.In(each.range).empty(); };
  if (std::ranges::none_of(job.regions, &Region::writes) || !job.downloads.empty()) {
    const auto matters = [&](shadow::Range download) {
      return std::ranges::any_of(map_.In(download), IsMoreThanHoles);
    };
    if (std::ranges::any_of(job.downloads, matters) && Verify(job, probes))
      CheckDownloads(job, probes);
    if (!job.work.kernel) return GiveUp(job, "");
  }
  bool cleared = false;
  Place& place = PlaceOf(job, cleared);
  const bool only_fills = std::ranges::all_of(job.regions, [&](const Region& each) {
    return each.writes() ? !each.reads() && IsFresh(each) && each.range == each.reach
                         : !has_garbage(each);
  });
  std::optional<ExtraLaunches> extra;
  if (cleared || (only_fills && place.trials == 0)) {
    if (RunOnce(job, place, submission, probes)) return;
    extra.emplace();
  }
  if (!Verify(job, probes)) return GiveUp(job, "other work did not end in time");
  if (std::ranges::any_of(job.regions, has_garbage)) RunTrial(job, place, submission, probes);
}

}  // namespace cushadow::launch
