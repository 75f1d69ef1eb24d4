#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/ring.h"
#include "base/spin_lock.h"
#include "launch/stamps.h"
#include "launch/twin.h"
#include "report/stack.h"
#include "shadow/allocation_map.h"
#include "shadow/stream_order.h"

namespace cushadow::launch {

struct GraphOutline;

// Of a kernel, or of a graph's replay.
struct LaunchFacts {
  // The one that ran or, in watch mode, that could have. Without one, `name` is the kernel's.
  std::shared_ptr<const Twin> twin;
  std::shared_ptr<const std::string> name;
  std::shared_ptr<const GraphOutline> outline;
  shadow::StreamOrder::Mark mark;
  shadow::Epoch epoch = 0;
  report::StackId launched_at = report::StackId::kNone;
  report::StackId forward_at = report::StackId::kNone;
  report::StackId switched_at = report::StackId::kNone;
  report::ScopeId scope = report::ScopeId::kNone;  // History::Add sets it.
  int device = 0;
  report::SharedMemory shared;
  bool checked = false;
  bool stamped = false;
  bool lacks_guard = false;
  bool overlaps = false;  // It may begin before the one before it has finished.
};

struct LaunchRecord : LaunchFacts {
  StampSlot stamp = StampSlot::kNone;
  std::vector<report::Allocation> departed;  // What a graph's kernel points at, but is gone.
  std::vector<std::byte> parameters;  // The original's and, if it was checked, each class's ranges.
};

inline constexpr std::string_view kForgottenKernel = "(launched too long ago to be known)";

// The latest launches, kept until a post or a fault may ask about them. Thread-safe.
class History {
 public:
  // Returns its id. Ids count up from 0.
  uint64_t Add(LaunchFacts&& facts, std::span<const std::byte> parameters);
  // For a launch that the driver refused.
  void Cancel(uint64_t id);
  uint64_t NextId();

  // For a graph's kernel, which stays known until long after Release.
  uint64_t Keep(LaunchRecord record, std::span<const std::byte> parameters);
  void Release(uint64_t id);

  std::optional<LaunchRecord> Find(uint64_t id);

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
  Ring<Entry, kLaunches> entries_;
  SharedPages<std::byte> bytes_{kBytes};  // Also a ring.
  uint64_t next_byte_ = 0;
  absl::flat_hash_map<uint64_t, LaunchRecord> kept_;
  std::deque<uint64_t> released_;
  uint64_t next_kept_ = uint64_t{1} << 63;
};

}  // namespace cushadow::launch
