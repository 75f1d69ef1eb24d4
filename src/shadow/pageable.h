// Ordinary host memory, which only copies may use.
#pragma once

#include <mutex>
#include <optional>

#include "absl/container/btree_map.h"
#include "base/spin_lock.h"
#include "report/finding.h"

namespace cushadow::shadow {

// The tensors that a framework keeps there. Thread-safe.
class PageableTensors {
 public:
  void Add(uint64_t begin, uint64_t bytes, report::StackId allocated_at);
  void Remove(uint64_t begin);
  std::optional<report::Allocation> Find(uint64_t address);

 private:
  SpinLock mutex_;
  absl::btree_map<uint64_t, std::pair<uint64_t, report::StackId>> tensors_;
};

PageableTensors& AllPageableTensors();

// The driver reserves device addresses in the host's address space, without access rights.
bool IsReadableOnHost(uint64_t address);

// Quick for readable memory, and false where the system offers no quick way to tell.
bool IsSurelyUnreadable(uint64_t address);

}  // namespace cushadow::shadow
