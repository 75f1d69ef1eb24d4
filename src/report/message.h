// The sentences of a finding, for all formats.
#pragma once

#include <string>
#include <string_view>

#include "report/finding.h"

namespace cushadow::report {

// What happened, where in memory, and both on one line.
std::string Headline(const Finding& finding);
std::string Whereabouts(const Finding& finding);
std::string Message(const Finding& finding);

// What usually mends a device mismatch or a race.
std::string Advice(const Finding& finding);

std::string_view Meaning(Kind kind);

std::string Device(int ordinal);
std::string StreamName(uint64_t handle);
std::string ArgumentName(const Argument& argument);
std::string Noun(const Allocation& allocation);
// With its article and its size.
std::string Described(const Allocation& allocation, bool freed);
std::string Bytes(uint64_t number);
std::string Grouped(uint64_t number);
std::string Count(uint64_t number, std::string_view one, std::string_view many);

}  // namespace cushadow::report
