// The records of a cubin's .nv.info sections. Names follow what cuobjdump prints.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace cushadow::sass {

enum class AttributeId : uint8_t {
  kParamCbank = 0x0a,
  kExterns = 0x0f,
  kFrameSize = 0x11,
  kMinStackSize = 0x12,
  kKparamInfo = 0x17,
  kCbankParamSize = 0x19,
  kExitOffsets = 0x1c,
  kS2rCtaidOffsets = 0x1d,
  kCrsStackSize = 0x1e,
  kMaxStackSize = 0x23,
  kLdCachemodOffsets = 0x25,
  kAtomSysOffsets = 0x27,
  kCoopGroupOffsets = 0x28,
  kAtomF16EmulOffsets = 0x2d,
  kAtom16EmulRegMap = 0x2e,
  kRegcount = 0x2f,
  kIntWarpWideOffsets = 0x31,
  kIndirectBranchTargets = 0x34,
  kCudaApiVersion = 0x37,
  kMbarrierOffsets = 0x39,
  kReservedSharedUsed = 0x41,
  kUnusedLoadByteOffset = 0x44,
  kKparamInfoV2 = 0x45,
  kSyscallOffsets = 0x46,
  kMembarSysOffsets = 0x47,
  kAnnotations = 0x55,
};

// Holds either a 16-bit value or a list of words.
struct Attribute {
  static constexpr uint8_t kHalfFormat = 3;
  static constexpr uint8_t kListFormat = 4;

  uint8_t format = kListFormat;
  AttributeId id{};
  uint16_t value = 0;  // For a list, its size in bytes.
  std::vector<uint32_t> words;

  static Attribute List(AttributeId id, std::vector<uint32_t> words);

  uint32_t Word(size_t index) const { return index < words.size() ? words[index] : 0; }

  // In the module's .nv.info: whether its first word is the symbol that it describes.
  bool DescribesFunction() const;

  // Visits the offset of each instruction that it describes, and then of any that this can branch
  // to. Returns whether it is such a list.
  using Visit = absl::FunctionRef<void(uint32_t&)>;
  bool EachOffset(Visit instruction, Visit target);
};

inline constexpr uint32_t kUnboundedStack = UINT32_MAX;  // As kMinStackSize.

std::vector<Attribute> ParseAttributes(std::string_view section);
std::string SerializeAttributes(const std::vector<Attribute>& attributes);

}  // namespace cushadow::sass
