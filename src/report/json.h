// Reports for programs: each function returns one line of JSON, newline included.
#pragma once

#include <span>
#include <string>

#include "report/finding.h"

namespace cushadow::report {

std::string FindingJson(const Finding& finding, int pid);
std::string UnfinishedJson(std::span<const Launch> launches, uint64_t more, int pid);
std::string SummaryJson(const Summary& summary, int pid);

}  // namespace cushadow::report
