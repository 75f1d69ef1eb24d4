#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "cli/child.h"
#include "cli/command_line.h"
#include "cli/run.h"
#include "cli/self_test.h"
#include "report/notice.h"

namespace cushadow::cli {
namespace {

int Fail(std::string_view message) {
  std::cerr << "cushadow: " << report::Printable(message) << "\n";
  return kUsageStatus;
}

int Main(const std::vector<std::string>& arguments) {
  absl::StatusOr<CommandLine> parsed = ParseCommandLine(arguments, ProcessOptions());
  if (!parsed.ok()) return Fail(absl::StrCat(parsed.status().message(), "; see 'cushadow --help'"));
  if (parsed->action == CommandLine::Action::kRun) {
    const absl::StatusOr<int> status = Run(parsed->options, std::move(parsed->command));
    if (!status.ok()) return Fail(status.status().message());
    ExitLike(*status);
  }
  if (parsed->action == CommandLine::Action::kInspect) {
    const absl::Status status = Inspect(parsed->inspect, std::cout);
    return status.ok() ? 0 : Fail(status.message());
  }
  if (parsed->action == CommandLine::Action::kSelfTest) return SelfTest(parsed->device, std::cout);
  std::cout << (parsed->action == CommandLine::Action::kHelp ? Usage()
                                                             : "cushadow " CUSHADOW_VERSION "\n");
  return 0;
}

}  // namespace
}  // namespace cushadow::cli

int main(int argc, char** argv) { return cushadow::cli::Main({argv + 1, argv + argc}); }
