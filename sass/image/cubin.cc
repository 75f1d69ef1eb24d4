#include "sass/image/cubin.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "sass/image/bytes.h"

namespace cushadow::sass {
namespace {

constexpr uint8_t kEntryPointFlag = 0x10;  // In st_other.
constexpr uint8_t kCudaObjectType = 13;    // In place of STT_OBJECT, in linked cubins.

absl::Status Malformed() { return absl::InvalidArgumentError("its cubin cannot be parsed"); }

std::string_view StringAt(std::string_view table, uint32_t offset) {
  table.remove_prefix(std::min<size_t>(offset, table.size()));
  return table.substr(0, table.find('\0'));
}

template <class Map>
std::optional<uint32_t> Lookup(const Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found == map.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

int ArchitectureOf(const Elf64_Ehdr& header) {
  constexpr int kCuda13Abi = 8;
  return static_cast<int>(header.e_flags >> (header.e_ident[EI_ABIVERSION] >= kCuda13Abi ? 8 : 0) &
                          0xff);
}

bool HasFileBytes(const Elf64_Shdr& section) {
  constexpr uint32_t kGlobal = 0x70000007;
  constexpr uint32_t kLocal = 0x70000009;
  constexpr uint32_t kShared = 0x7000000a;
  constexpr uint32_t kReservedShared = 0x70000015;
  const uint32_t type = section.sh_type;
  return type != SHT_NULL && type != SHT_NOBITS && type != kGlobal && type != kLocal &&
         type != kShared && type != kReservedShared;
}

absl::StatusOr<std::unique_ptr<Cubin>> Cubin::Parse(std::string bytes) {
  std::unique_ptr<Cubin> cubin(new Cubin(std::move(bytes)));
  CUSHADOW_RETURN_IF_ERROR(cubin->ReadSections());
  CUSHADOW_RETURN_IF_ERROR(cubin->ReadSymbols());
  if (const auto info = cubin->FindSection(".nv.info")) {
    cubin->module_attributes_ = ParseAttributes(cubin->sections_[*info].data);
  }
  return cubin;
}

absl::Status Cubin::ReadSections() {
  header_ = Read<Elf64_Ehdr>(bytes_);
  if (!bytes_.starts_with(ELFMAG) || header_.e_ident[EI_CLASS] != ELFCLASS64 ||
      header_.e_machine != kCudaMachine || header_.e_shstrndx >= header_.e_shnum ||
      !Fits(bytes_, header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr))) {
    return Malformed();
  }
  sections_.resize(header_.e_shnum);
  for (size_t i = 0; i < sections_.size(); ++i) {
    Section& section = sections_[i];
    section.header = Read<Elf64_Shdr>(bytes_, header_.e_shoff + i * sizeof(Elf64_Shdr));
    if (!HasFileBytes(section.header)) continue;
    if (!Fits(bytes_, section.header.sh_offset, section.header.sh_size)) return Malformed();
    section.data = bytes().substr(section.header.sh_offset, section.header.sh_size);
  }
  for (size_t i = 0; i < sections_.size(); ++i) {
    sections_[i].name = StringAt(sections_[header_.e_shstrndx].data, sections_[i].header.sh_name);
    sections_by_name_.emplace(sections_[i].name, i);
  }
  return absl::OkStatus();
}

absl::Status Cubin::ReadSymbols() {
  const auto index = FindSection(".symtab");
  if (!index || sections_[*index].header.sh_link >= sections_.size()) return Malformed();
  const Section& table = sections_[*index];
  symbols_.resize(table.data.size() / sizeof(Elf64_Sym));
  for (size_t i = 0; i < symbols_.size(); ++i) {
    Symbol& symbol = symbols_[i];
    symbol.entry = Read<Elf64_Sym>(table.data, i * sizeof(Elf64_Sym));
    symbol.name = StringAt(sections_[table.header.sh_link].data, symbol.entry.st_name);
    if (symbol.entry.st_shndx >= sections_.size()) {
      if (symbol.entry.st_shndx < SHN_LORESERVE) return Malformed();
    } else if (symbol.IsOwnFunction() && (symbol.entry.st_other & kEntryPointFlag) != 0) {
      kernels_by_name_.emplace(symbol.name, i);
    }
  }
  return symbols_.empty() ? Malformed() : absl::OkStatus();
}

std::optional<uint32_t> Cubin::FindSection(std::string_view name) const {
  return Lookup(sections_by_name_, name);
}

std::optional<uint32_t> Cubin::FindKernel(std::string_view name) const {
  return Lookup(kernels_by_name_, name);
}

std::vector<std::string> Cubin::KernelNames() const {
  std::vector<std::string> names;
  names.reserve(kernels_by_name_.size());
  for (const auto& [name, symbol] : kernels_by_name_) names.emplace_back(name);
  std::ranges::sort(names);
  return names;
}

std::vector<Attribute> Cubin::AttributesOf(std::string_view function) const {
  const auto info = FindSection(absl::StrCat(".nv.info.", function));
  return ParseAttributes(info ? sections_[*info].data : "");
}

std::optional<uint32_t> Cubin::NumberOf(uint32_t function, AttributeId id) const {
  for (const Attribute& each : module_attributes_) {
    if (each.id == id && each.Word(0) == function) return each.Word(1);
  }
  return std::nullopt;
}

bool Cubin::IsConstantVariable(uint32_t symbol) const {
  return IsVariable(symbol) && sections_[symbols_[symbol].entry.st_shndx].name == ".nv.constant3";
}

uint32_t Cubin::ConstantBytes() const {
  const auto bank = FindSection(".nv.constant3");
  return bank ? sections_[*bank].data.size() : 0;
}

bool Cubin::IsVariable(uint32_t symbol) const {
  const Elf64_Sym& entry = symbols_[symbol].entry;
  const int type = ELF64_ST_TYPE(entry.st_info);
  if ((type != STT_OBJECT && type != kCudaObjectType) || entry.st_shndx >= sections_.size())
    return false;
  const std::string_view section = sections_[entry.st_shndx].name;
  return section.starts_with(".nv.global") || section == ".nv.constant3";
}

std::vector<uint32_t> Cubin::Variables() const {
  std::vector<uint32_t> variables;
  for (uint32_t i = 0; i < symbols_.size(); ++i) {
    if (IsVariable(i)) variables.push_back(i);
  }
  return variables;
}

bool Cubin::IsLiteral(uint32_t symbol) const {
  const std::string_view name = symbols_[symbol].name;
  return IsVariable(symbol) && (name.starts_with("$str") || name.starts_with("__unnamed_") ||
                                name.starts_with("__const_$"));
}

std::vector<uint32_t> Cubin::UniquelyNamedVariables() const {
  std::vector<uint32_t> variables = Variables();
  absl::flat_hash_map<std::string_view, int> namesakes;
  for (const uint32_t symbol : variables) ++namesakes[symbols_[symbol].name];
  std::erase_if(variables, [&](uint32_t symbol) { return namesakes[symbols_[symbol].name] > 1; });
  return variables;
}

std::vector<Cubin::Relocation> Cubin::RelocationsOf(uint32_t section) const {
  std::vector<Relocation> relocations;
  for (const Section& table : sections_) {
    const bool has_addends = table.header.sh_type == SHT_RELA;
    if ((!has_addends && table.header.sh_type != SHT_REL) || table.header.sh_info != section)
      continue;
    const size_t stride = has_addends ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
    for (size_t at = 0; at + stride <= table.data.size(); at += stride) {
      const auto entry = Read<Elf64_Rel>(table.data, at);
      const uint32_t symbol = ELF64_R_SYM(entry.r_info);
      relocations.push_back({entry.r_offset, symbol < symbols_.size() ? symbol : 0,
                             static_cast<uint32_t>(ELF64_R_TYPE(entry.r_info)),
                             has_addends ? Read<Elf64_Rela>(table.data, at).r_addend : 0});
    }
  }
  return relocations;
}

}  // namespace cushadow::sass
