#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/options.h"
#include "cli/inspect.h"

namespace cushadow::cli {

struct CommandLine {
  enum class Action { kHelp, kVersion, kRun, kInspect, kSelfTest };

  Action action = Action::kHelp;
  Options options;
  std::vector<std::string> command;
  InspectOptions inspect;
  int device = 0;  // For the self-test.
};

// `arguments` omits the program's name. Flags override `inherited`.
absl::StatusOr<CommandLine> ParseCommandLine(std::span<const std::string> arguments,
                                             const Options& inherited);

std::string Usage();

}  // namespace cushadow::cli
