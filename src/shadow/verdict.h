#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "report/finding.h"
#include "shadow/allocation_map.h"

namespace cushadow::shadow {

// An access that a kernel refused to make.
struct BadAccess {
  uint64_t address = 0;
  bool misaligned = false;
  std::span<const uint64_t> roots;  // What the address may derive from; not all are pointers.
  std::span<const report::Allocation> departed;  // Freed since a graph recorded pointers into them.
  bool certain = false;  // The address derives from a root that lay in an allocation.
  Epoch epoch = 0;       // Of the launch.
  uint64_t bytes = 0;
  bool writes = false;
  int device = 0;
  bool lacks_guard = false;  // All of the kernel's memory is on one other device.
};

struct Verdict {
  report::Kind kind = report::Kind::kWildPointer;
  std::optional<size_t> root;  // Index of the root to blame.
  std::optional<report::Allocation> allocation;
  std::optional<report::Allocation> neighbour;
  report::DeviceMismatch::Cause cause{};  // For the kind kWrongDevice.
};

// Says what kind of bug the access is, and which allocation it concerns.
Verdict Judge(const AllocationMap::View& map, const BadAccess& access);

}  // namespace cushadow::shadow
