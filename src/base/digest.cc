#include "base/digest.h"

#include <link.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <span>

#include "absl/strings/str_format.h"

namespace cushadow {
namespace {

// The linker's hash of the file is among its notes.
int FindNotes(dl_phdr_info* module, size_t /*size*/, void* notes) {
  const std::span segments(module->dlpi_phdr, module->dlpi_phnum);
  const uintptr_t own = reinterpret_cast<uintptr_t>(&FindNotes) - module->dlpi_addr;
  const auto holds = [&](const ElfW(Phdr) & each) { return own - each.p_vaddr < each.p_memsz; };
  if (std::ranges::none_of(segments, holds)) return 0;
  for (const ElfW(Phdr) & each : segments) {
    if (each.p_type == PT_NOTE) {
      static_cast<std::string*>(notes)->append(
          reinterpret_cast<const char*>(module->dlpi_addr + each.p_vaddr), each.p_memsz);
    }
  }
  return 1;
}

}  // namespace

std::string Digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

const std::string& BuildId() {
  static const std::string* const id = [] {
    std::string notes;
    dl_iterate_phdr(FindNotes, &notes);
    return new std::string(Digest(notes));
  }();
  return *id;
}

}  // namespace cushadow
