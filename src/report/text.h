// Reports for people.
#pragma once

#include <span>
#include <string>

#include "report/finding.h"

namespace cushadow::report {

// The innermost line of the program's own.
std::string OwnLocation(StackId id);

std::string FindingText(const Finding& finding, int pid, bool full_stacks);
// `more` are left out of `launches`.
std::string UnfinishedText(std::span<const Launch> launches, uint64_t more, int pid,
                           bool full_stacks);
std::string SummaryText(const Summary& summary);

// Lists the program's own frames, with their source lines, or every frame if `full`.
std::string StackText(const Stack& stack, bool full);

}  // namespace cushadow::report
