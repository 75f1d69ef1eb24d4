#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cushadow::report {

// A Python frame has a file and a line; a native one has a module and an offset into it.
struct Frame {
  std::string function;
  std::string file;
  int line = 0;
  std::string module;
  uint64_t offset = 0;

  bool IsPython() const { return !file.empty(); }
};

// Innermost first.
using Stack = std::vector<Frame>;

}  // namespace cushadow::report
