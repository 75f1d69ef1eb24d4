// Ordinary host memory, which only copies may use.
#pragma once

#include <optional>
#include <span>

#include "absl/container/btree_map.h"
#include "base/locks.h"
#include "report/finding.h"
#include "shadow/range.h"

namespace cushadow::shadow {

// The tensors that a framework keeps there. Thread-safe.
class PageableTensors {
 public:
  void Add(Address begin, uint64_t bytes, report::StackId allocated_at);
  void Remove(Address begin);
  std::optional<report::Allocation> Find(Address address);

 private:
  SpinLock mutex_;
  absl::btree_map<Address, std::pair<uint64_t, report::StackId>> tensors_ ABSL_GUARDED_BY(mutex_);
};

PageableTensors& AllPageableTensors();

// The driver reserves device addresses in the host's address space, without access rights.
bool IsReadableOnHost(Address address) CUSHADOW_SLOW;

// Copies without a fault. Returns whether all bytes came, and otherwise may leave a reason in
// errno.
bool ReadFromHost(Address address, std::span<std::byte> into) CUSHADOW_SLOW;

// The mapping around a readable address.
std::optional<Range> ReadablePages(Address address) CUSHADOW_SLOW;
// Quick for readable memory, and false where the system offers no quick way to tell.
bool IsSurelyUnreadable(Address address) CUSHADOW_SLOW;

}  // namespace cushadow::shadow
