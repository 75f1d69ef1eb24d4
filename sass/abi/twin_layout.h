// What the host must know to launch a twin and to read its posts.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include "sass/abi/tensor_map.h"
#include "sass/abi/twin_abi.h"
#include "sass/analysis/hazards.h"
#include "sass/analysis/kernel.h"
#include "sass/analysis/provenance.h"
#include "sass/image/line_table.h"
#include "sass/isa/memory_access.h"

namespace cushadow::sass {

// A kernel can have several twins. Each is correct for any launch, but fast only for some.
struct Variant {
  bool bare = false;      // Without any check: it only leaves its stamp.
  bool all_slow = false;  // Without any fast check.
  bool wide = false;      // Also fast for ranges that cross a multiple of 4 GiB.
  // A bit for each class whose pointer is a plain parameter, so that its indexed roots are strides.
  uint64_t anchored = 0;
  // A bit for each class whose accesses leave its roots' ranges, so that held ranges serve it
  // better.
  uint64_t held = 0;
  uint8_t hint_bits = abi::kHintBits.front();
  bool tile_hints = false;  // Looks for a tile in the hints before it searches the map.
  bool leave_r1 = false;    // As if the kernel kept data there. For the self-test.
  bool posts_once = false;  // Judges no more of a launch once it has posted. For debug-shrink.
  bool traces = false;      // Also writes down the events of a few blocks.

  static uint64_t Bit(size_t class_index) {
    return uint64_t{1} << std::min<size_t>(class_index, 63);
  }
  bool operator==(const Variant&) const = default;
};

// Where the slow path finds a site's legal ranges: constant bank 0 at offset + 2 * index.
struct RangesPlace {
  int32_t offset = 0;
  UReg index = kURZ;
  uint32_t count = 1;
};

// What the host knows of an access that the slow path asks about or posts. A new fact belongs here,
// unless the slow routine itself needs it: the routine has only the 32 bits of a descriptor.
struct SiteForm {
  MemoryAccess::Kind kind = MemoryAccess::Kind::kLoad;
  MemoryAccess::Space space = MemoryAccess::Space::kGlobal;
  uint8_t bytes = 0;  // For a whole warp's copy, only its alignment.
  bool zero_fill = false;
  bool stray_call = false;
  bool rooted = false;  // Its address derives from one pointer that the kernel loaded.
  bool gathers = false;
  LocalObject local_object = LocalObject::kStack;
  uint32_t local_bytes = 0;  // None unless the access is local.
  AccessKinds kinds;

  static SiteForm Of(const MemoryAccess& access) {
    return {access.kind, access.space, static_cast<uint8_t>(access.bytes), access.zero_fill,
            access.stray_call};
  }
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
    AccessKinds kinds;  // Of its sites.
    bool held = false;  // Its fast checks go by held ranges, and so admit any legal range.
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

  // Where one of the original's instructions is.
  struct Place {
    uint32_t original_offset = 0;
    SourceLine source;
    std::vector<SourceLine> callers;  // Of the inlined function that `source` is in.
    std::string function;  // If it is in a separately compiled one, which the offset counts from.
  };

  // A row of the table of sites: one call of the slow routine.
  struct SlowSite {
    uint32_t return_offset;  // In the twin's code.
    Place place;
    uint32_t class_index;
    SiteForm form;
    std::string variable;  // The local one that it must stay in.
  };

  struct TracedSite {
    Place place;
    BlockEvent event;
  };

  // Where a member of the abi::LaunchHeader is in constant bank 0.
  int HeaderWord(size_t member) const {
    return static_cast<int>(parameter_base + header_offset + member);
  }

  uint32_t hints() const { return hint_bits == 0 ? 0 : 1U << hint_bits; }
  uint32_t LastKeysOffset() const { return hints_offset + hints() * sizeof(uint32_t); }
  uint32_t HintBoundsOffset() const { return LastKeysOffset() + hints() * sizeof(uint32_t); }
  // Each cell serves the granules of addresses that are a whole table apart. It holds the offset of
  // one hint's bounds from the first's, and both bounds have one upper word. After the cells comes
  // the shift that turns the lower word of an address into its cell's offset, but for a mask.
  uint32_t hint_cells() const { return 4 * hints(); }
  uint32_t HintShiftOffset() const { return hint_cells_offset + hint_cells() * sizeof(uint32_t); }

  // Tensor maps are aligned within the bank. The count is rounded up to a power of two.
  uint32_t FirstTensorMapPlace() const { return -parameter_base % sizeof(TensorMap); }
  uint32_t TensorMapPlaces() const {
    return std::bit_ceil(
        std::max<uint32_t>(sizeof(abi::Bounds), original_bytes / sizeof(TensorMap)));
  }

  bool has_checks() const { return !sites.empty(); }
  // Null if no call of the slow routine returns there.
  const SlowSite* SiteAt(uint32_t return_offset) const {
    const auto site = std::ranges::lower_bound(sites, return_offset, {}, &SlowSite::return_offset);
    return site != sites.end() && site->return_offset == return_offset ? &*site : nullptr;
  }

  Variant variant;
  Hazards hazards;
  std::vector<Parameter> parameters;  // The original's.
  uint32_t parameter_base = 0;
  uint32_t original_bytes = 0;
  uint32_t header_offset = 0;  // Where the extra parameter, and its abi::LaunchHeader, begins.
  uint32_t slots_offset = 0;
  // If set, one abi::Bounds for each eight bytes of the original's parameters.
  std::optional<uint32_t> mirror_offset;
  uint32_t hints_offset = 0;
  uint8_t hint_bits = 0;           // Zero if it takes no hints.
  uint32_t hint_end = 0;           // The bounds of each hint end this many bytes before its range.
  uint32_t hint_cells_offset = 0;  // Zero if there are none.
  uint32_t total_bytes = 0;
  // If set, a byte for each place in the parameters that can hold a tensor map: 1 if it holds one
  // that fits its allocation.
  std::optional<uint32_t> fitting_tensor_maps_offset;
  bool has_tiles = false;
  AccessKinds tile_kinds;
  bool remembers_tensor_maps = false;
  // How far the parameters lie from the address that the kernel finds them by.
  uint32_t window_offset = 0;
  bool needs_constants_address = false;  // In its header.
  bool uses_reserved_shared = false;     // The driver's, where that follows the kernel's.
  uint32_t local_offset = 0;     // Of the abi::Bounds of all local addresses, if it checks any.
  uint32_t shared_begin = 0;     // Shared addresses below this are the driver's alone.
  bool unbounded_stack = false;  // The kernel recurses, or calls alloca.

  std::vector<Root> roots;  // Only the roots that some class has.
  std::vector<Class> classes;
  std::vector<Slot> slots;
  std::vector<SlowSite> sites;           // By return offset.
  std::optional<uint32_t> trace_offset;  // Of an abi::TraceRequest.
  std::vector<TracedSite> traced;
};

}  // namespace cushadow::sass
