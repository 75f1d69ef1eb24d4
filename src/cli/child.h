#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace cushadow::cli {

// Runs `command` in our environment, passes on the signals that we get, and returns its status in
// the form of waitpid.
absl::StatusOr<int> RunChild(std::vector<std::string> command);

// Ends this process in the way that the child ended.
[[noreturn]] void ExitLike(int wait_status);

}  // namespace cushadow::cli
