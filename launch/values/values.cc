#include "launch/values/values.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/btree_set.h"
#include "base/per_process.h"
#include "launch/coverage/coverage.h"
#include "launch/coverage/fallbacks.h"
#include "launch/driver/captures.h"
#include "launch/driver/driver.h"
#include "launch/races/downloads.h"
#include "launch/values/garbage_tracker.h"
#include "launch/values/nan_tracker.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

constexpr std::string_view kStillBusy = "other work did not end in time";

// Keeps a green context, whose default streams are its own.
ScopedContext Enter(const Context& context) {
  CUcontext current = CurrentContext();
  return ScopedContext(AllContexts().WithoutGreen(current) == context.handle() ? current
                                                                               : context.handle());
}

// A thread that holds the lock keeps others from queueing work, so it can wait for an idle GPU.
// Since that work may be what the GPU waits for, no wait under the lock is without a limit.
class Values {
 public:
  CUresult Follow(const Job& job, SubmitJob submit) {
    Submission submission{submit};
    bool calling = false;
    Guarded([&] {
      const Lock lock(mutex_);
      Before(job, submission);
      calling = !submission.result;
      if (calling) pending_.BeginCall();
    });
    // The driver may block here, and so this is not under the lock.
    const CUresult result = submission.result ? *submission.result : submit();
    Guarded([&] {
      if (!calling) return;
      const absl::Cleanup end = [&] { pending_.EndCall(); };
      if (result == CUDA_SUCCESS) pending_.Add(job.context, job.stream, job.may_wait);
    });
    if (result == CUDA_SUCCESS && job.trusted != nullptr) Guarded([&] { CheckTrust(job); });
    if (result == CUDA_SUCCESS && ProcessOptions().nan) {
      Guarded([&] {
        const Lock lock(mutex_);
        CheckNans(job, &NanTracker::CheckOutputs);
      });
    }
    return result;
  }

  void Poison(shadow::Range range, std::optional<CUstream> stream, bool waits) {
    const std::shared_ptr<Context> context = ContextOf(stream.value_or(nullptr));
    const Lock lock(mutex_);
    ForgetLocked(range);
    if (!context || range.begin % sizeof kPoison != 0 || (stream && IsCapturing(*stream))) return;
    // Poison that is still queued would land on what another stream writes meanwhile.
    if (pending_.AnyMayWait() && !pending_.Await())
      return NoteFallback("some memory got no poison, since the GPU was waiting for the program");
    const ScopedContext scope = Enter(*context);
    CUstream chosen = stream ? *stream : OwnStream(context);
    CUresult result = CUDA_ERROR_NOT_READY;
    const auto fill = [&] { result = FillWithPoison(range, chosen); };
    // Work on the legacy stream would spoil the capture of a blocking one.
    StreamKeyOf(chosen) == 0 ? static_cast<void>(AllCaptures().UnlessAny(fill)) : fill();
    if (result == CUDA_ERROR_NOT_READY) return;
    pending_.Add(context, chosen, false);
    if ((!waits || pending_.Await()) && result == CUDA_SUCCESS) garbage_.NotePoison(range, !waits);
  }

  void Forget(shadow::Range range) {
    const Lock lock(mutex_);
    ForgetLocked(range);
  }

  template <class Body>
  auto WithGarbage(Body body) {
    const Lock lock(mutex_);
    return body(garbage_.map());
  }

  bool AwaitIdle() {
    const Lock lock(mutex_);
    return pending_.Await();
  }

  void Export(std::optional<Address> block) {
    const Lock lock(mutex_);
    if (block) exported_.insert(*block);
    exported_virtual_ |= !block;
  }

  bool Release() {
    const Lock lock(mutex_);
    garbage_.DropCopies();
    return scratch_.Release();
  }

  uint64_t BytesOn(int device) {
    const Lock lock(mutex_);
    return scratch_.BytesOn(device);
  }

 private:
  struct InContext {
    std::optional<absl::StatusOr<ProbeKernels>> kernels;
    CUstream stream = nullptr;
  };

  void CheckTrust(const Job& job) {
    const Lock lock(mutex_);
    if (pending_.Await() && !job.Strayed()) return;
    NoteUnfollowed(job, "not all that it reads or writes is known");
    garbage_.Concerns({.work = job.work, .writes_unknown = true});
  }

  void ForgetLocked(shadow::Range range) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    garbage_.map().EraseWhole(range);
    nans_.Erase(range);
  }

  InContext& StateIn(const std::shared_ptr<Context>& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    std::erase_if(contexts_, [](const auto& each) { return each.first->destroyed(); });
    return contexts_[context];
  }

  CUstream OwnStream(const std::shared_ptr<Context>& context)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    CUstream& stream = StateIn(context).stream;
    const ScopedContext scope(context->handle());
    if (stream == nullptr) CUSHADOW_DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING);
    return stream;
  }

  // Waits until only the job's own stream is at work. The error completes "since".
  absl::StatusOr<Probes> ProbesFor(const Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (job.regions.size() > ProbeKernels::kResults / 4)
      return absl::OutOfRangeError("it has too many operands");
    std::optional<absl::StatusOr<ProbeKernels>>& kernels = StateIn(job.context).kernels;
    if (!(kernels && pending_.IsOnlyOn(*job.context, job.stream)) && !pending_.Await())
      return absl::UnavailableError(kStillBusy);
    if (!kernels) {
      const ScopedContext scope(job.context->handle());
      kernels = ProbeKernels::Load();
    }
    if (!kernels->ok()) return kernels->status();
    return Probes(**kernels, pending_, job.context, job.stream);
  }

  bool IsExported(const Region& region) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (exported_.empty() && !exported_virtual_) return false;
    const std::optional<shadow::Block> block = shadow::MapView().BlockAround(region.range.begin);
    return !block || exported_.contains(block->begin) ||
           (exported_virtual_ && block->memory == report::Memory::kVirtual);
  }

  // Why a second run, or zeros for a while, could change what the program computes.
  std::string_view Obstacle(const Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (job.acts_outside) return "it prints, allocates or writes a surface, and cannot run twice";
    if (job.writes_unknown) return "not all that it writes is known";
    if (job.may_wait && job.reads_unknown) return "it may wait for any word";
    size_t pieces = 0;
    for (const Region& each : job.regions) {
      const size_t own = std::ranges::distance(garbage_.map().In(each.range));
      pieces += own;
      if ((each.writes() || own != 0 || job.may_wait) && (!each.on_device || IsExported(each)))
        return "the host, another device or another process may be using its memory";
    }
    return pieces > ProbeKernels::kResults / 4 ? "it has too many operands" : "";
  }

  void CheckNans(const Job& job, bool (NanTracker::*check)(const Job&, Probes&))
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (job.regions.empty()) return;
    const ScopedContext scope = Enter(*job.context);
    absl::StatusOr<Probes> probes = ProbesFor(job);
    if (!probes.ok() || !(nans_.*check)(job, *probes))
      TheCoverage().CountPartlyChecked(job.name(), "its operands were not searched for NaNs");
  }

  void Before(const Job& job, Submission& submission) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    for (const Region& each : job.regions) TheDownloads().Release(each.reach);
    if (ProcessOptions().nan) CheckNans(job, &NanTracker::CheckInputs);
    if (job.reads_unknown) NoteUnfollowed(job, "not all that it reads is known");
    if (!garbage_.Concerns(job)) return;
    if (const std::string_view why = Obstacle(job); !why.empty())
      return garbage_.GiveUp(job, job.reads_unknown ? "" : why);
    const ScopedContext scope = Enter(*job.context);
    absl::StatusOr<Probes> probes = ProbesFor(job);
    if (!probes.ok()) return garbage_.GiveUp(job, probes.status().message());
    garbage_.Follow(job, submission, *probes);
    if (scratch_.HasSurplus() && !AllCaptures().any() && pending_.Await()) scratch_.Trim();
  }

  PendingWork pending_;
  Mutex<rank::kValues> mutex_;
  Scratch scratch_ ABSL_GUARDED_BY(mutex_);
  GarbageTracker garbage_ ABSL_GUARDED_BY(mutex_){scratch_};
  NanTracker nans_ ABSL_GUARDED_BY(mutex_){garbage_.map()};
  std::map<std::shared_ptr<Context>, InContext> contexts_ ABSL_GUARDED_BY(mutex_);
  absl::btree_set<Address> exported_ ABSL_GUARDED_BY(mutex_);  // Where blocks begin.
  bool exported_virtual_ ABSL_GUARDED_BY(mutex_) = false;
};

Values& TheValues() { return PerProcess<Values>(); }

}  // namespace

CUresult FollowValues(const Job& job, SubmitJob submit) {
  Values* values = nullptr;
  if (FollowsValues() && job.context) Guarded([&] { values = &TheValues(); });
  return values != nullptr ? values->Follow(job, submit) : submit();
}

void PoisonFresh(shadow::Range range, std::optional<CUstream> stream) {
  if (FollowsValues() && !range.empty()) TheValues().Poison(range, stream, true);
}

void PoisonOutput(shadow::Range range, CUstream stream) {
  if (FollowsValues() && !range.empty()) TheValues().Poison(range, stream, false);
}

void ForgetValues(shadow::Range range) {
  if (FollowsValues()) TheValues().Forget(range);
}

void NoteOverwritten(shadow::Range range, const report::Allocation& tensor,
                     const shadow::Work& node) {
  const report::Unwritten part{range.begin - tensor.begin, range.end - tensor.begin,
                               range.end - range.begin};
  auto source = std::make_shared<GarbageSource>(GarbageSource{tensor, part, node});
  TheValues().WithGarbage([&](GarbageMap& map) {
    map.Set({range, Garbage::State::kOverwritten, std::move(source)});
  });
}

Stake StakeIn(std::span<const shadow::Range> ranges) {
  return TheValues().WithGarbage([&](GarbageMap& map) {
    Stake stake = Stake::kNone;
    for (const shadow::Range range : ranges) {
      for (const Garbage& each : map.In(range))
        stake = std::max(stake, each.computed ? Stake::kResults : Stake::kHoles);
    }
    return stake;
  });
}

void NoteWrittenUnseen(std::span<const shadow::Range> ranges) {
  TheValues().WithGarbage([&](GarbageMap& map) {
    for (const shadow::Range range : ranges) {
      for (Garbage& each : map.In(range)) each.Coarsen();
    }
  });
}

bool AwaitIdleGpu() { return TheValues().AwaitIdle(); }

void NoteOpaqueWork(CUstream stream) {
  if (!FollowsValues()) return;
  Job job{ContextOf(stream), stream, {.call = "(a stream's wait or write)"}};
  job.MakeOpaque();
  FollowValues(job, [] { return CUDA_SUCCESS; });
}

void NoteExported(std::optional<Address> inside) {
  if (!FollowsValues()) return;
  if (!inside) return TheValues().Export(std::nullopt);
  const std::optional<shadow::Block> block = shadow::MapView().BlockAround(*inside);
  if (block) TheValues().Export(block->begin);
}

bool ReleaseValueCopies() {
  return ProcessOptions().deep() && !AllCaptures().any() && TheValues().Release();
}

uint64_t ValueCopyBytes(int device) { return FollowsValues() ? TheValues().BytesOn(device) : 0; }

}  // namespace cushadow::launch
