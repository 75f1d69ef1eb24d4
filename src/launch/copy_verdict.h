#pragma once

#include <optional>

#include "launch/pins.h"
#include "launch/transfer.h"
#include "report/finding.h"

namespace cushadow::launch {

// What is known of one side of a transfer. A finding lacks its call and its stacks.
struct SideVerdict {
  std::optional<report::Finding> finding;
  bool only_if_refused = false;   // The driver may serve it all the same, and then it is legal.
  std::optional<uint64_t> begin;  // Of its legal range.
  std::optional<int> device;      // Unless the host can reach it.
  bool pageable = false;
};

// `device` is the one that the transfer is submitted to. In a graph, `pin` is for the address.
SideVerdict JudgeSide(const Transfer& transfer, bool target, int device, const Pin* pin = nullptr);

}  // namespace cushadow::launch
