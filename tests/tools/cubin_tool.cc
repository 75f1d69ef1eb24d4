// Usage: cubin_tool twins CUBIN FOLDER                  saves the twin of each kernel
//        cubin_tool tracing CUBIN FOLDER                the same, of those that trace
//        cubin_tool variables CUBIN                     lists the local ones that lines must stay
//        in cubin_tool sample LIBRARY ARCHITECTURE FOLDER  saves a seeded sample of its cubins

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status.h"
#include "sass/image/image.h"
#include "sass/rewriter.h"

namespace cushadow::sass {
namespace {

absl::Status SaveTwins(const std::string& path, const std::string& folder, const Variant& variant) {
  CUSHADOW_ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  CUSHADOW_ASSIGN_OR_RETURN(const auto cubin, Cubin::Parse(std::move(bytes)));
  const Linkage linkage = Linkage::Invented(*cubin);
  int saved = 0;
  for (const std::string& name : cubin->KernelNames()) {
    const absl::StatusOr<TwinImage> twin = Rewrite(*cubin, name, linkage, variant);
    if (!twin.ok() || !twin->layout.has_checks()) continue;
    const std::string file = absl::StrCat(folder, "/twin", saved++);
    std::cout << file << "\t" << twin->slow_sites << " sites without a fast check\t" << name
              << "\n";
    std::ofstream(file) << twin->cubin;
  }
  return absl::OkStatus();
}

absl::Status ListVariables(const std::string& path) {
  CUSHADOW_ASSIGN_OR_RETURN(std::string bytes, ReadFile(path));
  CUSHADOW_ASSIGN_OR_RETURN(const auto cubin, Cubin::Parse(std::move(bytes)));
  const Linkage linkage = Linkage::Invented(*cubin);
  for (const std::string& name : cubin->KernelNames()) {
    CUSHADOW_ASSIGN_OR_RETURN(const TwinImage twin, Rewrite(*cubin, name, linkage, {}));
    for (const TwinLayout::SlowSite& site : twin.layout.sites) {
      if (!site.variable.empty())
        std::cout << site.place.source.line << " " << site.variable << "\n";
    }
  }
  return absl::OkStatus();
}

absl::Status SaveSample(const std::string& path, int architecture, const std::string& folder) {
  constexpr int kCubins = 3;
  constexpr size_t kMaxBytes = 300'000;  // nvdisasm is slow.
  CUSHADOW_ASSIGN_OR_RETURN(const std::string library, ReadFile(path));
  std::vector<ImageEntry> entries = EntriesWithin(library);
  std::shuffle(entries.begin(), entries.end(), std::mt19937(architecture));
  int saved = 0;
  for (const ImageEntry& entry : entries) {
    if (entry.kind != ImageEntry::Kind::kCubin || entry.architecture != architecture) continue;
    CUSHADOW_ASSIGN_OR_RETURN(const std::string bytes, Unpack(entry));
    CUSHADOW_ASSIGN_OR_RETURN(const auto cubin, Cubin::Parse(bytes));
    if (bytes.size() > kMaxBytes || cubin->KernelNames().empty()) continue;
    std::ofstream(absl::StrCat(folder, "/", std::filesystem::path(path).filename().string(), "-",
                               saved, ".cubin"))
        << bytes;
    if (++saved == kCubins) break;
  }
  return absl::OkStatus();
}

absl::Status Main(const std::vector<std::string>& words) {
  if (words.size() == 3 && (words[0] == "twins" || words[0] == "tracing"))
    return SaveTwins(words[1], words[2], {.traces = words[0] == "tracing"});
  if (words.size() == 2 && words[0] == "variables") return ListVariables(words[1]);
  if (words.size() == 4 && words[0] == "sample")
    return SaveSample(words[1], std::stoi(words[2]), words[3]);
  return absl::InvalidArgumentError("see tests/tools/cubin_tool.cc for the usage");
}

}  // namespace
}  // namespace cushadow::sass

int main(int argc, char** argv) {
  const absl::Status status = cushadow::sass::Main({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
