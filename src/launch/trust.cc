#include "launch/trust.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/digest.h"
#include "base/files.h"
#include "base/options.h"
#include "base/per_process.h"
#include "launch/driver.h"
#include "launch/twin_cache.h"
#include "report/notice.h"

namespace cushadow::launch {
namespace {

namespace fs = std::filesystem;

constexpr int kPatienceMs = 60'000;
constexpr int kTriedArchitecture = 90;

struct Verdicts {
  absl::flat_hash_map<int, absl::Status> by_device;
};

// Found when the library is loaded, since its path may be relative.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const fs::path& kLibrary = *new fs::path([] {
  Dl_info self{};
  std::error_code ignored;
  return dladdr(reinterpret_cast<void*>(&TrustTwins), &self) != 0
             ? fs::weakly_canonical(self.dli_fname, ignored)
             : "";
}());

// Names this GPU model, driver and build of ours.
std::string Combination(int device) {
  std::array<char, 256> model{};
  int interface = 0;
  CUSHADOW_DRIVER(cuDeviceGetName)(model.data(), model.size() - 1, device);
  CUSHADOW_DRIVER(cuDriverGetVersion)(&interface);
  const std::string driver = ReadFile("/sys/module/nvidia/version").value_or("");
  return absl::StrCat(model.data(), "; CUDA ", interface, "; driver ",
                      absl::StripAsciiWhitespace(driver), "; cushadow ", BuildId());
}

// What it printed. A pipe tells its end even where the program ignores or reaps all children.
std::string RunSelfTest(int device) {
  std::string program = kLibrary.parent_path().parent_path() / "bin/cushadow";
  std::string command = "self-test";
  std::string ordinal = absl::StrCat(device);
  const std::array<char*, 4> arguments = {program.data(), command.data(), ordinal.data(), nullptr};
  std::string options = absl::StrCat(kOptionsVariable, "=cache=off");
  std::vector<char*> environment{options.data()};
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("LD_PRELOAD=") && !text.starts_with("CUSHADOW_") &&
        !text.starts_with("CUDA_INJECTION"))
      environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0) return "no pipe could be made";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  close(pipe[1]);
  const absl::Cleanup close_pipe = [&] { close(pipe[0]); };
  if (error != 0) return absl::StrCat(program, ": ", strerror(error));

  std::string output;
  std::array<char, 512> piece{};
  for (pollfd waiting{pipe[0], POLLIN, 0}; !output.ends_with(kSelfTestPassed);) {
    const int ready = poll(&waiting, 1, kPatienceMs);
    if (ready == 0) kill(child, SIGKILL);
    const ssize_t bytes = ready > 0 ? read(pipe[0], piece.data(), piece.size()) : ready;
    if (bytes < 0 && errno == EINTR) continue;
    if (bytes <= 0) break;
    output.append(piece.data(), bytes);
  }
  waitpid(child, nullptr, 0);
  return output;
}

absl::Status Decide(int device, int architecture) {
  const std::string combination = Combination(device);
  DiskCache& cache = TheCache();
  // The lock lets one of many ranks run the test for all.
  const int record = cache.usable() ? open(cache.folder().c_str(), O_RDONLY | O_CLOEXEC) : -1;
  if (record >= 0) flock(record, LOCK_EX);
  const absl::Cleanup unlock = [&] {
    if (record < 0) return;
    flock(record, LOCK_UN);
    close(record);
  };
  if (cache.Find(combination)) return absl::OkStatus();

  const std::string output = RunSelfTest(device);
  std::string_view rest = output;
  const bool began = absl::ConsumePrefix(&rest, kSelfTestBegan);
  if (began && rest == kSelfTestPassed) {
    cache.Store(combination, kSelfTestPassed);
    return absl::OkStatus();
  }
  rest = rest.empty() ? "it crashed or hung" : absl::StripAsciiWhitespace(rest);
  if (!began && architecture == kTriedArchitecture) {
    report::Notice(
        absl::StrCat("the self-test did not run (", rest, "); checking goes ahead without it"));
    return absl::OkStatus();
  }
  report::Notice(absl::StrCat("NO KERNEL ON cuda:", device,
                              " WILL BE CHECKED: the self-test did not pass (", rest, ")"));
  return absl::FailedPreconditionError("the self-test did not pass on its GPU");
}

}  // namespace

absl::Status TrustTwins(int device, int architecture) {
  const auto [known, fresh] = PerProcess<Verdicts>().by_device.try_emplace(device);
  if (fresh) known->second = Decide(device, architecture);
  return known->second;
}

}  // namespace cushadow::launch
