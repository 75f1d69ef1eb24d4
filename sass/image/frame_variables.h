// The arrays and structures in functions' stack frames, from the DWARF of a build with -G.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "sass/image/cubin.h"

namespace cushadow::sass {

struct FrameVariable {
  std::string_view name;
  int64_t offset = 0;  // From the stack pointer with which its function is entered.
  uint64_t bytes = 0;
};

// By the function's section and its offset in there. A variable whose place or size is not certain
// is left out, and so is what another compiler than NVIDIA's describes, which may share one place
// among several objects.
using FrameVariables = std::map<std::pair<uint32_t, uint64_t>, std::vector<FrameVariable>>;
FrameVariables ReadFrameVariables(const Cubin& cubin);

}  // namespace cushadow::sass
