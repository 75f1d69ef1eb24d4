// Follows unwritten memory through jobs, and reports the results that depend on it.
#pragma once

#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "launch/values/garbage_map.h"
#include "launch/values/job.h"
#include "launch/values/trial.h"

namespace cushadow::launch {

// Decides which jobs need a Trial. One thread at a time, and while it has a Probes no other work
// runs.
class GarbageTracker {
 public:
  explicit GarbageTracker(Scratch& scratch) : scratch_(scratch) {}

  GarbageMap& map() { return map_; }

  // With `for_next_job`, nothing that we do not see writes the memory before the next job.
  void NotePoison(shadow::Range range, bool for_next_job) {
    map_.Set({.range = range,
              .state = Garbage::State::kFresh,
              .first_job = for_next_job ? jobs_ + 1 : 0});
  }

  // First, for every job. Returns whether the job touches garbage.
  bool Concerns(const Job& job);
  // Submits the job, or leaves that to the caller.
  void Follow(const Job& job, Submission& submission, Probes& probes);
  // In place of that.
  void GiveUp(const Job& job, std::string_view why);

  // Forgets what only copies can tell.
  void DropCopies();

 private:
  // What the trials of jobs with one kernel, stack and grid have shown, if their garbage has the
  // same sizes and sorts.
  struct Place {
    uint64_t jobs = 0;
    uint64_t trials = 0;
    uint32_t harmless_trials = 0;           // In a row.
    absl::flat_hash_set<uint64_t> suspect;  // By role. These three are as in Trial::Outcome.
    bool ambiguous = false;
    bool erratic = false;
  };

  uint64_t RoleOf(const Region& region);
  Place& PlaceOf(const Job& job, bool& cleared);
  bool IsFresh(const Region& region);
  bool Verify(const Job& job, Probes& probes);
  void CheckDownloads(const Job& job, Probes& probes);
  bool RunOnce(const Job& job, Place& place, Submission& submission, Probes& probes);
  void RunTrial(const Job& job, Place& place, Submission& submission, Probes& probes);

  Scratch& scratch_;
  GarbageMap map_;
  uint64_t jobs_ = 0;
  absl::flat_hash_map<uint64_t, Place> places_;
  absl::flat_hash_map<uint64_t, uint32_t> sightings_;  // By place and scalars.
};

}  // namespace cushadow::launch
