#include "base/options.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <variant>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/files.h"
#include "base/status.h"

namespace cushadow {
namespace {

struct Row {
  std::string_view name;
  std::string_view placeholder;
  std::variant<bool Options::*, uint32_t Options::*, std::string Options::*> field;
  std::string_view help;
};

constexpr std::array kRows = {
    Row{"json", "PATH", &Options::json, "also append findings and summaries to PATH as JSON Lines"},
    Row{"keep-going", "", &Options::keep_going, "report each distinct finding; fail at the end"},
    Row{"full-stacks", "", &Options::full_stacks, "do not fold the frames inside frameworks"},
    Row{"redzone", "BYTES", &Options::redzone, "unused bytes after each tensor (default 32)"},
    Row{"quarantine", "MIB", &Options::quarantine, "freed memory to keep from reuse (default 32)"},
    Row{"cupti", "WHICH", &Options::cupti, "auto (default), off, or the path of libcupti.so"},
    Row{"mode", "MODE", &Options::mode, "full (default); watch is not available yet"},
    Row{"virtual-devices", "N", &Options::virtual_devices,
        "show one GPU as N that cannot reach each other's memory"},
    Row{"debug-slow-path", "", &Options::debug_slow_path,
        "send every access through the slow path"},
    Row{"debug-shrink", "BYTES", &Options::debug_shrink,
        "check nothing; list the kernels that notice smaller bounds"},
};

constexpr uint32_t kMaxRedzone = 1 << 20;
constexpr uint32_t kMaxVirtualDevices = 8;

std::string Quoted(std::string_view text) {
  return absl::StrCat("'", absl::Utf8SafeCHexEscape(text), "'");
}

const Row* FindRow(std::string_view name) {
  const std::string dashed = absl::StrReplaceAll(name, {{"_", "-"}});
  const auto* row = std::ranges::find(kRows, dashed, &Row::name);
  return row == kRows.end() ? nullptr : row;
}

// Each returns what was expected, or nothing if `text` is good.
std::string_view Read(std::string_view text, bool& value) {
  return absl::SimpleAtob(text, &value) ? "" : "1 or 0";
}
std::string_view Read(std::string_view text, uint32_t& value) {
  return absl::SimpleAtoi(text, &value) ? "" : "a whole number";
}
std::string_view Read(std::string_view text, std::string& value) {
  value = text;
  return text.empty() ? "a value" : "";
}

std::string Written(uint32_t value) { return absl::StrCat(value); }
std::string Written(const std::string& value) {
  return absl::StrCat("'", absl::StrReplaceAll(value, {{"'", "''"}}), "'");
}

absl::Status Validate(const Options& options) {
  std::string problem;
  if (options.mode == "watch") {
    problem = "watch mode is not available in this version";
  } else if (options.mode != "full") {
    problem = absl::StrCat("option 'mode' takes full or watch, not ", Quoted(options.mode));
  } else if (options.virtual_devices == 0 || options.virtual_devices > kMaxVirtualDevices) {
    problem =
        absl::StrCat("option 'virtual-devices' takes a number from 1 to ", kMaxVirtualDevices);
  } else if (options.cupti != "auto" && options.cupti != "off" && !options.cupti.starts_with('/')) {
    problem = absl::StrCat("option 'cupti' takes auto, off or an absolute path, not ",
                           Quoted(options.cupti));
  } else if (options.redzone > kMaxRedzone) {
    problem = absl::StrCat("option 'redzone' takes at most ", kMaxRedzone, " bytes");
  }
  return problem.empty() ? absl::OkStatus() : absl::InvalidArgumentError(problem);
}

// Takes one value from the front of `text`, leaving the ':' after it.
absl::StatusOr<std::string> TakeValue(std::string_view& text) {
  std::string value;
  if (!text.starts_with('\'') && !text.starts_with('"')) {
    value = text.substr(0, text.find(':'));
    text.remove_prefix(value.size());
    return value;
  }
  const char quote = text.front();
  while (true) {
    const size_t end = text.find(quote, 1);
    if (end == std::string_view::npos) return absl::InvalidArgumentError("a quote is not closed");
    value += text.substr(1, end - 1);
    text.remove_prefix(end + 1);
    if (text.empty() || text.front() == ':') return value;
    if (text.front() != quote) return absl::InvalidArgumentError("expected ':' after a quote");
    value += quote;
  }
}

absl::Status ReadEnvironment(Options& options) {
  const char* text = getenv(kOptionsVariable);
  CUSHADOW_RETURN_IF_ERROR(options.Parse(text != nullptr ? text : ""));
  if (options.json.empty()) return absl::OkStatus();
  if (!options.json.starts_with('/')) {
    // Descendants append to the same file, whichever directory they start in.
    std::error_code error;
    const std::filesystem::path absolute = std::filesystem::absolute(options.json, error);
    if (!error) options.json = absolute;
    setenv(kOptionsVariable, options.Serialize().c_str(), 1);
  }
  return absl::OkStatus();
}

}  // namespace

bool Options::IsSwitch(std::string_view name) {
  const Row* row = FindRow(name);
  return row != nullptr && row->placeholder.empty();
}

absl::Status Options::CheckName(std::string_view name) {
  if (FindRow(name) != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("unknown option ", Quoted(name)));
}

std::string Options::Help() {
  std::string help;
  for (const Row& row : kRows) {
    const std::string form =
        absl::StrCat("--", row.name, row.placeholder.empty() ? "" : "=", row.placeholder);
    absl::StrAppendFormat(&help, "  %-21s %s\n", form, row.help);
  }
  return help;
}

absl::Status Options::Set(std::string_view name, std::string_view value) {
  CUSHADOW_RETURN_IF_ERROR(CheckName(name));
  const Row& row = *FindRow(name);
  const std::string_view expected =
      std::visit([&](auto field) { return Read(value, this->*field); }, row.field);
  if (expected.empty()) return Validate(*this);
  return absl::InvalidArgumentError(absl::StrCat("option '", row.name, "' needs ", expected,
                                                 value.empty() ? "" : ", not " + Quoted(value)));
}

absl::Status Options::Parse(std::string_view text) {
  while (!text.empty()) {
    if (text.front() == ':') {
      text.remove_prefix(1);
      continue;
    }
    const std::string_view name = text.substr(0, text.find_first_of("=:"));
    text.remove_prefix(name.size());
    std::string value = IsSwitch(name) ? "1" : "";
    if (text.starts_with('=')) {
      text.remove_prefix(1);
      CUSHADOW_ASSIGN_OR_RETURN(value, TakeValue(text));
    }
    CUSHADOW_RETURN_IF_ERROR(Set(name, value));
  }
  return absl::OkStatus();
}

std::string Options::Serialize() const {
  const Options defaults;
  std::vector<std::string> pairs;
  for (const Row& row : kRows) {
    std::visit(
        [&](auto field) {
          if (this->*field == defaults.*field) return;
          pairs.push_back(absl::StrCat(row.name, "=", Written(this->*field)));
        },
        row.field);
  }
  return absl::StrJoin(pairs, ":");
}

const Options& ProcessOptions() {
  static const Options* const options = [] {
    auto* parsed = new Options();
    if (const absl::Status status = ReadEnvironment(*parsed); !status.ok()) {
      WriteAll(STDERR_FILENO,
               absl::StrCat("cushadow: ", kOptionsVariable, ": ", status.message(), "\n"));
      _exit(kUsageStatus);
    }
    return parsed;
  }();
  return *options;
}

}  // namespace cushadow
