// The memory whose content may depend on bytes that nothing wrote. All other memory is clean.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <ranges>

#include "launch/values/scratch.h"
#include "report/finding.h"
#include "shadow/stream_order.h"

namespace cushadow::launch {

// Where some garbage came from.
struct GarbageSource {
  // `reached` is where it did harm.
  report::Finding FindingFor(const shadow::Work& reached) const;

  report::Allocation allocation;
  report::Unwritten unwritten;
  std::optional<shadow::Work> overwritten_by;
  std::optional<shadow::Work> first_use;  // None while it has only been copied.
};

// The program's memory holds what poison led to. This says what zeros would have led to. Work that
// we do not see may write the memory, so nothing here is believed before it has been looked at.
struct Garbage {
  enum class State : uint8_t {
    kFresh,        // All zeros, if the memory is still all poison.
    kHoles,        // Zeros in each aligned chunk of 16 bytes that is all poison.
    kCopied,       // What `zeroed` holds, if the memory still has its checksum.
    kOverwritten,  // All zeros, in place of another graph's temporary.
  };

  shadow::Range range;
  State state = State::kHoles;
  std::shared_ptr<const GarbageSource> source;  // Null if the holes are the memory's own.
  std::shared_ptr<Scratch::Copy> zeroed;
  uint32_t checksum = 0;
  bool computed = false;   // It differs in more than holes.
  bool subtle = false;     // As in Comparison.
  uint64_t first_job = 0;  // The number of a job that is sure to find it all poison.

  // Keeps only what the poison itself shows.
  void Coarsen() { *this = {range}; }
};

// One thread at a time.
class GarbageMap {
 public:
  // The entries that overlap the range, in order.
  auto In(shadow::Range range) {
    return std::ranges::subrange(First(range.begin), entries_.lower_bound(range.end)) |
           std::views::values;
  }
  auto All() { return entries_ | std::views::values; }

  // Afterwards no entry lies partly in the range. Returns false if that cost a computed difference.
  bool Cut(shadow::Range range);
  void Erase(shadow::Range range);
  // Also the parts that lie outside the range.
  void EraseWhole(shadow::Range range);
  void Set(Garbage garbage);

 private:
  using Entries = std::map<Address, Garbage>;

  Entries::iterator First(Address address);
  bool CutAt(Address address);

  Entries entries_;
};

}  // namespace cushadow::launch
