// Turns a launch's arguments into the bounds that its twin checks against.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "launch/reuse.h"
#include "launch/roots.h"
#include "sass/twin_layout.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

struct BoundsRequest {
  const sass::TwinLayout& layout;
  std::span<const uint64_t> variable_roots;
  uint32_t shared_limit;  // The first shared address that the block does not own.
  abi::Denials denials;   // Those that are about this device.
  const shadow::AllocationMap::View& map;
  // The range that a pointer may reach. An empty one stands for an allocation that is gone, or
  // that this device may not use.
  absl::FunctionRef<std::optional<shadow::Range>(uint64_t)> find;
};

struct Filled {
  // An address can come from elsewhere than a live allocation's root, so the twin searches the map.
  bool searches = false;
  sass::Variant fastest;  // For these bounds.
  // Those that some access certainly goes by, if it executes. An indexed array may hold stale
  // pointers, so its entries are not among them.
  Operands operands;
};

// Fills in the bounds in `header`, and all that follows the header in `parameters`, whose original
// part must be in place.
Filled FillBounds(const BoundsRequest& request, std::span<std::byte> parameters,
                  abi::LaunchHeader& header);

}  // namespace cushadow::launch
