#include "cli/run.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <sstream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status.h"
#include "cli/child.h"
#include "report/json.h"
#include "report/roll.h"

namespace cushadow::cli {
namespace {

namespace fs = std::filesystem;
using Roll = std::map<int, report::RollEntry>;

// How long to wait for workers that are still ending when the command has.
constexpr std::chrono::seconds kGrace{5};

void Prepend(const char* variable, const std::string& value) {
  const char* rest = getenv(variable);
  setenv(variable, (rest != nullptr && *rest != '\0' ? value + ":" + rest : value).c_str(), 1);
}

absl::Status PreloadLibrary(std::string_view name) {
  std::error_code error;
  const fs::path folder =
      fs::read_symlink("/proc/self/exe", error).parent_path().parent_path() / "lib";
  const fs::path library = folder / name;
  if (!fs::exists(library, error)) {
    return absl::NotFoundError(absl::StrCat("cannot find ", library.string()));
  }
  if (folder.string().find_first_of(":;") != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot preload from a path with ':' or ';': ", library.string()));
  }
  // LD_PRELOAD is split at spaces too, but the search path is not.
  const bool has_space = folder.string().find(' ') != std::string::npos;
  if (has_space) Prepend("LD_LIBRARY_PATH", folder);
  Prepend("LD_PRELOAD", has_space ? library.filename() : library);
  return absl::OkStatus();
}

absl::StatusOr<std::string> CreateRoll() {
  std::error_code error;
  fs::path folder = fs::temp_directory_path(error);
  if (error) folder = "/tmp";
  std::string path = fs::absolute(folder / "cushadow-XXXXXX", error);
  const int file = mkstemp(path.data());
  if (file < 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot create a file in ", folder.string(), ": ", strerror(errno)));
  }
  close(file);
  setenv(report::kRollVariable, path.c_str(), 1);
  return path;
}

struct ProcessStatus {
  char state = 'Z';  // So one that is gone has ended, and has no parent.
  int parent = 0;
};

ProcessStatus StatusOf(int pid) {
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or("");
  ProcessStatus status;
  std::istringstream(stat.substr(stat.rfind(')') + 1)) >> status.state >> status.parent;
  return status;
}

bool IsRunning(int pid) { return StatusOf(pid).state != 'Z'; }

// One that was killed stays on the roll, while its id may go to a stranger.
bool IsDescendant(int pid) {
  while (pid > 1 && pid != getpid()) pid = StatusOf(pid).parent;
  return pid == getpid();
}

// Any other process has no handler for the signal, and would end.
void SignalCudaUsers(const std::string& roll_path, int number) {
  bool any = false;
  for (const auto& [pid, entry] : report::ParseRoll(ReadFile(roll_path).value_or(""))) {
    if (entry.summaries_owed > 0 && IsDescendant(pid)) any |= kill(pid, number) == 0;
  }
  if (!any) std::cerr << "cushadow: no process is using CUDA, so the signal goes to none\n";
}

absl::StatusOr<Roll> ReadSettledRoll(const std::string& path) {
  const auto deadline = std::chrono::steady_clock::now() + kGrace;
  for (bool settled = false;;) {
    CUSHADOW_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    Roll roll = report::ParseRoll(text);
    // One more read after the last worker has gone, for what it wrote on its way out.
    if (settled || std::chrono::steady_clock::now() > deadline) return roll;
    settled = std::ranges::none_of(roll, [](const auto& process) {
      return process.second.summaries_owed > 0 && IsRunning(process.first);
    });
    if (!settled) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

void ReportIncomplete(const Roll& roll, const Options& options) {
  for (const auto& [pid, entry] : roll) {
    if (entry.summaries_owed <= 0) continue;
    std::cerr << "cushadow: incomplete: process " << pid
              << (IsRunning(pid) ? " is still running" : " ended without a summary")
              << "; its last launches may be unchecked\n";
    if (options.json.empty()) continue;
    const absl::Status status = AppendToFile(
        options.json, report::SummaryJson({.findings = entry.findings, .incomplete = true}, pid));
    if (!status.ok()) std::cerr << "cushadow: cannot write " << status.message() << "\n";
  }
}

}  // namespace

absl::StatusOr<int> Run(Options options, std::vector<std::string> command) {
  options.MakePathsAbsolute();
  if (!options.json.empty()) {
    if (const absl::Status status = AppendToFile(options.json, ""); !status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("cannot write ", status.message()));
    }
  }
  setenv(kOptionsVariable, options.Serialize().c_str(), 1);
  if (options.virtual_devices > 1) CUSHADOW_RETURN_IF_ERROR(PreloadLibrary(kVirtualLibrary));
  CUSHADOW_RETURN_IF_ERROR(PreloadLibrary("libcushadow.so"));
  CUSHADOW_ASSIGN_OR_RETURN(const std::string roll_path, CreateRoll());
  const absl::Cleanup remove_roll = [&] { unlink(roll_path.c_str()); };

  const Diversion to_cuda_users{
      {SignalNumber(options.list_signal), SignalNumber(options.toggle_signal)},
      [&](int number) { SignalCudaUsers(roll_path, number); }};
  CUSHADOW_ASSIGN_OR_RETURN(const int status, RunChild(std::move(command), to_cuda_users));
  const absl::StatusOr<Roll> roll = ReadSettledRoll(roll_path);
  if (!roll.ok()) {
    std::cerr << "cushadow: incomplete: findings in child processes are unknown: "
              << roll.status().message() << "\n";
    return status != 0 ? status : W_EXITCODE(kUsageStatus, 0);
  }
  ReportIncomplete(*roll, options);
  if (std::ranges::any_of(*roll, [](const auto& process) { return process.second.findings > 0; })) {
    return W_EXITCODE(kFindingStatus, 0);
  }
  if (status == 0 && roll->empty()) {
    return absl::FailedPreconditionError("the command never used CUDA, so nothing was checked");
  }
  return status;
}

}  // namespace cushadow::cli
