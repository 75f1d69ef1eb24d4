// libFuzzer's targets for the parsers that we wrote. CUSHADOW_FUZZ names one; see scripts/fuzz.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/options.h"
#include "report/merge/formats.h"
#include "report/rules.h"
#include "sass/image/frame_variables.h"
#include "sass/image/image.h"
#include "sass/image/line_table.h"
#include "sass/output/twin_archive.h"
#include "sass/rewriter.h"

namespace cushadow {
namespace {

void Require(bool condition) {
  if (!condition) abort();
}

void RewriteAll(std::string bytes) {
  const auto cubin = sass::Cubin::Parse(std::move(bytes));
  if (!cubin.ok()) return;
  Require(sass::UnpackDirectory(sass::Pack(sass::Directory::Of(**cubin))).has_value());
  const sass::Linkage linkage = sass::Linkage::Invented(**cubin);
  for (const std::string& name : (*cubin)->KernelNames()) {
    auto twin = sass::Rewrite(**cubin, name, linkage, {});
    if (!twin.ok()) continue;
    Require(sass::UnpackTwin(sass::Pack(*twin)).has_value());
    twin->FillIn(linkage.addresses);
  }
}

// The seed's cubin, with the input in place of the start of one section.
std::string Patched(std::string_view section, std::string_view input) {
  static const auto seed =
      sass::Cubin::Parse(ReadFile(getenv("CUSHADOW_FUZZ_CUBIN")).value()).value();
  const Elf64_Shdr& header = seed->sections()[seed->FindSection(section).value()].header;
  std::string bytes(seed->bytes());
  input.copy(&bytes[header.sh_offset], header.sh_size);
  return bytes;
}

void Lines(std::string_view input) {
  const auto cubin = sass::Cubin::Parse(Patched(".debug_line", input)).value();
  for (const std::string& name : cubin->KernelNames())
    sass::ReadLineTable(*cubin, cubin->FindSection(".text." + name).value());
}

void Variables(std::string_view input) {
  sass::ReadFrameVariables(*sass::Cubin::Parse(Patched(".debug_info", input)).value());
}

void Image(std::string_view input) {
  for (const auto& entries : {sass::EntriesWithin(input), sass::EntriesFor(input, 90)}) {
    for (const sass::ImageEntry& entry : entries)
      sass::Cubin::Parse(sass::Unpack(entry).value_or("")).IgnoreError();
  }
}

void OptionText(std::string_view input) {
  Options options;
  if (!options.Parse(input).ok()) return;
  options.Selects("_Z5ScalePfi");
  Options again;
  Require(again.Parse(options.Serialize()).ok() && again.Serialize() == options.Serialize());
}

std::string AsFile(std::string_view input) {
  static const int file = memfd_create("input", 0);
  Require(ftruncate(file, 0) == 0 && pwrite(file, input.data(), input.size(), 0) >= 0);
  return absl::StrCat("/proc/self/fd/", file);
}

void Rules(std::string_view input) {
  const report::Subject subject{std::string(input), "symbol", {{"function", "a/file.py", 1}}};
  for (const report::Rule& rule :
       report::LoadRules({.suppressions = {AsFile(input)}}).value_or(std::vector<report::Rule>()))
    rule.Matches(subject);
  // Whatever a kernel is called, the rule that is printed for it works.
  Require(input.empty() ||
          report::Rule::Parse(report::RuleFor(subject, "leak"), "")->Matches(subject));
}

void Log(std::string_view input) {
  const std::string file = AsFile(input);
  const auto merged = merge::Merge({.logs = {file}, .baselines = {file}});
  for (const auto format : {merge::AsText, merge::AsJUnit, merge::AsSarif, merge::AsHtml})
    Require(!merged.ok() || format(*merged).find('\x1b') == std::string::npos);
}

}  // namespace
}  // namespace cushadow

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using cushadow::Patched, cushadow::RewriteAll;
  using Input = std::string_view;
  static const auto target = std::map<Input, void (*)(Input)>{
      {"fatbin", cushadow::Image},
      {"cubin", [](Input input) { RewriteAll(std::string(input)); }},
      {"instructions", [](Input input) { RewriteAll(Patched(".text.self_test", input)); }},
      {"attributes", [](Input input) { RewriteAll(Patched(".nv.info.self_test", input)); }},
      {"symbols", [](Input input) { RewriteAll(Patched(".symtab", input)); }},
      {"lines", cushadow::Lines},
      {"variables", cushadow::Variables},
      {"options", cushadow::OptionText},
      {"rules", cushadow::Rules},
      {"logs", cushadow::Log}}.at(getenv("CUSHADOW_FUZZ"));
  target({data, size});
  return 0;
}
