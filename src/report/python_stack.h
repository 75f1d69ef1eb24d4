// Reads the calling thread's Python frames without the GIL and without linking to Python.
// A thread's own frames stay still while it runs native code.
#pragma once

#include <cstdint>
#include <span>

#include "report/frame.h"

namespace cushadow::report {

struct PythonPosition {
  const void* code;
  int32_t bytecode_offset;
  // Nonzero if native code called this frame, so that it is the last of one interpreter call.
  int32_t called_from_native;
};

// Fills `positions`, innermost first, and returns how many. None if this is not a Python thread
// or the interpreter's layout is unknown.
size_t WalkPythonStack(std::span<PythonPosition> positions);

// Only valid while the frame that WalkPythonStack saw is still running on this thread.
Frame DescribePythonFrame(const PythonPosition& position);

// Changes when a code object that was described dies, as its address may then mean another.
uint64_t PythonCodeGeneration();

}  // namespace cushadow::report
