// Hears of PyTorch's operators and its optimizers' steps, through the callbacks that its profiler
// uses.
#pragma once

#include "report/names.h"

namespace cushadow::frameworks {

// The callbacks cost time, so they begin once both of these have been called.
void NoteCudaForOperators();
void NoteLayoutForOperators();

// The outermost that this thread is running, if operators are being heard.
report::NameId RunningOperator();
// Whether that is one of PyTorch's own, which queues the first writer of each tensor that it makes.
bool OperatorWritesItsTensors();

// Outside deep mode, operators' arguments are read only for a process's first launches, and their
// names only during captures and for a while after new work. See report/operators.h.
void CountLaunchForOperators();

}  // namespace cushadow::frameworks
