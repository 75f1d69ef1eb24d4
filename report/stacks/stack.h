// Captures call stacks cheaply, and names their frames only when a report needs them.
// All functions are thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/lock_order.h"
#include "report/stacks/frame.h"

namespace cushadow::report {

// Equal ids mean equal stacks. Ids are valid in the process that captured them. In one that has
// ever new stacks, an old id may come to mean an empty stack; see base/interned.h.
enum class StackId : uint32_t { kNone = 0 };

// How many native frames to keep. Python frames are kept beyond them.
enum class NativeDepth : size_t { kNone = 0, kBrief = 14, kShallow = 24, kDeep = 96 };

StackId CaptureStack(NativeDepth depth = NativeDepth::kDeep) CUSHADOW_SLOW;
// Cheaper: it keeps native frames only on a thread that has no Python frames.
StackId CaptureOuterStack(NativeDepth depth = NativeDepth::kDeep) CUSHADOW_SLOW;

// Native and Python frames in call order, without the interpreter's frames or our own.
Stack ResolveStack(StackId id) CUSHADOW_SLOW;

// Equal for stacks with the same innermost line of Python or, without any, the same native frames.
uint64_t PlaceOf(StackId id) CUSHADOW_SLOW;

// A hash of its Python frames.
uint64_t PythonPartOf(StackId id) CUSHADOW_SLOW;

// Whether one of NVIDIA's closed libraries made the call. Far cheaper than ResolveStack.
bool IsOfNvidiaLibrary(StackId call) CUSHADOW_SLOW;

}  // namespace cushadow::report
