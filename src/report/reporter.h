#pragma once

#include <mutex>
#include <set>
#include <span>
#include <string>
#include <tuple>

#include "report/finding.h"

namespace cushadow::report {

// Sends this process's findings and summary to stderr, the JSON log and the roll. Thread-safe.
class Reporter {
 public:
  // Announces that this process uses CUDA, and so owes a summary.
  static void Open();

  // Does nothing if the same kernel or call was already reported for this kind and launch stack.
  void Report(const Finding& finding);

  static void ListUnfinished(std::span<const Launch> launches, uint64_t more);

  // Fills in the number of findings. Only the first call has any effect.
  void Close(Summary summary);

 private:
  std::mutex mutex_;
  std::set<std::tuple<Kind, Operation, std::string, StackId, StackId, StackId>> reported_;
  bool closed_ = false;
};

}  // namespace cushadow::report
