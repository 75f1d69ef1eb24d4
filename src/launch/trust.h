// No twin runs on a GPU model and driver until `cushadow self-test` has passed there.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace cushadow::launch {

// What the self-test prints once it has all that it needs, and then if all went well.
inline constexpr std::string_view kSelfTestBegan = "running twins with known answers\n";
inline constexpr std::string_view kSelfTestPassed = "passed\n";

// Runs the self-test, unless this user has a record of its passing. Says so if it fails, and gives
// the reason for leaving kernels unchecked. One thread at a time.
absl::Status TrustTwins(int device, int architecture);

// In a child process. Returns what it printed, or why it could not start.
std::string RunSelfTest(int device);

// The one on whose hardware twins have run.
inline constexpr int kTriedArchitecture = 90;

}  // namespace cushadow::launch
