// What a graph's kernel points at. A graph freezes its arguments, so each pointer stays tied to the
// allocation that it was in when the launch was recorded.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "launch/transfer.h"
#include "report/stack.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

struct Pin {
  uint64_t pointer = 0;
  shadow::Record target;

  // What the pointer may reach now: an empty range if its allocation is gone.
  shadow::Range Reach(shadow::AllocationMap::View& map) const;
};

struct Pinned {
  std::vector<Pin> pins;
  report::StackId recorded_at = report::StackId::kNone;
  report::StackId forward_at = report::StackId::kNone;
  int device = 0;
  report::StackId switched_at = report::StackId::kNone;
};

// Pins each word of `parameters`, and each of `variables`, that is in a live allocation.
Pinned PinNow(std::span<const std::byte> parameters, std::span<const uint64_t> variables,
              int device, report::StackId forward_at = report::StackId::kNone);

// Remembers captured launches and copies until their graph is instantiated, when their temporaries
// have been freed already. They are known by content, which survives cloning and nesting.
// Thread-safe.
class Captures {
 public:
  void Began();
  void Add(const void* kernel, std::span<const std::byte> parameters, Pinned pinned);
  std::optional<Pinned> Find(const void* kernel, std::span<const std::byte> parameters);

 private:
  struct Entry {
    uint64_t capture;
    Pinned pinned;
  };

  std::mutex mutex_;
  uint64_t capture_ = 0;
  absl::flat_hash_map<uint64_t, Entry> launches_;
  std::deque<uint64_t> order_;
};

Captures& AllCaptures();

void NoteCapturedTransfer(const Transfer& transfer, int device);
// As it was captured or, failing that, as things stand.
Pinned PinnedOf(const Transfer& transfer, int device);

}  // namespace cushadow::launch
