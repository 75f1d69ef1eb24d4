// Turns a launch's arguments into the bounds that its twin checks against.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "sass/twin_layout.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

// The value of a root that is a parameter or a variable; 0 for other kinds.
uint64_t RootValue(const sass::TwinLayout& layout, std::span<const uint64_t> variable_roots,
                   std::span<const std::byte> parameters, sass::RootId root);

struct Filled {
  // An address can come from elsewhere than a live allocation's root, so the twin needs the map.
  bool searches = false;
  sass::Variant fastest;  // For these bounds.
};

// Fills in all that follows the header in `parameters`, whose original part must be in place.
Filled FillBounds(const sass::TwinLayout& layout, std::span<const uint64_t> variable_roots,
                  const shadow::AllocationMap::View& map, std::span<std::byte> parameters);

}  // namespace cushadow::launch
