// Usage: rewrite_all CUBIN [FOLDER]
// Rewrites every kernel of a cubin and prints a line for each. With FOLDER, saves the twins there.

#include <fstream>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status.h"
#include "sass/rewriter.h"

namespace cushadow::sass {
namespace {

absl::Status RewriteAll(const std::string& path, const std::string& folder) {
  CUSHADOW_ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  CUSHADOW_ASSIGN_OR_RETURN(const auto cubin, Cubin::Parse(std::move(bytes)));
  VariableAddresses variables;
  for (const uint32_t symbol : cubin->Variables())
    variables[symbol] = (uint64_t{1} << 40) + symbol * uint64_t{4096};
  int saved = 0;
  for (const std::string& name : cubin->KernelNames()) {
    const absl::StatusOr<TwinImage> twin = Rewrite(*cubin, name, variables, {});
    if (!twin.ok()) {
      std::cout << "refused\t" << name << "\t" << twin.status().message() << "\n";
      continue;
    }
    std::cout << "checked\t" << name << "\t" << twin->layout.sites.size() << " sites, "
              << twin->slow_sites << " without a fast check, " << twin->layout.total_bytes
              << " bytes of parameters\n";
    if (folder.empty() || twin->cubin.empty()) continue;
    std::ofstream(absl::StrCat(folder, "/", saved++, "-", name.substr(0, 64), ".cubin"))
        << twin->cubin;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace cushadow::sass

int main(int argc, char** argv) {
  const absl::Status status = argc == 2 || argc == 3
                                  ? cushadow::sass::RewriteAll(argv[1], argc == 3 ? argv[2] : "")
                                  : absl::InvalidArgumentError("usage: rewrite_all CUBIN [FOLDER]");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
