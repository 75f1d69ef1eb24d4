// Deep mode's checks of what memory holds: unwritten bytes, and NaNs. All of these are thread-safe,
// and do nothing in other modes.
#pragma once

#include <cuda.h>

#include <optional>

#include "base/guarded.h"
#include "base/options.h"
#include "launch/values/job.h"

namespace cushadow::launch {

inline bool FollowsValues() {
  static const bool deep = ProcessOptions().deep();
  return deep && !IsCheckingDisabled();
}

// Calls `submit` once or more, so that the memory ends up as after one call. Never throws.
CUresult FollowValues(const Job& job, SubmitJob submit);

// Fills memory that has just been handed out with poison, and waits for that. `stream` is the one
// that it was handed out for, if any.
void PoisonFresh(shadow::Range range, std::optional<CUstream> stream);
// The same without the wait, for memory whose first writer is about to be queued on the stream.
void PoisonOutput(shadow::Range range, CUstream stream);
// For memory that is freed, or that gets a new owner and no poison.
void ForgetValues(shadow::Range range);
// The memory of a live tensor holds what a graph's node left there as its own temporary.
void NoteOverwritten(shadow::Range range, const report::Allocation& tensor,
                     const shadow::Work& node);

// For a graph's replay: what garbage its memory holds, and what it writes unless it is stepped.
enum class Stake : uint8_t { kNone, kHoles, kResults };
Stake StakeIn(std::span<const shadow::Range> ranges);
void NoteWrittenUnseen(std::span<const shadow::Range> ranges);
// Returns false if some work does not end in time.
bool AwaitIdleGpu();

// After the stream was given work that may wait for anything, or write any word.
void NoteOpaqueWork(CUstream stream);
// Other processes or devices may use the block from now on. Without one, any virtual memory.
void NoteExported(std::optional<Address> inside);

// Gives the copies' memory back to the driver, and returns whether there was any.
bool ReleaseValueCopies();
uint64_t ValueCopyBytes(int device);

}  // namespace cushadow::launch
