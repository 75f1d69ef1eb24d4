#include "launch/monitor/findings.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

#include "base/guarded.h"
#include "base/locks.h"
#include "base/options.h"
#include "base/per_process.h"
#include "launch/coverage/coverage.h"
#include "launch/monitor/blame.h"
#include "launch/monitor/inbox.h"
#include "launch/monitor/naming.h"
#include "report/channel.h"

namespace cushadow::launch {
namespace {

// What the program printed before its bug is worth having, unless a thread is in the midst of it.
void FlushStdout() {
  if (ftrylockfile(stdout) != 0) return;
  fflush_unlocked(stdout);
  funlockfile(stdout);
}

}  // namespace

void ExitNow(int status) {
  while (true) syscall(SYS_exit_group, status);
}

bool Findings::ReportLocked(report::Finding finding, shadow::Epoch epoch) {
  using Standing = report::Reporter::Standing;
  if (!finding.scope) finding.scope = report::CurrentScope();
  const Standing standing = reporter_.Admit(finding);
  if (standing == Standing::kWaived) return false;
  if (standing == Standing::kFresh) {
    if (finding.allocation() != nullptr && finding.access() != nullptr)
      finding.adjacent = AdjacentTo(*finding.allocation(), epoch);
    AddNames(finding);
    reporter_.Report(finding);
  }
  if (reporter_.failed() && !ProcessOptions().keep_going && !finding.Is<report::Leak>()) {
    reporter_.Close(TheCoverage().Summarize());
    FlushStdout();
    ExitNow(kFindingStatus);
  }
  return !ProcessOptions().report_only;
}

report::Finding Findings::OrGarbage(report::Finding of_kernel) const {
  if (!garbage_) return of_kernel;
  report::Finding finding = *garbage_;
  std::get<report::UninitializedRead>(finding.detail).bad_access = Name(of_kernel.kind());
  return finding;
}

void Findings::BlameOnGarbage(std::optional<report::Finding> garbage) {
  const Lock lock(mutex_);
  DrainLocked(false);
  garbage_ = std::move(garbage);
}

void Findings::DrainLocked(bool last) {
  TheInbox().Take(
      last, [&](const abi::Post& post, int device, const std::optional<PastLaunch>& launch,
                const Inbox::HeapBlock& meant) ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kFindings) {
        any_ = true;
        ReportLocked(OrGarbage(Blame(post, device, launch, meant)),
                     launch ? launch->epoch : shadow::Allocations().Now());
      });
}

void Findings::Drain() {
  const Lock lock(mutex_);
  DrainLocked(false);
}

bool Findings::Report(const report::Finding& finding) {
  const Lock lock(mutex_);
  DrainLocked(false);
  if (IsCheckingDisabled() && !finding.IsFault()) return false;
  any_ = true;
  return ReportLocked(finding.IsFault() ? OrGarbage(finding) : finding,
                      shadow::Allocations().Now());
}

void Findings::Answer(uint64_t request) {
  Drain();
  reporter_.Answer(TheCoverage().Summarize(), request);
}

void Findings::Close() {
  const Lock lock(mutex_);
  DrainLocked(true);
  reporter_.Close(TheCoverage().Summarize());
  closed_ = true;
}

Findings& TheFindings() { return PerProcess<Findings>(); }

}  // namespace cushadow::launch
