// Which of a framework's operators each launch or copy belongs to. Hearing of operators costs time,
// and one line's kernel has the same operator each time, so it need only be heard once. Native
// frames do not count, since they differ while operators are heard. Thread-safe.
#pragma once

#include "report/facts.h"

namespace cushadow::report {

// `work` is the name of the kernel or of the call.
void NoteOperator(StackId stack, std::string_view work, const Activity& activity);

// Whether work has come since the last call whose operator has never been heard.
bool TakeUnheardWork();

// The activity's own, or else the one that was heard for such work. Empty if there is neither.
std::string OperatorOf(StackId stack, std::string_view work, const Activity& activity);

}  // namespace cushadow::report
