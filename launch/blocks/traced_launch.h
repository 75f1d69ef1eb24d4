// Deep mode's look inside a kernel: it traces a few blocks of each new shape of launch, and judges
// their uses of shared memory and barriers.
#pragma once

#include <cuda.h>

#include <array>
#include <memory>

#include "launch/driver/context.h"
#include "launch/twins/twin.h"
#include "report/finding.h"

namespace cushadow::launch {

struct LaunchShape {
  const void* kernel = nullptr;
  std::array<uint32_t, 6> sizes{};  // Of the grid and of a block.
  uint32_t shared_bytes = 0;        // Dynamic.
};

// Holds its context's memory for traces, of which there is one, until the trace is judged.
class TracedLaunch {
 public:
  // Null unless this launch is to be traced. Counts a launch that should be and cannot.
  static std::unique_ptr<TracedLaunch> Begin(const std::shared_ptr<Context>& context,
                                             const Twin& twin, const LaunchShape& shape);
  // Counts a kernel of a graph that runs whole, unless a launch like it was traced.
  static void NoteInGraph(const Twin& twin, const LaunchShape& shape);
  // After the launch was queued. A launch that outlasts a wait is judged later.
  static void Finish(std::unique_ptr<TracedLaunch> launch);
  static void JudgeLeftIn(const Context& context);

  TracedLaunch(std::shared_ptr<Context> context, const LaunchShape& shape, size_t key);
  TracedLaunch(const TracedLaunch&) = delete;
  TracedLaunch& operator=(const TracedLaunch&) = delete;
  ~TracedLaunch();

  // Returns what the twin's parameters must hold.
  abi::TraceRequest Aim(std::shared_ptr<const Twin> twin, report::Actor actor);
  // After Aim, whose stack was then that of a capture.
  void NoteReplay(report::StackId replayed_at) {
    actor_.captured_at = std::exchange(actor_.launched_at, replayed_at);
  }
  // Before each run of the launch, since deep mode may run it more than once.
  CUresult Restart(CUstream stream) const;

 private:
  void Judge() const;
  // Returns whether threads may have ordered themselves through flags.
  bool JudgeBlock(uint32_t slot, uint32_t records) const;

  const std::shared_ptr<Context> context_;
  const LaunchShape shape_;
  const size_t key_;
  std::shared_ptr<const Twin> twin_;
  report::Actor actor_;
  report::ScopeId scope_ = report::ScopeId::kNone;
  bool of_library_ = false;  // One of NVIDIA's closed libraries launched it.
  abi::TraceRequest request_{};
};

}  // namespace cushadow::launch
