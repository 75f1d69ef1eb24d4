// Which queued work is ordered before which, going only by what the program did: streams, events,
// and waits and queries that succeeded. The order keeps the uses of freed memory that may be
// unfinished.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "base/locks.h"
#include "shadow/allocation.h"

namespace cushadow::shadow {

// A kernel or a copy, as a report would name it.
struct Work {
  std::shared_ptr<const std::string> kernel;  // Mangled.
  std::string_view call;                      // A literal.
  report::StackId queued_at = report::StackId::kNone;
  report::StackId captured_at = report::StackId::kNone;
  report::Activity activity;
  uint64_t stream = 0;
  int device = 0;
};

// Thread-safe.
class StreamOrder {
 public:
  // Counts all work, on all streams.
  using Tick = uint64_t;
  struct Timeline {
    const void* context;
    uint64_t handle;
    Tick finished = 0;  // As far as order goes.
    Tick ended = 0;     // In fact.
    // Other work may know, in a way that we do not see, that the stream has come so far.
    Tick signalled = 0;
  };
  // One piece of work, and all before it on its stream.
  struct Mark {
    std::shared_ptr<Timeline> timeline;
    Tick tick = 0;

    bool finished() const { return tick <= timeline->finished; }
  };
  // For some streams, the last work that comes before a point.
  using Clock = absl::InlinedVector<Mark, 2>;

  // The legacy stream and the blocking streams of a context wait for each other.
  enum class Kind : uint8_t { kLegacy, kBlocking, kNonBlocking };
  struct Stream;

  struct Race {
    Work use;
    report::Allocation freed;
    std::optional<Mark> if_picked;  // Set if the work may have left the memory alone.
  };

  std::shared_ptr<Stream> AddStream(const void* context, uint64_t handle, Kind kind);
  void RemoveStream(const std::shared_ptr<Stream>& stream);

  // Work that uses the allocations which begin at these addresses, and may use the `picked` ones.
  Mark Queue(Stream& stream, std::span<const Address> allocations = {}, const Work& work = {},
             std::span<const Address> picked = {});

  // The point after all that is queued so far, on one stream or on all.
  Clock PointAfter(Stream& stream);
  Clock PointAfterAll(const void* context = nullptr);
  void Wait(Stream& stream, const Clock& point, report::StackId at = report::StackId::kNone);

  // The host has learnt that work has finished. `asked` is Now() before it began to wait.
  Tick Now() const { return now_.load(std::memory_order_relaxed); }
  void Finished(const Clock& point, Tick asked = UINT64_MAX);
  // The same for a stream's work. The driver's wait for a blocking stream does not cover what the
  // legacy stream was given after that work, so this counts only for the order.
  void Finished(Stream& stream, Tick asked);
  // For work that all later work follows.
  void CountAsFinished(const Clock& point);
  bool IsFinished(const Mark& mark);
  bool HasEnded(const Mark& mark);

  // Whether the program has used more than one stream.
  bool HasSeveralStreams() const { return streams_added_.load(std::memory_order_relaxed) > 1; }
  // The last work of `other` that the stream's last work is known to follow.
  Tick Followed(const Stream& stream, const Timeline& other);
  // The stream's work just before `mark`, if that is its last; otherwise 0.
  Tick TickBefore(const Stream& stream, const Mark& mark);
  // Where the program last made the stream wait for work of `other`.
  report::StackId LastWait(const Stream& stream, const Timeline& other);
  bool WasSignalled(const Mark& mark);

  void Add(Clock& clock, const Clock& point);
  void DropFinished(Clock& clock);
  void DropEnded(Clock& clock);

  // Work can order itself through a word in one of these allocations: the last on `stream`
  // `signals` by writing one, or `polls` one. Uses before a signal that someone may await are no
  // races.
  void NoteFlags(Stream& stream, std::span<const Address> allocations, bool signals, bool polls);
  // The same, for a signal that anyone may await.
  void Signal(const Clock& point);

  // Returns whether it has uses that are neither finished nor, given one, ordered before `stream`.
  bool Free(const report::Allocation& freed, Stream* stream);

  // A use of this memory that new work on `stream`, or on the host without one, does not follow.
  bool HasFreedUses() const { return has_freed_uses_.load(std::memory_order_relaxed); }
  std::optional<Race> Reissue(Range range, Stream* stream);

 private:
  struct Use {
    Mark mark;
    Work work;
    bool picked = false;
  };
  using Uses = absl::InlinedVector<Use, 1>;  // The last of each sort on each stream.
  struct Freed {
    report::Allocation allocation;
    Address end;  // Of a part that has not been handed out again.
    Uses uses;
  };

  struct Flag {
    Clock signal;
    Mark signaller, poller;
  };
  struct Context {
    std::shared_ptr<Stream> legacy;
    absl::flat_hash_set<std::shared_ptr<Stream>> blocking, others;
    Clock orphans;  // Of destroyed streams.
    Clock blocking_orphans;
  };

  static void Join(Clock& clock, const Mark& mark);
  static void Join(Clock& clock, const Clock& other);
  static void JoinStream(Clock& clock, const Stream& stream);
  static void JoinImplied(Clock& clock, const Stream& stream);
  void Advance(Stream& stream) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void DropOrdered(Uses& uses, const Stream* stream);
  static void MarkSignalled(const Clock& point);
  void Sweep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  SpinLock mutex_;
  std::atomic<Tick> now_{0};
  std::atomic<uint64_t> streams_added_{0};
  absl::flat_hash_map<const void*, std::unique_ptr<Context>> contexts_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Address, Uses> live_ ABSL_GUARDED_BY(mutex_);
  absl::btree_map<Address, Freed> freed_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Address, Flag> flags_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_freed_uses_{false};
  size_t sweep_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

StreamOrder& Order();

}  // namespace cushadow::shadow
