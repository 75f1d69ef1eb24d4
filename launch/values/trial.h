// Runs a job on zeros and on poison, in the program's own memory, and keeps what differs.
#pragma once

#include <optional>
#include <vector>

#include "launch/values/garbage_map.h"
#include "launch/values/job.h"
#include "launch/values/probes.h"

namespace cushadow::launch {

// The driver's result for the run whose effects the memory holds, if there is one.
struct Submission {
  SubmitJob submit;
  std::optional<CUresult> result;
};

// No other work may run meanwhile. The garbage in the job's regions has just been verified.
class Trial {
 public:
  struct Outcome {
    bool harmless = true;         // Nothing was computed from garbage.
    std::vector<size_t> suspect;  // The written regions that are left with suspect words.
    bool ambiguous = false;       // Legal data equals the poison, and would pass for holes.
    bool erratic = false;         // Runs on the same memory differed.
  };

  Trial(const Job& job, Submission& submission, GarbageMap& map, Probes& probes);

  // Returns false if there is no memory for the copies.
  bool Prepare(Scratch& scratch);
  // `erratic` says that the job's place has been so before. Nothing if the trial could not be
  // finished: the job has then run on zeros or on poison, or if it has no result, not at all.
  std::optional<Outcome> Run(bool erratic);

 private:
  struct Saved {
    shadow::Range range;
    std::shared_ptr<Scratch::Copy> copy;
  };
  struct Operand {
    const Region& region;
    std::vector<Garbage> garbage;           // As it was before.
    std::shared_ptr<Scratch::Copy> zeroed;  // If written: what the run on zeros left.
    std::shared_ptr<const GarbageSource> source;
    Comparison difference;
    bool suspect = false;
    const Operand* cause = nullptr;

    bool is_candidate() const { return !garbage.empty() && region.reads(); }
  };
  using Poisoned = absl::FunctionRef<bool(const Operand&)>;

  void Load(Poisoned poisoned);
  bool Submit();
  bool RunOnZeros();
  bool RunOnPoison(Poisoned poisoned);
  bool RunOnAllPoison();
  bool Compare();
  std::optional<report::Finding> Suspicion() const;
  bool NeedsRepeats() const;
  bool Repeat(bool& erratic, bool& gross_holds);
  bool FindCauses(bool erratic);
  bool KeepCertain(bool gross_holds);
  Outcome Store();

  const Job& job_;
  Submission& submission_;
  GarbageMap& map_;
  Probes& probes_;
  std::vector<Operand> operands_;
  std::vector<Saved> saved_;
  int runs_ = 0;
};

}  // namespace cushadow::launch
