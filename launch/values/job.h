// A launch, a copy or a graph's node, as deep mode needs to know it to follow values through it.
#pragma once

#include <cuda.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "launch/races/footprint.h"
#include "launch/twins/searches.h"
#include "launch/twins/twin.h"
#include "launch/values/element_type.h"
#include "shadow/call_views.h"
#include "shadow/stream_order.h"

namespace cushadow::launch {

// The memory that one or more operands lie in.
struct Region {
  shadow::Range range;  // Its tensor, as far as that is known.
  shadow::Range reach;  // All that its bounds admit, which is more in a graph's pool.
  sass::AccessKinds kinds;
  report::Allocation allocation;
  ElementType type = ElementType::kUnknown;
  bool on_device = true;  // Only work on the job's own device uses it, and the host cannot.

  bool reads() const { return kinds.reads || kinds.atomic; }
  bool writes() const { return kinds.changes(); }
  uint64_t bytes() const { return range.end - range.begin; }
};

struct Job {
  // Finds the tensor that a graph's pointer was recorded with.
  using Recorded = absl::FunctionRef<const report::Allocation*(Address pointer)>;

  // For work of which nothing is known.
  void MakeOpaque() { writes_unknown = may_wait = true; }
  // Many library kernels take either a pointer or an array of pointers. One that has not yet left
  // its arguments' ranges is taken to keep to them, and Strayed tells whether it did. This comes
  // before AddKernel.
  void TrustArguments(const sass::TwinLayout& layout, const Searches& so_far);
  // Once its work has ended. It must then not run again.
  bool Strayed() const { return trusted != nullptr && trusted->Any(context->host_page()); }
  // `parameters` are the original's.
  void AddKernel(const Twin& twin, const Footprint& footprint,
                 std::span<const std::byte> parameters,
                 std::optional<Recorded> recorded = std::nullopt);
  void AddOperands(const Footprint& footprint, std::optional<Recorded> recorded = std::nullopt);

  std::string_view name() const { return work.kernel ? *work.kernel : work.call; }

  std::shared_ptr<Context> context;
  CUstream stream = nullptr;
  shadow::Work work;
  shadow::SharedCall call;
  uint64_t place = 0;           // Equal for jobs with one kernel, stack and grid.
  uint64_t scalars = 0;         // A hash of its other arguments.
  std::vector<Region> regions;  // No two ranges overlap.
  // What a copy or a memset writes and takes to the host, where those have no gaps.
  std::optional<shadow::Range> overwrites;
  std::vector<shadow::Range> downloads;
  const Searches* trusted = nullptr;
  bool reads_unknown = false;  // Outside its regions.
  bool writes_unknown = false;
  bool acts_outside = false;  // As in sass::Hazards.
  bool may_wait = false;      // As in PendingWork.
  bool only_copies = false;
};

// Queues the job's work once more.
using SubmitJob = absl::FunctionRef<CUresult()>;

// Lists the job in the summary. `why` completes "unwritten memory was not followed, since".
void NoteUnfollowed(const Job& job, std::string_view why);

}  // namespace cushadow::launch
