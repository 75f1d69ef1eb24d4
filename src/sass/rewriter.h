// Makes a kernel's checked twin: a cubin with that kernel alone, one more parameter, and a check
// before every global access.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sass/image/cubin.h"
#include "sass/twin_layout.h"

namespace cushadow::sass {

struct TwinImage {
  // Empty if the kernel has nothing to check and cannot be given a stamp either.
  std::string cubin;
  std::vector<AddressUse> address_uses;  // In `cubin`. Nothing else in it depends on addresses.
  TwinLayout layout;
  std::map<uint32_t, std::string> copies;  // See CopiedVariables.
  bool reads_user_constants = false;
  size_t slow_sites = 0;  // Those that have no fast check.

  // Before it is loaded. `addresses` has the same symbols as it was rewritten for.
  void FillIn(const SymbolAddresses& addresses);
};

// Fails, with a reason that reads well after the kernel's name, if it cannot be rewritten.
absl::StatusOr<TwinImage> Rewrite(const Cubin& cubin, std::string_view name, const Linkage& linkage,
                                  const Variant& variant);

}  // namespace cushadow::sass
