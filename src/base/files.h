#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace cushadow {

// Writes all of `text`, retrying after signals. A closed pipe or a limit on size is a failure,
// not a signal.
bool WriteAll(int descriptor, std::string_view text);

// Appends with one write, so that lines from several processes do not interleave.
absl::Status AppendToFile(const std::string& path, std::string_view text);

// The same, for a file that its creator may have removed, and that must then not come back.
bool AppendIfPresent(const std::string& path, std::string_view text);

absl::StatusOr<std::string> ReadFile(const std::string& path);

}  // namespace cushadow
