// Which of a framework's operators each stack of a launch or copy belongs to. Hearing of operators
// costs time, and a stack's operator never changes, so it need only be heard once. Thread-safe.
#pragma once

#include "report/facts.h"

namespace cushadow::report {

// Does nothing if the activity lacks its operator.
void NoteOperator(StackId stack, const Activity& activity);

// The activity's own, or else the one that was noted for the stack. Empty if there is neither.
std::string OperatorOf(StackId stack, const Activity& activity);

}  // namespace cushadow::report
