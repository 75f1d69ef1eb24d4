#include "report/symbols.h"

#include <cxxabi.h>
#include <link.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "absl/debugging/symbolize.h"
#include "absl/strings/escaping.h"
#include "base/interned.h"
#include "base/loader_use.h"
#include "base/per_process.h"

namespace cushadow::report {
namespace {

struct ModuleSearch {
  uintptr_t address;
  Frame* frame;
};

struct Names {
  std::mutex mutex;
  absl::flat_hash_map<std::pair<std::string, uint64_t>, std::string> by_place;
};

std::string PathOf(const dl_phdr_info& module) {
  std::error_code ignored;
  return *module.dlpi_name != '\0'
             ? module.dlpi_name
             : std::filesystem::read_symlink("/proc/self/exe", ignored).string();
}

std::string_view FindBuildId(std::string_view notes, size_t alignment) {
  const auto padded = [&](size_t bytes) { return bytes + -bytes % alignment; };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t at = padded(sizeof note + note.n_namesz);
    if (at + note.n_descsz > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID) return notes.substr(at, note.n_descsz);
    notes.remove_prefix(std::min(notes.size(), at + padded(note.n_descsz)));
  }
  return "";
}

// Takes a module's path, and leaves its build id in that place.
int VisitNotes(dl_phdr_info* module, size_t /*size*/, void* argument) {
  auto& text = *static_cast<std::string*>(argument);
  if (PathOf(*module) != text) return 0;
  text.clear();
  for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE || !text.empty()) continue;
    const auto* notes = reinterpret_cast<const char*>(module->dlpi_addr + segment.p_vaddr);
    text = FindBuildId({notes, segment.p_memsz}, segment.p_align == 8 ? 8 : 4);
  }
  return 1;
}

// Unlike dladdr, this does not wait for a thread that is inside dlopen.
int VisitModule(dl_phdr_info* module, size_t /*size*/, void* argument) {
  const auto& search = *static_cast<ModuleSearch*>(argument);
  const uintptr_t offset = search.address - module->dlpi_addr;
  for (const ElfW(Phdr) & segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || offset - segment.p_vaddr >= segment.p_memsz) continue;
    search.frame->module = PathOf(*module);
    search.frame->offset = offset;
    return 1;
  }
  return 0;
}

}  // namespace

Frame LocateReturnAddress(void* address) {
  Frame frame{.function = "??", .offset = reinterpret_cast<uintptr_t>(address) - 1};
  ModuleSearch search{frame.offset, &frame};
  const LoaderUse use;
  dl_iterate_phdr(VisitModule, &search);
  return frame;
}

Frame DescribeReturnAddress(void* address) {
  Frame frame = LocateReturnAddress(address);
  auto& names = PerProcess<Names>();
  const std::lock_guard lock(names.mutex);
  ClearIfLarge(names.by_place);
  const auto [known, fresh] = names.by_place.try_emplace({frame.module, frame.offset}, "??");
  std::array<char, 2048> name{};
  if (fresh && absl::Symbolize(static_cast<char*>(address) - 1, name.data(), name.size()))
    known->second = Demangle(name.data());
  frame.function = known->second;
  return frame;
}

std::string LoadedBuildId(const std::string& module) {
  std::string text = module;
  const LoaderUse use;
  return dl_iterate_phdr(VisitNotes, &text) != 0 ? absl::BytesToHexString(text) : "";
}

std::string Demangle(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, decltype(&free)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &free);
  return plain ? plain.get() : name;
}

}  // namespace cushadow::report
