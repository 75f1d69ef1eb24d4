// The GPU architectures that can be rewritten, in groups that share their encodings.
#pragma once

#include <cstdint>
#include <optional>

namespace cushadow::sass {

enum class Family : uint8_t { kSm90, kSm80, kSm100, kSm120 };

constexpr std::optional<Family> FamilyOf(int architecture) {
  switch (architecture / 10) {
    case 8: return Family::kSm80;
    case 9: return Family::kSm90;
    case 10: return Family::kSm100;
    case 12: return Family::kSm120;
    default: return std::nullopt;
  }
}

// It has more uniform registers, and its arithmetic cannot read constants.
constexpr bool IsBlackwell(Family family) { return family >= Family::kSm100; }

// Words that the driver keeps in constant bank 0, before the parameters.
struct DriverWords {
  int dimensions;  // Of the block and the grid: six words.
  int stack_top;
  int descriptor;        // The default cache policy; not an address.
  int parameter_window;  // The generic address of the parameters.
  int bank_window;       // Of the whole bank; -1 if unknown.
  int shared_window;     // Of shared memory; -1 if it is in a special register.
};

constexpr DriverWords WordsOf(Family family) {
  if (IsBlackwell(family)) return {0x360, 0x37c, 0x358, 0x348, -1, -1};
  return family == Family::kSm90 ? DriverWords{0, 0x28, 0x208, 0x198, 0xc0, -1}
                                 : DriverWords{0, 0x28, 0x118, 0x40, -1, 0x18};
}

}  // namespace cushadow::sass
