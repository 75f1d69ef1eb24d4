#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/options.h"

namespace cushadow::cli {

// `cushadow run`. Returns the status to end with, in the form of waitpid; an error is a usage
// error.
absl::StatusOr<int> Run(Options options, std::vector<std::string> command);

}  // namespace cushadow::cli
