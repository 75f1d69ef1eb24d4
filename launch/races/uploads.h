// Pinned memory that the host rewrites before a queued copy or kernel has read it. A sample of the
// source is compared before the program can know that the work has ended, so timing plays no part.
#pragma once

#include <atomic>
#include <deque>
#include <string>
#include <vector>

#include "base/locks.h"
#include "base/per_process.h"
#include "launch/races/evidence.h"

namespace cushadow::launch {

// Thread-safe. Each function returns the findings that it has made.
class Uploads {
 public:
  using Order = shadow::StreamOrder;
  using Findings = std::vector<report::Finding>;

  // Whether the program has ever uploaded from pinned memory.
  bool any() const { return any_.load(std::memory_order_relaxed); }

  // For an asynchronous copy that has been queued, or a kernel that may read any of `source`. That
  // has no gaps, and lies in `allocation`. Only StreamRaces knows which bytes a kernel has read.
  Findings Add(shadow::Range source, const report::Allocation& allocation, const Evidence& copy);

  // Before work is queued that may write this memory in a legal order, or any if there is no range.
  Findings NoteWriter(const Order::Clock& point, std::optional<shadow::Range> range);
  Findings BeforeFree(shadow::Range range);

  // Of those that count as finished, or of all.
  Findings Conclude(bool all);

 private:
  struct Upload {
    shadow::Range source;
    report::Allocation allocation;
    shadow::Work work;
    report::ScopeId scope;
    Order::Mark mark;
    std::string sample;
  };
  struct Writer {
    shadow::Range range;
    Order::Clock point;
  };

  static std::optional<report::Finding> Compare(const Upload& upload);
  Findings End(absl::FunctionRef<bool(const Upload&)> ends) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayBeWritten(shadow::Range range) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<bool> any_{false};
  Mutex<rank::kOwner> mutex_;
  std::deque<Upload> uploads_ ABSL_GUARDED_BY(mutex_);
  std::vector<Writer> writers_ ABSL_GUARDED_BY(mutex_);
  Order::Clock writers_of_any_ ABSL_GUARDED_BY(mutex_);
};

inline Uploads& TheUploads() { return PerProcess<Uploads>(); }

}  // namespace cushadow::launch
