// What the host must know to launch a twin and to read its posts.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sass/global_access.h"
#include "sass/kernel.h"
#include "sass/provenance.h"
#include "sass/twin_abi.h"

namespace cushadow::sass {

// All offsets count from the start of the twin's parameters.
struct TwinLayout {
  struct Class {
    Lineage lineage;
    uint32_t ranges_offset = 0;  // Of `range_count` abi::Bounds, for the slow path.
    uint32_t range_count = 1;
    // If set, the slow path judges by this root's entry in the mirror instead.
    std::optional<RootId> indexed_root;
  };

  // The bounds of a register for accesses from `first` to `end` bytes after it.
  struct Slot {
    uint32_t class_index;
    uint32_t rank;  // Which of the class's ranges.
    int32_t first;
    int32_t end;
  };

  struct SlowSite {
    uint32_t return_offset;  // In the twin's code.
    uint32_t original_offset;
    uint32_t class_index;
    GlobalAccess access;
  };

  std::vector<Parameter> parameters;  // The original's.
  uint32_t parameter_base = 0;
  uint32_t original_bytes = 0;
  uint32_t header_offset = 0;  // Where the extra parameter, and its abi::LaunchHeader, begins.
  uint32_t slots_offset = 0;
  // If set, one abi::Bounds for each eight bytes of the original's parameters.
  std::optional<uint32_t> mirror_offset;
  uint32_t total_bytes = 0;

  std::vector<Root> roots;
  std::vector<Class> classes;
  std::vector<Slot> slots;
  std::vector<SlowSite> sites;  // By return offset.
};

}  // namespace cushadow::sass
