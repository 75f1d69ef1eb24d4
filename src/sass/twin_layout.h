// What the host must know to launch a twin and to read its posts.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "sass/analysis/kernel.h"
#include "sass/analysis/provenance.h"
#include "sass/image/line_table.h"
#include "sass/isa/memory_access.h"
#include "sass/tensor_map.h"
#include "sass/twin_abi.h"

namespace cushadow::sass {

// A kernel can have several twins. Each is correct for any launch, but fast only for some.
struct Variant {
  bool bare = false;      // Without any check: it only leaves its stamp.
  bool all_slow = false;  // Without any fast check.
  bool wide = false;      // Also fast for ranges that cross a multiple of 4 GiB.
  // A bit for each class whose pointer is a plain parameter, so that its indexed roots are strides.
  uint64_t anchored = 0;
  bool leave_r1 = false;    // As if the kernel kept data there. For the self-test.
  bool posts_once = false;  // Judges no more of a launch once it has posted. For debug-shrink.

  static uint64_t Bit(size_t class_index) {
    return uint64_t{1} << std::min<size_t>(class_index, 63);
  }
  bool operator==(const Variant&) const = default;
};

// How a kernel can stop the GPU without any access that a twin checks.
struct Hazards {
  bool asserts = false;
  bool traps = false;
  bool others = false;  // It indexes local memory, or calls through pointers.
};

// All offsets count from the start of the twin's parameters.
struct TwinLayout {
  struct Class {
    Lineage lineage;
    uint32_t ranges_offset = 0;  // Of `range_count` abi::Bounds, for the slow path.
    uint32_t range_count = 1;
    // If set, the slow path judges by this root's entry in the mirror instead.
    std::optional<RootId> indexed_root;
    bool has_indexed_roots = false;
  };

  // The bounds of a register for accesses from `first` to `end` bytes after it.
  struct Slot {
    enum class Form : uint8_t {
      kWide,          // abi::Bounds.
      kNarrow,        // abi::NarrowBounds, for values that leave `residue` modulo `alignment`.
      kShared,        // The first bad value.
      kSharedShifted  // The same, shifted by abi::kSharedShift.
    };

    Form form = Form::kWide;
    uint32_t class_index = kNoClass;
    uint32_t rank = 0;  // Which of the class's ranges.
    int32_t first = 0;
    int32_t end = 0;
    uint16_t alignment = 0;
    uint16_t residue = 0;

    auto operator<=>(const Slot&) const = default;
  };

  struct SlowSite {
    uint32_t return_offset;  // In the twin's code.
    uint32_t original_offset;
    uint32_t class_index;
    MemoryAccess::Kind kind;
    SourceLine source;
    std::string function;  // If it is in a separately compiled one, which the offset counts from.
  };

  // Where a member of the abi::LaunchHeader is in constant bank 0.
  int HeaderWord(size_t member) const {
    return static_cast<int>(parameter_base + header_offset + member);
  }

  // Tensor maps are aligned within the bank. The count is rounded up to a power of two.
  uint32_t FirstMapPlace() const { return -parameter_base % sizeof(TensorMap); }
  uint32_t MapPlaces() const {
    return std::bit_ceil(
        std::max<uint32_t>(sizeof(abi::Bounds), original_bytes / sizeof(TensorMap)));
  }

  bool has_checks() const { return !sites.empty(); }

  Variant variant;
  Hazards hazards;
  std::vector<Parameter> parameters;  // The original's.
  uint32_t parameter_base = 0;
  uint32_t original_bytes = 0;
  uint32_t header_offset = 0;  // Where the extra parameter, and its abi::LaunchHeader, begins.
  uint32_t slots_offset = 0;
  // If set, one abi::Bounds for each eight bytes of the original's parameters.
  std::optional<uint32_t> mirror_offset;
  uint32_t total_bytes = 0;
  // If set, a byte for each place in the parameters that can hold a tensor map: 1 if it holds one
  // that fits its allocation.
  std::optional<uint32_t> fitting_maps_offset;
  bool has_tiles = false;
  bool remembers_maps = false;
  // How far the parameters lie from the address that the kernel finds them by.
  uint32_t window_offset = 0;

  std::vector<Root> roots;  // Those that some class has.
  std::vector<Class> classes;
  std::vector<Slot> slots;
  std::vector<SlowSite> sites;  // By return offset.
};

}  // namespace cushadow::sass
