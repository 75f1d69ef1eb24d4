#include "report/roll.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/files.h"

namespace cushadow::report {

void SignRoll(RollEvent event) {
  // Kept from the first call, since programs edit their environment.
  static const std::string* const path = [] {
    const char* value = getenv(kRollVariable);
    return new std::string(value != nullptr ? value : "");
  }();
  // Never created here: a process may outlive the command, which removes the roll.
  const int file = open(path->c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) return;
  WriteAll(file, absl::StrFormat("%c%d\n", static_cast<char>(event), getpid()));
  close(file);
}

std::map<int, RollEntry> ParseRoll(std::string_view text) {
  std::map<int, RollEntry> entries;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    int pid = 0;
    if (!absl::SimpleAtoi(line.substr(1), &pid)) continue;
    RollEntry& entry = entries[pid];
    switch (static_cast<RollEvent>(line.front())) {
      case RollEvent::kUsedCuda: ++entry.summaries_owed; break;
      case RollEvent::kFinding: ++entry.findings; break;
      case RollEvent::kSummary: --entry.summaries_owed; break;
    }
  }
  return entries;
}

}  // namespace cushadow::report
