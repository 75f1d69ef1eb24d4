#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>

#include "launch/monitor/findings.h"

namespace cushadow::launch {

// The thread that does what no call of the program's prompts: it drains the posts every few
// milliseconds, tells the time to those who go by it, and serves signals and the runner.
class Monitor {
 public:
  // At the first use of CUDA. Returns whether this call was the one that started it.
  static bool Start();

  // The rest is async-signal-safe.
  // Null unless this very process has started one. Costs a system call.
  static Monitor* Running();
  // Cheaper, but also true in a child of the process that it runs in.
  static bool MayBeRunning();

  // Has the thread settle and close the findings. Gives up, rather than hang, if the caller holds a
  // lock that the thread needs. Returns whether the process has failed.
  bool Finish(std::chrono::milliseconds limit);
  void AskToList() { asked_to_list_ = true; }
  void AskToToggle() { ++toggles_; }

 private:
  void Run();
  void Tend();

  Findings& findings_ = TheFindings();
  sem_t wake_{};
  std::atomic<bool> started_{false};
  std::atomic<int64_t> finish_limit_ms_{0};
  std::atomic<bool> asked_to_list_{false};
  std::atomic<int> toggles_{0};
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point tended_ = began_;
};

}  // namespace cushadow::launch
