#pragma once

#include <cuda.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <future>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/address.h"
#include "base/locks.h"
#include "base/shared_pages.h"
#include "launch/driver/mailbox.h"
#include "launch/driver/stamps.h"
#include "sass/abi/twin_abi.h"

namespace cushadow::launch {

// A graph's abi::Replay, as the host and the device address it.
struct ReplaySlot {
  abi::Replay* record = nullptr;
  uint64_t address = 0;
};

// What twins need in one CUDA context. Thread-safe.
class Context {
 public:
  explicit Context(CUcontext handle);

  CUcontext handle() const { return handle_; }
  int device() const { return device_; }
  int architecture() const { return architecture_; }  // 90 for sm_90.
  Mailbox& mailbox() { return mailbox_; }
  Mailbox& questions() { return questions_; }
  Mailbox& heap_calls() { return heap_calls_; }
  abi::HostPage& host_page() { return host_page_.span().front(); }

  // Has other threads do the slow parts of Prepare while the driver makes a context.
  static void PrepareAhead(int device);
  // Allocates and maps the memory that twins share with us, if that is still to be done.
  absl::Status Prepare();

  // After Prepare.
  void FillAddresses(abi::LaunchHeader& header) const;
  uint64_t AddressOf(StampSlot slot) const {
    return stamps_ + static_cast<uint32_t>(slot) * sizeof(uint64_t);
  }

  // In deep mode: the records of a traced launch, their address for the device, and their counts'.
  std::span<const abi::TraceRecord> trace() const { return trace_.span(); }
  uint64_t trace_address() const { return mapped_trace_; }
  uint64_t trace_counts() const { return device_page_ + offsetof(abi::DevicePage, traced); }
  // Whether the address is in the memory that twins share with us.
  bool IsOurs(Address address);

  // Makes the limit of a thread's stack larger by what a twin adds, if that is still to be done.
  void ReserveStack();
  size_t reserved_stack() const { return reserved_stack_; }

  // Copies device memory without waiting for the program's work. Empty if that fails.
  std::string Read(uint64_t address, size_t bytes) const;

  // Null if there is none to be had.
  ReplaySlot TakeReplaySlot();
  void ReturnReplaySlot(ReplaySlot slot);

  // Becomes ready once all work that was submitted so far has finished. The future is not valid
  // while a stream is capturing, whose capture the wait would spoil, unless we are `leaving`
  // anyway.
  std::shared_future<void> BeginWait(bool leaving = false);
  // Whether the last such wait is still going on.
  bool HasUnmetWait();
  // The program's own wait has ended, so an earlier one is met, though its thread may not know yet.
  void NoteIdle();

  void NoteTwinLaunch() { unsettled_.store(true, std::memory_order_relaxed); }
  // Waits for the twins that may still be running. Returns false if they outlast the limit.
  bool AwaitTwins(std::chrono::milliseconds limit, bool leaving = false);

  // What the last of our waits returned.
  CUresult last_wait() const { return *last_wait_; }
  // Returns whether this is the first time.
  bool MarkFaulted() { return !faulted_.exchange(true); }

  // Gives up all that is large, since launches in the History keep a context alive long after.
  void MarkDestroyed();
  bool destroyed() const { return destroyed_; }

 private:
  absl::Status MapHostMemory();
  absl::Status AllocateDevicePage();

  const CUcontext handle_;
  int device_ = 0;
  int architecture_ = 0;
  SharedPages<abi::HostPage> host_page_{1};
  SharedPages<abi::TraceRecord> trace_{size_t{abi::kTracedBlocks} * abi::kTraceRecords};
  Mailbox mailbox_{host_page().posts};
  Mailbox questions_{host_page().questions};
  Mailbox heap_calls_{host_page().heap_calls};
  std::atomic<size_t> reserved_stack_{0};
  std::atomic<bool> unsettled_{false};
  std::atomic<bool> destroyed_{false};
  std::atomic<bool> faulted_{false};
  const std::shared_ptr<std::atomic<CUresult>> last_wait_ =
      std::make_shared<std::atomic<CUresult>>();

  Mutex<rank::kOwner> mutex_;
  std::atomic<uint64_t> device_page_{0}, mapped_host_page_{0}, map_{0}, stamps_{0};  // For twins.
  std::atomic<uint64_t> mapped_trace_{0};
  std::atomic<uint64_t> mapped_after_{UINT64_MAX};  // How many contexts had ended by then.
  std::shared_future<void> idle_ ABSL_GUARDED_BY(mutex_);
  std::deque<SharedPages<abi::Replay>> replay_pages_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint64_t> replay_batches_ ABSL_GUARDED_BY(mutex_);  // Their addresses for the device.
  // Oldest first, as a destroyed graph may still be running.
  std::deque<ReplaySlot> replay_slots_ ABSL_GUARDED_BY(mutex_);
};

// The contexts that the program has used. Thread-safe.
class Contexts {
 public:
  // Null if there is none.
  std::shared_ptr<Context> Current();
  std::shared_ptr<Context> Get(CUcontext handle);
  std::shared_ptr<Context> Find(CUcontext handle);
  std::vector<std::shared_ptr<Context>> All();

  // After the driver has destroyed it.
  void Remove(CUcontext handle);
  uint64_t removed() const { return removed_; }

  // A green context shares the memory, modules and faults of its device's primary context, so all
  // of the above take it for that one.
  void AddGreen(CUcontext green, CUcontext primary);
  void RemoveGreen(CUcontext green);
  CUcontext WithoutGreen(CUcontext handle);

 private:
  SpinLock mutex_;
  absl::flat_hash_map<CUcontext, std::shared_ptr<Context>> contexts_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> removed_{0};
  absl::flat_hash_map<CUcontext, CUcontext> primaries_
      ABSL_GUARDED_BY(mutex_);  // By green context.
  std::atomic<bool> has_green_{false};
};

Contexts& AllContexts();

}  // namespace cushadow::launch
