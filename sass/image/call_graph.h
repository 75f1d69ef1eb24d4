// What a linked cubin says about calls through pointers to its separately compiled functions.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "sass/image/cubin.h"

namespace cushadow::sass {

// One row of .nv.callgraph, which lists each kind after a marker of that number, negated.
struct CallGraphRow {
  enum class Kind : int32_t {
    kCalls = 1,       // `other` is the callee's symbol.
    kHasPrototype,    // `other` numbers the prototype of a function whose address is taken.
    kCallsPrototype,  // Through a pointer.
    kRefersTo,        // `other` is a symbol.
  };

  Kind kind;
  uint32_t function;  // Its symbol.
  uint32_t other;
};

std::vector<CallGraphRow> ReadCallGraph(const Cubin& cubin);

// A place where the loader puts a function's address, such as an entry of a virtual table.
struct FunctionSlot {
  uint32_t variable;
  uint64_t offset;
  uint32_t function;
};

std::vector<FunctionSlot> FunctionSlots(const Cubin& cubin);

// The symbols of the kernels that the cubin's code may launch.
std::set<uint32_t> LaunchedKernels(const Cubin& cubin);

}  // namespace cushadow::sass
