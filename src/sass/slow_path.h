// The slow path: one routine for each twin that judges an access exactly, posts a bad one and
// redirects it to harmless memory. Whole warps enter and leave it together, since the compiler
// assumes that an access does not split a warp. It keeps what it borrows below the stack pointer.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "sass/assembler.h"
#include "sass/kernel.h"
#include "sass/resources.h"
#include "sass/twin_layout.h"

namespace cushadow::sass {

inline constexpr int kSlowPathStackBytes = 64;

// Where the slow path finds a site's legal ranges: constant bank 0 at offset + 2 * index.
struct RangesPlace {
  int32_t offset = 0;
  UReg index = kURZ;
  uint32_t count = 1;
};

class SlowPath {
 public:
  // `start` is the first instruction of the twin.
  SlowPath(const Kernel& kernel, const Resources& resources, Assembler& out,
           Assembler::Label start);

  // The registers that EmitSite saves and restores around this site's access.
  absl::StatusOr<RegisterSet> Borrowed(const Site& site) const;

  // Emits the site's access with a call to the routine before it. Returns the place that the
  // routine returns to, which names the site in a post.
  Assembler::Label EmitSite(const Site& site, const RangesPlace& ranges);

  // Once, after all sites.
  void EmitRoutine(const TwinLayout& layout);

 private:
  std::optional<Reg> AddressPair(const Site& site) const;
  void ExcuseZeroHalf(const Site& site);

  const Kernel& kernel_;
  const Resources& resources_;
  Assembler& out_;
  Assembler::Label start_;
  Assembler::Label routine_;
};

}  // namespace cushadow::sass
