#include "report/reporter.h"

#include <unistd.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/options.h"
#include "report/channel.h"
#include "report/json.h"
#include "report/notice.h"
#include "report/roll.h"
#include "report/suppressor.h"
#include "report/text.h"

namespace cushadow::report {
namespace {

void Log(std::string_view line) {
  if (ProcessOptions().json.empty() || IsLeftOut()) return;
  const absl::Status status = AppendToLog(ProcessOptions().json, ThisOrigin(), line);
  if (!status.ok()) Notice(absl::StrCat("cannot write the JSON log: ", status.message()));
}

std::string Text(std::string_view level, const Outline& outline) {
  return Lead(getpid(), level) + OutlineText(outline, ProcessOptions().full_stacks);
}

bool ControlsStatus() { return !IsHosted() && !ProcessOptions().report_only; }

bool FallsShort(const Summary& summary) {
  return ProcessOptions().fail_on_unchecked && !summary.IsThorough();
}

Record ForHost(const Summary& summary) {
  return SummaryRecord(summary, ThisOrigin()).With("falls_short", FallsShort(summary) ? 1 : 0);
}

}  // namespace

void Reporter::Open() {
  if (IsLeftOut()) return;
  SignRoll(RollEvent::kUsedCuda);
  if (IsHosted()) TellHost(BareRecord("open", ThisOrigin()).With("answers", LatestRequest()));
  // A bad path is worth knowing about before the run, not after. A rank may come later, though.
  if (ThisOrigin().rank || !absl::StrContains(ProcessOptions().json, "%r")) Log("");
}

Reporter::Standing Reporter::Admit(const Finding& finding) {
  if (finding.fault && IsHosted()) TellHost(BareRecord("stopped", ThisOrigin()));
  if (IsSkipped(*finding.scope) || TheSuppressor().Take(finding)) return Standing::kWaived;
  if (ControlsStatus()) failed_ = true;
  const std::lock_guard lock(mutex_);
  const bool fresh =
      seen_
          .emplace(finding.kind, finding.access.operation, finding.kernel + finding.call,
                   finding.launched_at, finding.captured_at, finding.forward_at, *finding.scope)
          .second;
  return fresh || finding.leak ? Standing::kFresh : Standing::kRepeated;
}

void Reporter::Report(const Finding& finding) {
  const std::lock_guard lock(mutex_);
  const Scope scope = DescribeScope(*finding.scope);
  // In this order, whatever was printed is also on record if the process is killed.
  if (!scope.Expects(finding.kind)) {
    ++findings_;
    SignRoll(RollEvent::kFinding);
  }
  const Record record = FindingRecord(finding, ThisOrigin(), scope);
  Log(record.Line());
  const std::string text = Text("ERROR", OutlineFinding(record.root()));
  if (IsHosted() && TellHost(record.With("text", text)
                                 .With("scope", static_cast<uint64_t>(*finding.scope))
                                 .With("advisory", ProcessOptions().report_only ? 1 : 0)))
    return;
  if (!ProcessOptions().report_only) failed_ = true;  // Any host has gone, and cannot fail for us.
  Print(text);
}

void Reporter::ListUnfinished(std::span<const Launch> launches, uint64_t more) {
  const Record record = UnfinishedRecord(launches, more, ThisOrigin());
  Log(record.Line());
  Print(Text("NOTE", OutlineUnfinished(record.root())));
}

void Reporter::Complete(Summary& summary) const {
  summary.findings = findings_;
  TheSuppressor().AddCounts(summary);
}

void Reporter::Answer(Summary so_far, uint64_t request) {
  const std::lock_guard lock(mutex_);
  if (closed_) return;
  Complete(so_far);
  TellHost(ForHost(so_far).With("answers", request));
}

void Reporter::Close(Summary summary) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(closed_, true) || IsLeftOut()) return;
  Complete(summary);
  if (FallsShort(summary)) {
    if (ControlsStatus()) failed_ = true;
    SignRoll(RollEvent::kUnchecked);
  }
  Log(SummaryRecord(summary, ThisOrigin()).Line());
  if (IsHosted()) {
    TellHost(ForHost(summary));
  } else {
    if (FallsShort(summary)) Print(absl::StrCat(Lead(getpid(), "ERROR"), kFellShort, "\n"));
    Print(SummaryText(summary));
  }
  SignRoll(RollEvent::kSummary);
}

}  // namespace cushadow::report
