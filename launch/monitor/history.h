#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "base/ring.h"
#include "launch/driver/stamps.h"
#include "launch/twins/twin.h"
#include "report/finding.h"
#include "report/stacks/stack.h"
#include "shadow/allocation_map.h"
#include "shadow/call_views.h"
#include "shadow/ruling.h"
#include "shadow/stream_order.h"

namespace cushadow::launch {

struct GraphOutline;

// Of a kernel, or of a graph's replay.
struct LaunchFacts {
  // The twin that ran or, in watch mode, that could have. Without one, `name` is the kernel's.
  std::shared_ptr<const Twin> twin;
  std::shared_ptr<const std::string> name;
  std::shared_ptr<const GraphOutline> outline;
  shadow::SharedCall call;
  shadow::StreamOrder::Mark mark;
  shadow::Epoch epoch = 0;
  report::StackId launched_at = report::StackId::kNone;
  report::Activity activity;
  report::StackId switched_at = report::StackId::kNone;
  report::ScopeId scope = report::ScopeId::kNone;  // History::Add sets it, and the step.
  int device = 0;
  report::SharedMemory shared;
  bool checked = false;
  bool stamped = false;
  bool lacks_guard = false;
  bool overlaps = false;  // The launch may begin before the one before it has finished.
};

struct PastLaunch : LaunchFacts {
  StampSlot stamp = StampSlot::kNone;
  report::StackId captured_at = report::StackId::kNone;
  std::vector<report::Allocation> departed;  // What a graph's kernel points at, but is gone.
  std::vector<shadow::RootValue> roots;      // The tensors that a graph's kernel is tied to.
  std::vector<std::byte> parameters;  // The original's and, if it was checked, each class's ranges.
};

// For a replay whose time is not known.
inline constexpr shadow::Epoch kPresentEpoch = UINT64_MAX;

inline constexpr std::string_view kForgottenKernel = "(launched too long ago to be known)";

// The latest launches, kept until a post or a fault may ask about them. Thread-safe.
class History {
 public:
  // Returns the launch's id. Ids count up from 0.
  uint64_t Add(LaunchFacts&& facts, std::span<const std::byte> parameters);
  // For a launch that the driver refused.
  void Cancel(uint64_t id);
  uint64_t NextId();
  // The original's parameters of the last launch. Empty unless it had a twin.
  std::vector<std::byte> LatestArguments();

  // For a graph's kernel, which stays known until long after Release.
  uint64_t Keep(PastLaunch launch, std::span<const std::byte> parameters);
  void Release(uint64_t id);

  std::optional<PastLaunch> Find(uint64_t id);
  // A post's launch. For a graph's kernel it has the replay's stack, epoch, scope and mark.
  std::optional<PastLaunch> Find(const abi::Post& post);

 private:
  struct Entry {
    LaunchFacts facts;
    uint64_t first_byte = 0;  // Counted from the first launch.
    size_t bytes = 0;
  };

  // Far more than the driver queues on one stream.
  static constexpr size_t kLaunches = Stamps::kLatest;
  static constexpr size_t kBytes = 16 << 20;

  SpinLock mutex_;
  Ring<Entry, kLaunches> entries_ ABSL_GUARDED_BY(mutex_);
  SharedPages<std::byte> bytes_ ABSL_GUARDED_BY(mutex_){kBytes};  // Also a ring.
  uint64_t next_byte_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<uint64_t, PastLaunch> kept_ ABSL_GUARDED_BY(mutex_);
  std::deque<uint64_t> released_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_kept_ ABSL_GUARDED_BY(mutex_) = uint64_t{1} << 63;
};

inline History& TheHistory() { return PerProcess<History>(); }

}  // namespace cushadow::launch
