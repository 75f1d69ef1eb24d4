#include "report/reporter.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/options.h"
#include "report/json.h"
#include "report/notice.h"
#include "report/roll.h"
#include "report/text.h"

namespace cushadow::report {
namespace {

bool Logging() { return !ProcessOptions().json.empty(); }

void Log(std::string_view line) {
  const absl::Status status = AppendToFile(ProcessOptions().json, line);
  if (!status.ok()) Notice(absl::StrCat("cannot write the JSON log: ", status.message()));
}

}  // namespace

void Reporter::Open() {
  SignRoll(RollEvent::kUsedCuda);
  if (Logging()) Log("");  // A bad path is worth knowing about before the run, not after.
}

void Reporter::Report(const Finding& finding) {
  const std::lock_guard lock(mutex_);
  const bool fresh =
      reported_
          .emplace(finding.kind, finding.access.operation, finding.kernel + finding.call,
                   finding.launched_at, finding.captured_at, finding.forward_at)
          .second;
  if (!fresh) return;
  // In this order, whatever was printed is also on record if the process is killed.
  SignRoll(RollEvent::kFinding);
  if (Logging()) Log(FindingJson(finding, getpid()));
  WriteAll(STDERR_FILENO, FindingText(finding, getpid(), ProcessOptions().full_stacks));
}

void Reporter::ListUnfinished(std::span<const Launch> launches, uint64_t more) {
  if (Logging()) Log(UnfinishedJson(launches, more, getpid()));
  WriteAll(STDERR_FILENO, UnfinishedText(launches, more, getpid(), ProcessOptions().full_stacks));
}

void Reporter::Close(Summary summary) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(closed_, true)) return;
  summary.findings = reported_.size();
  if (Logging()) Log(SummaryJson(summary, getpid()));
  WriteAll(STDERR_FILENO, SummaryText(summary));
  SignRoll(RollEvent::kSummary);
}

}  // namespace cushadow::report
