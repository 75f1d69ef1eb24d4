#pragma once

#include <optional>

#include "launch/history.h"
#include "report/finding.h"
#include "sass/twin_abi.h"

namespace cushadow::launch {

// Makes a finding of a post, with its launch's record if that is still known.
report::Finding Blame(const abi::Post& post, int device, const std::optional<LaunchRecord>& launch);

}  // namespace cushadow::launch
