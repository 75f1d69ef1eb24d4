#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "launch/context.h"
#include "launch/coverage.h"
#include "launch/history.h"
#include "report/reporter.h"

namespace cushadow::launch {

// Turns posts into reports while the process runs, and writes its summary when it ends.
// Thread-safe.
class Monitor {
 public:
  // Null unless this very process has started one. Async-signal-safe, at the cost of a system call.
  static Monitor* Running();

  // At the first use of CUDA. Returns whether this call was the one that started it.
  static bool Start();

  Coverage& coverage() { return coverage_; }
  History& history() { return history_; }

  // Reports whatever has been posted. Unless told to keep going, a finding ends the process, and
  // no thread returns from here meanwhile: none may go on to save what the kernel left.
  void Drain();

  // For a finding that was made on the host. It comes after those that have been posted. Returns
  // whether the call is to be refused.
  bool Report(const report::Finding& finding);

  // Tells the host how things stand, if it has asked, or in any case after waiting for the twins.
  // Only the program's own threads may `settle`: they know that no capture is about to begin.
  void AnswerHost(bool settle);

  // Waits for the twins that are still running, in one context or in all, and drains.
  void Settle(Context& context);
  void SettleAll(std::chrono::milliseconds limit);

  // Writes the summary, without calling the driver. Returns whether the process has failed.
  bool Finish();

  // Has the monitor's own thread settle and finish. Async-signal-safe: it gives up, rather than
  // hang, if the calling thread holds a lock that the other needs.
  bool FinishFromAnywhere(std::chrono::milliseconds limit);

  // What the user's signals ask of the monitor's own thread. Async-signal-safe.
  void AskToList() { asked_to_list_ = true; }
  void AskToToggle() { ++toggles_; }

  static constexpr std::chrono::seconds kExitLimit{20};

 private:
  void Watch();
  void Tend();
  void DrainLocked(bool last);
  bool ReportLocked(report::Finding finding, shadow::Epoch epoch);
  void Handle(const abi::Post& post, int device);

  Coverage coverage_;
  History history_;
  report::Reporter reporter_;

  std::mutex drain_mutex_;
  absl::flat_hash_set<std::pair<uint64_t, uint64_t>> retracted_;  // Launches, and their replays.
  absl::flat_hash_set<std::tuple<std::string, report::StackId, uint32_t>> suppressed_sites_;

  sem_t wake_{};
  std::atomic<bool> started_{false};
  std::atomic<int64_t> finish_limit_ms_{0};
  std::atomic<bool> asked_to_list_{false};
  std::atomic<int> toggles_{0};
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point tended_ = began_;
  std::atomic<bool> finished_{false};
  std::atomic<bool> reporting_{false};
  std::atomic<uint64_t> answered_{0};
};

Monitor& TheMonitor();

// Ends the process at once, past our own _exit.
[[noreturn]] void ExitNow(int status);

}  // namespace cushadow::launch
