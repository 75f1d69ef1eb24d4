#pragma once

#include <elf.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "sass/image/attributes.h"

namespace cushadow::sass {

inline constexpr int kCudaMachine = 190;  // EM_CUDA, which an old elf.h lacks.

int ArchitectureOf(const Elf64_Ehdr& header);
bool HasFileBytes(const Elf64_Shdr& section);

// For one that can be parsed, but whose parts do not agree.
inline absl::Status Inconsistent() {
  return absl::InvalidArgumentError("its cubin is inconsistent");
}

// A parsed cubin: an ELF file of kernels. Immutable; its views last as long as it does.
class Cubin {
 public:
  struct Section {
    std::string_view name;
    Elf64_Shdr header;
    std::string_view data;
  };
  struct Symbol {
    std::string_view name;
    Elf64_Sym entry;

    bool IsDefined() const { return entry.st_shndx != SHN_UNDEF; }
    bool IsFunction() const { return ELF64_ST_TYPE(entry.st_info) == STT_FUNC; }
    bool IsOwnFunction() const { return IsFunction() && IsDefined(); }
  };
  struct Relocation {
    static constexpr uint32_t kAddress64 = 2, kGeneric64 = 4;
    static constexpr uint32_t kImmediateLow = 56, kImmediateHigh = 57;
    // The same, for the address by which one kernel launches another.
    static constexpr uint32_t kDescriptorLow = 62, kDescriptorHigh = 63;

    uint64_t offset;
    uint32_t symbol;  // A valid index.
    uint32_t type;
    int64_t addend;

    bool IsDescriptor() const { return type == kDescriptorLow || type == kDescriptorHigh; }
    bool IsLow() const { return type == kImmediateLow || type == kDescriptorLow; }
    bool IsHigh() const { return type == kImmediateHigh || type == kDescriptorHigh; }
  };

  static absl::StatusOr<std::unique_ptr<Cubin>> Parse(std::string bytes);

  std::string_view bytes() const { return bytes_; }
  const Elf64_Ehdr& header() const { return header_; }
  const std::vector<Section>& sections() const { return sections_; }
  const std::vector<Symbol>& symbols() const { return symbols_; }
  const std::vector<Attribute>& module_attributes() const { return module_attributes_; }

  std::optional<uint32_t> FindSection(std::string_view name) const;
  std::optional<uint32_t> FindKernel(std::string_view name) const;  // Its symbol.
  std::vector<std::string> KernelNames() const;
  std::vector<Attribute> AttributesOf(std::string_view function) const;  // None if it is unknown.
  // What a module attribute says of a function, such as the size of its frame.
  std::optional<uint32_t> NumberOf(uint32_t function, AttributeId id) const;

  // The symbols of __device__, __managed__ and __constant__ variables.
  std::vector<uint32_t> Variables() const;
  bool IsVariable(uint32_t symbol) const;
  bool IsConstantVariable(uint32_t symbol) const;
  bool IsLiteral(uint32_t symbol) const;  // A variable that the compiler made, which none writes.

  uint32_t ConstantBytes() const;  // Of all __constant__ variables.
  // The driver finds variables by name, and each file that was linked in has its own "$str".
  std::vector<uint32_t> UniquelyNamedVariables() const;

  // The relocations that apply to a section.
  std::vector<Relocation> RelocationsOf(uint32_t section) const;

 private:
  explicit Cubin(std::string bytes) : bytes_(std::move(bytes)) {}

  absl::Status ReadSections();
  absl::Status ReadSymbols();

  std::string bytes_;
  Elf64_Ehdr header_{};
  std::vector<Section> sections_;
  std::vector<Symbol> symbols_;
  std::vector<Attribute> module_attributes_;
  absl::flat_hash_map<std::string_view, uint32_t> sections_by_name_;
  absl::flat_hash_map<std::string_view, uint32_t> kernels_by_name_;
};

}  // namespace cushadow::sass
