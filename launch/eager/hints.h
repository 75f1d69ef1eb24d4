// Writes the tables in which a twin finds the ranges of the pointers that it loads.
#pragma once

#include <cstddef>
#include <span>

#include "sass/abi/twin_layout.h"
#include "shadow/range.h"

namespace cushadow::launch {

// `ranges` are legal and not empty, the likeliest first, and fewer than the layout's hints. The
// kernel is known to use the first `used` of them.
void FillHints(const sass::TwinLayout& layout, std::span<const shadow::Range> ranges, size_t used,
               std::span<std::byte> parameters);

}  // namespace cushadow::launch
