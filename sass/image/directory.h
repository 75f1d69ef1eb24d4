#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "sass/image/call_graph.h"
#include "sass/image/cubin.h"

namespace cushadow::sass {

// What loading a twin needs to know of its original's cubin, in far fewer bytes.
struct Directory {
  struct Variable {
    std::string name;
    uint64_t bytes = 0;
    std::optional<uint64_t> bank_offset;  // Of a __constant__ one.
  };

  // What a kernel may do through the driver.
  struct Calls {
    bool allocates = false;  // Itself, or in a kernel that it launches.
    bool launches = false;
  };

  static Directory Of(const Cubin& cubin);

  bool HasKernel(std::string_view name) const;
  Calls CallsOf(std::string_view kernel) const;
  bool HasFunction(uint32_t symbol) const;

  std::map<std::string, Calls> kernels;      // By their name's digest.
  std::map<uint32_t, std::string> launched;  // The names of those that kernels launch, by symbol.
  std::map<uint32_t, Variable> variables;    // By symbol, unless they have a namesake.
  std::vector<uint32_t> functions;           // Their symbols, in order.
  std::vector<FunctionSlot> function_slots;
};

}  // namespace cushadow::sass
