// What an access to local memory must stay in.
#pragma once

#include <cstdint>

namespace cushadow {

enum class LocalObject : uint8_t {
  kStack,           // All of a thread's frames together.
  kUnboundedStack,  // Only its top is known.
  kFrame,           // One function's.
  kVariable,
};

}  // namespace cushadow
