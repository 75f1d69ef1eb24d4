#include "base/options.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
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
#include "base/kernel_filter.h"
#include "base/signal_names.h"
#include "base/status.h"

namespace cushadow {
namespace {

struct Row {
  std::string_view name;
  std::string_view placeholder;
  std::variant<bool Options::*, uint32_t Options::*, uint64_t Options::*, double Options::*,
               std::string Options::*, std::vector<std::string> Options::*>
      field;
  std::string_view help;
};

constexpr std::array kRows = {
    Row{"json", "PATH", &Options::json, "also append findings and summaries to PATH as JSON Lines"},
    Row{"log-file", "PATH", &Options::log_file, "where reports go: stderr (default), or stdout"},
    Row{"keep-going", "", &Options::keep_going, "report each distinct finding; fail at the end"},
    Row{"report-only", "", &Options::report_only, "change no access, and not the exit status"},
    Row{"fail-on-unchecked", "", &Options::fail_on_unchecked,
        "fail if a launch was unchecked or had only its pool's bounds"},
    Row{"suppressions", "FILE", &Options::suppressions, "rules, one a line; repeatable"},
    Row{"suppress", "RULE", &Options::rules, "one rule, such as kernel:NAME; repeatable"},
    Row{"leak-check", "WHICH", &Options::leak_check, "no (default), or full to report leaks"},
    Row{"full-stacks", "", &Options::full_stacks, "do not fold the frames inside frameworks"},
    Row{"redzone", "BYTES", &Options::redzone, "unused bytes after each tensor (default 32)"},
    Row{"quarantine", "MIB", &Options::quarantine, "freed memory to keep from reuse (default 32)"},
    Row{"cupti", "WHICH", &Options::cupti, "auto (default), off, or the path of libcupti.so"},
    Row{"cache", "DIR", &Options::cache, "where to keep rewritten kernels: auto (default) or off"},
    Row{"cache-size", "MIB", &Options::cache_size, "the most that they may take (default 1024)"},
    Row{"mode", "MODE", &Options::mode,
        "full (default); deep for the costly checks too; watch to check some launches"},
    Row{"nan", "", &Options::nan, "deep mode, and name the launch behind a NaN that the host gets"},
    Row{"watch-budget", "PERCENT", &Options::watch_budget,
        "time that watch mode spends on samples (default 0.5)"},
    Row{"kernel-name", "FILTER", &Options::kernel_names,
        "check only kne=MANGLED_NAME, kns=PART or regex=RE; repeatable"},
    Row{"kernel-name-exclude", "FILTER", &Options::excluded_names, "do not check these"},
    Row{"launch-skip", "N", &Options::launch_skip, "begin full checking after N launches"},
    Row{"launch-count", "N", &Options::launch_count, "end it after N more"},
    Row{"start-after", "SECONDS", &Options::start_after, "begin it this long after CUDA starts"},
    Row{"check-for", "SECONDS", &Options::check_for, "end it this much later"},
    Row{"toggle-signal", "NAME", &Options::toggle_signal,
        "begins or ends full checking (default RTMIN+2), or off"},
    Row{"list-signal", "NAME", &Options::list_signal,
        "lists unfinished launches (default RTMIN+1), or off"},
    Row{"virtual-devices", "N", &Options::virtual_devices,
        "show one GPU as N that cannot reach each other's memory"},
    Row{"debug-slow-path", "", &Options::debug_slow_path,
        "send every access through the slow path"},
    Row{"debug-damage", "", &Options::debug_damage, "make checked kernels compute WRONG results"},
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
std::string_view Read(std::string_view text, std::unsigned_integral auto& value) {
  return absl::SimpleAtoi(text, &value) ? "" : "a whole number";
}

std::string_view Read(std::string_view text, double& value) {
  return absl::SimpleAtod(text, &value) && value >= 0 && std::isfinite(value)
             ? ""
             : "a number that is not negative";
}
std::string_view Read(std::string_view text, std::string& value) {
  value = text;
  return text.empty() ? "a value" : "";
}

std::string_view Read(std::string_view text, std::vector<std::string>& values) {
  return Read(text, values.emplace_back());
}

std::string Written(std::string_view name, std::integral auto value) {
  return absl::StrCat(name, "=", uint64_t{value});
}

std::string Written(std::string_view name, double value) {
  return absl::StrFormat("%s=%.15g", name, value);
}

std::string Written(std::string_view name, const std::string& value) {
  return absl::StrCat(name, "='", absl::StrReplaceAll(value, {{"'", "''"}}), "'");
}

std::string Written(std::string_view name, const std::vector<std::string>& values) {
  return absl::StrJoin(values, ":", [&](std::string* out, const std::string& value) {
    *out += Written(name, value);
  });
}

const std::string* FindMalformed(const std::vector<std::string>& filters) {
  const auto bad = std::ranges::find_if(
      filters, [](const std::string& filter) { return !MatchFilter(filter, ""); });
  return bad == filters.end() ? nullptr : &*bad;
}

absl::Status CheckEachValue(const Options& options) {
  const std::string* const bad_name = FindMalformed(options.kernel_names);
  const std::string* const bad_filter =
      bad_name != nullptr ? bad_name : FindMalformed(options.excluded_names);
  const std::string& signal =
      SignalNumber(options.list_signal) < 0 ? options.list_signal : options.toggle_signal;
  std::string problem;
  if (options.mode != "full" && options.mode != "deep" && !options.watching()) {
    problem = absl::StrCat("option 'mode' takes full, deep or watch, not ", Quoted(options.mode));
  } else if (options.watch_budget > 100) {
    problem = "option 'watch-budget' takes at most 100";
  } else if (bad_filter != nullptr) {
    problem =
        absl::StrCat("option 'kernel-name", bad_name != nullptr ? "" : "-exclude",
                     "' takes kne=MANGLED_NAME, kns=PART or regex=RE, not ", Quoted(*bad_filter));
  } else if (options.leak_check != "no" && options.leak_check != "full") {
    problem =
        absl::StrCat("option 'leak-check' takes no or full, not ", Quoted(options.leak_check));
  } else if (SignalNumber(signal) < 0) {
    problem =
        absl::StrCat("a signal is HUP, QUIT, USR1, USR2, RTMIN+N or off, not ", Quoted(signal));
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

absl::Status CheckAgreement(const Options& options) {
  if (options.nan && options.watching())
    return absl::InvalidArgumentError("option 'nan' needs deep mode, not watch mode");
  if (options.report_only && options.fail_on_unchecked)
    return absl::InvalidArgumentError(
        "options 'report-only' and 'fail-on-unchecked' contradict each other");
  const int signal = SignalNumber(options.toggle_signal);
  if (signal != 0 && SignalNumber(options.list_signal) == signal)
    return absl::InvalidArgumentError(
        "options 'list-signal' and 'toggle-signal' name the same signal");
  return absl::OkStatus();
}

absl::Status Assign(Options& options, std::string_view name, std::string_view value) {
  CUSHADOW_RETURN_IF_ERROR(Options::CheckName(name));
  const Row& row = *FindRow(name);
  const std::string_view expected =
      std::visit([&](auto field) { return Read(value, options.*field); }, row.field);
  if (expected.empty()) return CheckEachValue(options);
  return absl::InvalidArgumentError(absl::StrCat("option '", row.name, "' needs ", expected,
                                                 value.empty() ? "" : ", not " + Quoted(value)));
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
  if (options.MakePathsAbsolute()) setenv(kOptionsVariable, options.Serialize().c_str(), 1);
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
    absl::StrAppendFormat(&help, "  %-28s %s\n", form, row.help);
  }
  return help;
}

// Commas may mean "and" or "or", so each filter is read in the way that checks more.
bool Options::Selects(std::string_view kernel) const {
  const auto any = [&](const std::vector<std::string>& filters, bool FilterMatch::*parts) {
    return std::ranges::any_of(filters, [&](const std::string& filter) {
      return MatchFilter(filter, kernel).value_or(FilterMatch{false, false}).*parts;
    });
  };
  return (kernel_names.empty() || any(kernel_names, &FilterMatch::any)) &&
         !any(excluded_names, &FilterMatch::all);
}

bool Options::MakePathsAbsolute() {
  bool changed = false;
  const auto change = [&](std::string& path, bool has_escapes) {
    if (path.starts_with('/')) return;
    std::error_code error;
    std::string here = std::filesystem::current_path(error);
    if (error) return;
    if (has_escapes) absl::StrReplaceAll({{"%", "%%"}}, &here);
    path = std::filesystem::path(here) / path;
    changed = true;
  };
  if (!json.empty()) change(json, true);
  if (log_file != "stdout" && log_file != "stderr") change(log_file, true);
  if (cache != "auto" && cache != "off") change(cache, false);
  for (std::string& file : suppressions) change(file, false);
  return changed;
}

absl::Status Options::Set(std::string_view name, std::string_view value) {
  CUSHADOW_RETURN_IF_ERROR(Assign(*this, name, value));
  return CheckAgreement(*this);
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
    CUSHADOW_RETURN_IF_ERROR(Assign(*this, name, value));
  }
  return CheckAgreement(*this);
}

std::string Options::Serialize() const {
  const Options defaults;
  std::vector<std::string> pairs;
  for (const Row& row : kRows) {
    std::visit(
        [&](auto field) {
          if (this->*field == defaults.*field) return;
          pairs.push_back(Written(row.name, this->*field));
        },
        row.field);
  }
  return absl::StrJoin(pairs, ":");
}

void ExitForBadUsage(std::string_view message) {
  WriteAll(STDERR_FILENO, absl::StrCat("cushadow: ", message, "\n"));
  _exit(kUsageStatus);
}

const Options& ProcessOptions() {
  static const Options* const options = [] {
    auto* parsed = new Options();
    if (const absl::Status status = ReadEnvironment(*parsed); !status.ok())
      ExitForBadUsage(absl::StrCat(kOptionsVariable, ": ", status.message()));
    return parsed;
  }();
  return *options;
}

}  // namespace cushadow
