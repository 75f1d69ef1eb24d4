#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "report/finding.h"
#include "report/summary.h"

namespace cushadow::launch {

inline constexpr std::string_view kUnknownKernels = "(a graph's kernels)";
inline constexpr std::string_view kChildrenRunUnchecked =
    "the kernels that it launches run unchecked";
inline constexpr std::string_view kMapIsFull = "there were too many live allocations";

// Counts the launches that were checked, and the others with their reasons. Thread-safe.
class Coverage {
 public:
  // A negative number takes back launches that turned out not to be checked.
  void CountChecked(int launches) { checked_.fetch_add(launches, std::memory_order_relaxed); }
  void CountUnchecked(std::string_view kernel, std::string_view reason,
                      int64_t launches = 1) noexcept;
  // For a launch or a copy that went without one of its checks.
  void CountPartlyChecked(std::string_view kernel, std::string_view reason, int64_t launches = 1);
  // Moves one launch from the checked to the unchecked.
  void Retract(std::string_view kernel, std::string_view reason) {
    CountUnchecked(kernel, reason);
    CountChecked(-1);
  }

  // Whether no launch so far was unchecked or left out.
  bool AllChecked();

  // Counts a kernel's launches that the options leave out. The counter lasts as long as we do.
  std::atomic<int64_t>& LeftOut(const std::string& kernel, std::string_view reason);

  // CUPTI's own count of launches outside graphs. The count is given only if it covers the whole
  // run.
  void SetCuptiCounting(bool counting) { cupti_counting_ = counting; }
  void CountSeenByCupti() { seen_by_cupti_.fetch_add(1, std::memory_order_relaxed); }

  // Returns whether these are the first.
  bool CountBlockBounds(int launches) { return block_bounds_.fetch_add(launches) == 0; }
  void NoteFallback(const std::string& reason);

  // With the option debug-shrink.
  void NoteShrunk(const std::string& kernel, bool noticed);
  bool Noticed(const std::string& kernel);

  // Something went wrong that the counts do not show.
  void MarkIncomplete() { incomplete_ = true; }

  report::Summary Summarize();

 private:
  std::atomic<int64_t> checked_{0};
  std::atomic<uint64_t> seen_by_cupti_{0};
  std::atomic<bool> cupti_counting_{false};
  std::atomic<bool> incomplete_{false};
  std::atomic<uint64_t> block_bounds_{0};
  Mutex<rank::kTable> mutex_;
  std::set<std::string> fallbacks_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, bool> shrunk_ ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<std::string, std::string_view>, std::atomic<int64_t>> left_out_
      ABSL_GUARDED_BY(mutex_);
  // By kernel, then by reason.
  using Counts = absl::flat_hash_map<std::string, absl::flat_hash_map<std::string, uint64_t>>;
  Counts unchecked_ ABSL_GUARDED_BY(mutex_);
  Counts partly_checked_ ABSL_GUARDED_BY(mutex_);
};

inline Coverage& TheCoverage() { return PerProcess<Coverage>(); }

}  // namespace cushadow::launch
