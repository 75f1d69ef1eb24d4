// `cushadow inspect`: which kernels of a file can be checked. Needs no GPU.
#pragma once

#include <optional>
#include <ostream>
#include <string>

#include "absl/status/status.h"

namespace cushadow::cli {

struct InspectOptions {
  std::string file;
  std::optional<int> architecture;  // 90 for sm_90.
  bool json = false;
};

absl::Status Inspect(const InspectOptions& options, std::ostream& out);

}  // namespace cushadow::cli
