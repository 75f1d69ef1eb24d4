#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sass/analysis/kernel.h"
#include "sass/rewriter.h"
#include "sass/twin_layout.h"

namespace cushadow::sass {

struct TwinCode {
  std::vector<Instruction> instructions;
  std::vector<Index> positions;  // Where each of the original's instructions went.
  std::vector<AddressUse> address_uses;
};

// The variables that the kernel refers to but whose originals cannot be found, by symbol, with the
// names of the twin's own copies.
std::map<uint32_t, std::string> CopiedVariables(const Kernel& kernel,
                                                const SymbolAddresses& variables);

// Cuts the kernel out of its cubin, with new code and parameters. Whole modules can be a thousand
// times larger than one kernel.
absl::StatusOr<TwinImage> WriteTwinCubin(const Kernel& kernel, const TwinCode& code, int registers,
                                         TwinLayout layout, const SymbolAddresses& variables);

}  // namespace cushadow::sass
