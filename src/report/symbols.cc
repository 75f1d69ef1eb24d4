#include "report/symbols.h"

#include <cxxabi.h>
#include <link.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <span>

#include "absl/debugging/symbolize.h"

namespace cushadow::report {
namespace {

struct ModuleSearch {
  uintptr_t address;
  Frame* frame;
};

// Unlike dladdr, this does not wait for a thread that is inside dlopen.
int VisitModule(dl_phdr_info* module, size_t /*size*/, void* argument) {
  const auto& search = *static_cast<ModuleSearch*>(argument);
  const uintptr_t offset = search.address - module->dlpi_addr;
  for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
    std::error_code ignored;
    search.frame->module = *module->dlpi_name != '\0'
                               ? module->dlpi_name
                               : std::filesystem::read_symlink("/proc/self/exe", ignored).string();
    search.frame->offset = offset;
    return 1;
  }
  return 0;
}

}  // namespace

Frame LocateReturnAddress(void* address) {
  Frame frame{.function = "??", .offset = reinterpret_cast<uintptr_t>(address) - 1};
  ModuleSearch search{frame.offset, &frame};
  dl_iterate_phdr(VisitModule, &search);
  return frame;
}

Frame DescribeReturnAddress(void* address) {
  Frame frame = LocateReturnAddress(address);
  const char* call = static_cast<char*>(address) - 1;
  std::array<char, 2048> name{};
  if (absl::Symbolize(call, name.data(), name.size())) frame.function = Demangle(name.data());
  return frame;
}

std::string Demangle(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, decltype(&free)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &free);
  return plain ? plain.get() : name;
}

}  // namespace cushadow::report
