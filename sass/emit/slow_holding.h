// The slow routine's search of the map for a plain access, and what spares later accesses one.
#pragma once

#include <span>

#include "sass/emit/slow_writer.h"
#include "sass/plan/held_ranges.h"

namespace cushadow::sass {

class SlowHolding : SlowWriter {
 public:
  SlowHolding(const SlowWriter& writer, std::span<const HeldRange> ranges)
      : SlowWriter(writer), ranges_(ranges) {}

  // For the threads with kSearching. One range that this or an earlier search has found then
  // becomes the site's held range, and is noted for the host. Overwrites w_, x_, y_, kSearching,
  // kTest and kOther.
  void Search();

 private:
  void LoadRoot();
  void SearchFromRoot();
  void Keep();
  void Hold(const HeldRange& range);

  const std::span<const HeldRange> ranges_;
};

}  // namespace cushadow::sass
