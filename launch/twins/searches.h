// What a kernel's twins have had to search the map for, and the hints that spare them the next
// time.
#pragma once

#include <atomic>
#include <vector>

#include "base/locks.h"
#include "sass/abi/twin_layout.h"
#include "shadow/range.h"

namespace cushadow::launch {

// Thread-safe.
class Searches {
 public:
  struct Advice {
    uint64_t classes = 0;  // A bit for each that has searched, as in sass::Variant.
    bool tiles = false;    // Whether a tile has searched.
    uint8_t hint_bits = abi::kHintBits.front();
    std::vector<shadow::Range> hints;  // The likeliest first.
    size_t noted = 0;                  // So many of those the kernel has searched for.
  };

  // For abi::LaunchHeader::notes.
  uint64_t NotesOffset();

  // Whether a launch that has ended made an access outside the ranges of its parameters' pointers.
  bool Any(abi::HostPage& page) const;

  // Takes in the notes that have arrived. A pointer in memory either stays for many launches, or
  // leads to a temporary. So the hints are the noted ranges that still live, and then the newest.
  Advice Advise(abi::HostPage& page, const sass::TwinLayout& layout, abi::Denials denials);

 private:
  void Collect(abi::Notes& notes, const sass::TwinLayout& layout)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::atomic<uint32_t> row_{0};  // Counts from 1. Kernels may share a row, which costs only time.
  std::atomic<uint64_t> classes_{0};
  std::atomic<bool> tiles_{false};
  Mutex<rank::kTable> mutex_;
  std::vector<Address> begins_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  uint8_t hint_bits_ ABSL_GUARDED_BY(mutex_) = abi::kHintBits.front();
};

}  // namespace cushadow::launch
