#include "sass/emit/bounds_checks.h"

#include <algorithm>
#include <array>

#include "base/status.h"
#include "sass/isa/encode.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {

absl::Status BoundsChecks::Prepare() {
  RegisterSet exposed;
  for (size_t i = 0; i < plan_.sites.size(); ++i) {
    CUSHADOW_ASSIGN_OR_RETURN(const RegisterSet borrowed, slow_.Borrowed(plan_.sites[i]));
    exposed |= borrowed & plan_.uses[i].in_flight.writes[InFlight::kUnguarded];
    // After a shared access, it borrows them once more.
    const Site& site = plan_.sites[i];
    if (site.access.space == MemoryAccess::Space::kShared)
      exposed |= borrowed & kernel_.effects[site.index].writes;
  }
  GuardLateWrites(kernel_, exposed);
  return absl::OkStatus();
}

void BoundsChecks::AtEntry() { fast_.EmitPrologue(); }

void BoundsChecks::WriteCheck(const Run& run, const RunLabels& labels) {
  if (run.terms.empty()) {
    const Instruction& access = kernel_.code[plan_.sites[run.first_site].index];
    const bool always = access.guard() == kPT || Describe(access)->Is(trait::kUniform);
    const Instruction branch = always ? Branch() : BranchIfAny(access.guard());
    out_.Emit(Instruction(branch).Wait(access.Int(field::kWaitMask)), labels.careful);
    return;
  }
  fast_.EmitSave(run);
  fast_.EmitCompares(run, 0, labels.careful);
  out_.Bind(labels.passed);
  fast_.EmitRestore(run);
}

void BoundsChecks::Before(Index index) {
  fast_.EmitLookups(index);
  if (next_run_ < plan_.runs.size() &&
      plan_.sites[plan_.runs[next_run_].first_site].index == index) {
    WriteCheck(plan_.runs[next_run_], run_labels_.emplace_back(RunLabels{
                                          out_.NewLabel(), out_.NewLabel(), out_.NewLabel()}));
  }
  fast_.EmitBefore(index);
}

void BoundsChecks::After(Index index) {
  if (next_run_ < plan_.runs.size() &&
      plan_.sites[plan_.runs[next_run_].end_site - 1].index == index)
    out_.Bind(run_labels_[next_run_++].after);
}

void BoundsChecks::WriteCarefulRun(const Run& run, const RunLabels& labels) {
  out_.Bind(labels.careful);
  out_.AssumeRecentWrites();
  size_t tiers = 0;
  for (const Term& term : run.terms) tiers = std::max(tiers, term.tiers.size());
  for (size_t tier = 1; tier < tiers; ++tier) {
    const Label missed = out_.NewLabel();
    fast_.EmitCompares(run, tier, missed);
    fast_.EmitRemember(run, tier);
    out_.Emit(Branch(), labels.passed);
    out_.Bind(missed);
  }
  fast_.EmitRestore(run);
  size_t site = run.first_site;
  for (Index i = plan_.sites[site].index; site < run.end_site; ++i) {
    if (i != plan_.sites[run.first_site].index) writer_.BeforeCopy(i);
    if (plan_.sites[site].index != i) {
      writer_.CopyAgain(i);
      continue;
    }
    const uint32_t class_index = plan_.class_of_site[site];
    slow_.EmitSite(plan_.sites[site], class_index,
                   class_index == kNoClass ? RangesPlace() : plan_.ranges_of_class[class_index]);
    ++site;
  }
  out_.Settle();
  out_.Emit(Branch(), labels.after);
}

void BoundsChecks::OutOfLine() {
  for (size_t i = 0; i < plan_.runs.size(); ++i) WriteCarefulRun(plan_.runs[i], run_labels_[i]);
  fast_.EmitSearches();
  slow_.EmitRoutine();
}

}  // namespace cushadow::sass
