#include "cli/command_line.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace cushadow::cli {
namespace {

bool IsHelp(std::string_view word) { return word == "--help" || word == "-h"; }

absl::Status ParseRun(std::span<const std::string> words, CommandLine& parsed) {
  size_t next = 0;
  while (next < words.size() && words[next].starts_with('-')) {
    std::string_view word = words[next++];
    if (word == "--") break;
    if (IsHelp(word)) return absl::OkStatus();
    const size_t equals = word.find('=');
    const std::string_view flag = word.substr(0, equals);
    const std::string_view name = flag.substr(flag.starts_with("--") ? 2 : 0);
    if (!Options::CheckName(name).ok()) {
      return absl::InvalidArgumentError(absl::StrCat("unknown option '", flag, "'"));
    }
    std::string_view value;
    if (equals != std::string_view::npos) {
      value = word.substr(equals + 1);
    } else if (Options::IsSwitch(name)) {
      value = "1";
    } else if (next < words.size() && !words[next].starts_with("--")) {
      value = words[next++];
    }
    CUSHADOW_RETURN_IF_ERROR(parsed.options.Set(name, value));
  }
  if (next == words.size()) return absl::InvalidArgumentError("run needs a command after '--'");
  parsed.action = CommandLine::Action::kRun;
  parsed.command.assign(words.begin() + static_cast<ptrdiff_t>(next), words.end());
  return absl::OkStatus();
}

absl::Status ParseInspect(std::span<const std::string> words, CommandLine& parsed) {
  std::vector<std::string> files;
  bool more_options = true;
  for (size_t next = 0; next < words.size(); ++next) {
    std::string_view word = words[next];
    if (!more_options || !word.starts_with('-')) {
      files.emplace_back(word);
    } else if (word == "--") {
      more_options = false;
    } else if (IsHelp(word)) {
      return absl::OkStatus();
    } else if (word == "--json") {
      parsed.inspect.json = true;
    } else if (word == "--arch" || absl::ConsumePrefix(&word, "--arch=")) {
      if (word == "--arch" && next + 1 < words.size()) word = words[++next];
      if (word.ends_with('a') || word.ends_with('f')) word.remove_suffix(1);
      if (!absl::ConsumePrefix(&word, "sm_") ||
          !absl::SimpleAtoi(word, &parsed.inspect.architecture.emplace())) {
        return absl::InvalidArgumentError("option 'arch' takes an architecture such as sm_90");
      }
    } else {
      return absl::InvalidArgumentError(absl::StrCat("unknown option '", word, "'"));
    }
  }
  if (files.size() != 1) return absl::InvalidArgumentError("inspect needs one file");
  parsed.inspect.file = files.front();
  parsed.action = CommandLine::Action::kInspect;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<CommandLine> ParseCommandLine(std::span<const std::string> arguments,
                                             const Options& inherited) {
  if (arguments.empty()) return absl::InvalidArgumentError("missing command");
  const std::string& first = arguments.front();
  CommandLine parsed{.options = inherited};
  if (first == "--version") {
    parsed.action = CommandLine::Action::kVersion;
  } else if (first == "run") {
    CUSHADOW_RETURN_IF_ERROR(ParseRun(arguments.subspan(1), parsed));
  } else if (first == "inspect") {
    CUSHADOW_RETURN_IF_ERROR(ParseInspect(arguments.subspan(1), parsed));
  } else if (first == "self-test") {
    if (arguments.size() > 1 && IsHelp(arguments[1])) return parsed;
    if (arguments.size() > 2 ||
        (arguments.size() == 2 && !absl::SimpleAtoi(arguments[1], &parsed.device))) {
      return absl::InvalidArgumentError("self-test takes only the number of a device");
    }
    parsed.action = CommandLine::Action::kSelfTest;
  } else if (!IsHelp(first) && first != "help") {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown ", first.starts_with('-') ? "option" : "command", " '", first, "'"));
  }
  return parsed;
}

std::string Usage() {
  return absl::StrCat(
      "cushadow checks the memory accesses of an unmodified CUDA program.\n\n"
      "Usage:\n"
      "  cushadow run [OPTIONS] -- COMMAND...\n"
      "  CUSHADOW_OPTIONS=key=value:key=value LD_PRELOAD=libcushadow.so COMMAND...\n"
      "  cushadow inspect [--json] [--arch=sm_NN] FILE   list the kernels that can be checked\n"
      "  cushadow self-test [DEVICE]                     try the checks on a GPU\n"
      "  cushadow --help | --version\n\n"
      "Options of run:\n",
      Options::Help(),
      "\nExit status: 1 for a finding in any process; 2 for a usage error, or a successful run\n"
      "that never used CUDA; otherwise the command's own.\n");
}

}  // namespace cushadow::cli
