// The work that the GPU may still be doing, on any stream.
#pragma once

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "base/locks.h"
#include "launch/driver/streams.h"

namespace cushadow::launch {

// Waits by events, which another thread's capture does not forbid. The StreamOrder is not told of
// these waits, so they hide no race. Thread-safe.
class PendingWork {
 public:
  // After work was queued. `may_wait` says that it may not end before the program has gone on.
  void Add(const std::shared_ptr<Context>& context, CUstream stream, bool may_wait);

  // Around a call that queues work and its Add, unless the caller keeps others from Await.
  void BeginCall() { ++calls_; }
  void EndCall() { --calls_; }

  bool AnyMayWait();
  // Whether all work that may be unfinished is on this stream, and will end by itself.
  bool IsOnlyOn(const Context& context, CUstream stream);

  // Returns whether all has ended. Work that may wait gets less time whenever it has outlasted it.
  bool Await() CUSHADOW_SLOW;

 private:
  struct Marker {
    std::shared_ptr<Context> context;
    CUevent event = nullptr;
    std::shared_ptr<shadow::StreamOrder::Stream> stream;  // Null once its work has ended.
    bool may_wait = false;
    bool overdue = false;
  };
  struct Look {
    bool idle = true;
    bool may_wait = false;
    bool overdue = false;
    CUresult error = CUDA_SUCCESS;
  };
  static constexpr std::chrono::microseconds kFullPatience{200'000};

  Look Query(bool give_up);

  std::atomic<int> calls_{0};
  std::atomic<std::chrono::microseconds> patience_{kFullPatience};
  Mutex<rank::kTable> mutex_;
  std::vector<Marker> markers_ ABSL_GUARDED_BY(mutex_);
  bool lost_track_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace cushadow::launch
