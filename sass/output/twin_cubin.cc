#include "sass/output/twin_cubin.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "sass/image/bytes.h"
#include "sass/image/call_graph.h"
#include "sass/output/twin_attributes.h"

namespace cushadow::sass {
namespace {

constexpr uint64_t kMaxAlignment = 1 << 16;

bool IsRelocationTable(const Elf64_Shdr& header) {
  return header.sh_type == SHT_RELA || header.sh_type == SHT_REL;
}

bool NamesSection(const Elf64_Shdr& header) {
  return IsRelocationTable(header) || (header.sh_flags & SHF_INFO_LINK) != 0;
}

uint32_t AddString(std::string& table, std::string_view text) {
  if (text.empty()) return 0;
  const uint32_t offset = table.size();
  table.append(text).push_back('\0');
  return offset;
}

class CubinWriter {
 public:
  CubinWriter(const Kernel& kernel, const TwinCode& code, const SymbolAddresses& variables)
      : kernel_(kernel), code_(code), variables_(variables) {}

  absl::StatusOr<TwinImage> Write(int registers, TwinLayout layout) && {
    ChooseSections();
    ChooseSymbols();
    Out(kernel_.text_section).data = Encode(code_.instructions);
    Out(kernel_.text_section).address_uses = code_.address_uses;
    Out(kernel_.parameter_section).data.resize(layout.parameter_base + layout.total_bytes);
    Out(kernel_.info_section).data =
        SerializeAttributes(TwinKernelAttributes(kernel_, layout, code_.positions, new_symbol_));
    for (Section& section : sections_) {
      const std::string_view name = section.name;
      if (name == ".nv.info")
        section.data =
            SerializeAttributes(TwinModuleAttributes(kernel_, layout, registers, new_symbol_));
      if (name == ".nv.callgraph") section.data = CallGraph();
      if (IsRelocationTable(section.header)) CUSHADOW_RETURN_IF_ERROR(Relocate(section));
    }
    RelocateCode();
    WriteSymbols();
    Relink(registers);
    TwinImage twin{.cubin = Serialize(),
                   .layout = std::move(layout),
                   .copies = copies_,
                   .reads_user_constants = kernel_.reads_user_constants};
    for (const Section& section : sections_) {
      for (const AddressUse& use : section.address_uses)
        twin.address_uses.emplace_back(use).offset += section.header.sh_offset;
    }
    return twin;
  }

 private:
  struct Section {
    uint32_t old_index;  // Zero for a new one.
    std::string name;
    Elf64_Shdr header;
    std::string data;
    std::vector<AddressUse> address_uses;
  };

  Section& Out(uint32_t old_index) { return sections_[new_section_[old_index]]; }

  bool Keeps(uint32_t index, int depth = 0) const {
    const Cubin::Section& section = old_[index];
    const std::string_view name = section.name;
    if (index == kernel_.text_section || index == kernel_.info_section ||
        index == kernel_.parameter_section) {
      return true;
    }
    if (name.starts_with(".text.") || absl::StrContains(name.substr(0, 16), "debug") ||
        name == ".nv.prototype") {
      return false;
    }
    // Blackwell's cubins hold each kernel a second time, in a form that the driver might prefer.
    if (name.starts_with(".nv.merc") || name.starts_with(".nv.capmerc")) return false;
    // The driver reads the version of the device's runtime from a variable.
    if (name == ".nv.global.init" && kernel_.launches_kernels) return true;
    if (name.starts_with(".nv.global")) {
      return std::ranges::any_of(copies_, [&](const auto& copy) {
        return cubin_.symbols()[copy.first].entry.st_shndx == index;
      });
    }
    const uint32_t owner = section.header.sh_info;
    if (IsRelocationTable(section.header) && owner == kernel_.text_section) return false;
    const bool owned = NamesSection(section.header) || name.starts_with(".nv.info.") ||
                       name.starts_with(".nv.constant");
    return !owned || owner == 0 || (owner < old_.size() && depth < 4 && Keeps(owner, depth + 1));
  }

  void ChooseSections() {
    new_section_.resize(old_.size());
    for (uint32_t i = 0; i < old_.size(); ++i) {
      if (i != 0 && !Keeps(i)) continue;
      new_section_[i] = sections_.size();
      const bool rebuilt =
          old_[i].header.sh_type == SHT_STRTAB || old_[i].header.sh_type == SHT_SYMTAB;
      sections_.push_back(
          {i, std::string(old_[i].name), old_[i].header, std::string(rebuilt ? "" : old_[i].data)});
    }
  }

  void ChooseSymbols() {
    uint32_t count = 0;
    for (const Cubin::Symbol& symbol : cubin_.symbols()) {
      const uint32_t home = symbol.entry.st_shndx;
      const bool kept = home == SHN_UNDEF || home >= old_.size() || new_section_[home] != 0;
      new_symbol_.push_back(kept ? count++ : 0);
    }
  }

  // The twin is one function, so only its calls into the driver are left, and its children's.
  std::string CallGraph() const {
    using Pair = std::array<uint32_t, 2>;
    std::set<uint32_t> callees;
    for (const CallGraphRow& row : ReadCallGraph(cubin_)) {
      const auto caller = std::ranges::find(
          kernel_.parts, cubin_.symbols()[row.function].entry.st_shndx, &Part::section);
      if (row.kind == CallGraphRow::Kind::kCalls && caller != kernel_.parts.end() &&
          row.other < new_symbol_.size() && !cubin_.symbols()[row.other].IsDefined()) {
        callees.insert(new_symbol_[row.other]);
      }
    }
    for (const Attribute& each : kernel_.attributes) {
      if (each.id != AttributeId::kExterns || !kernel_.launches_kernels) continue;
      for (const uint32_t symbol : each.words) {
        if (!cubin_.symbols()[symbol].IsDefined()) callees.insert(new_symbol_[symbol]);
      }
    }
    std::string graph;
    Append(graph, Pair{0, -1U});
    for (const uint32_t callee : callees) Append(graph, Pair{new_symbol_[kernel_.symbol], callee});
    for (const uint32_t marker : {-2U, -3U, -4U}) Append(graph, Pair{0, marker});
    return graph;
  }

  // For calls into the driver and return addresses. Other addresses are in the code already.
  void RelocateCode() {
    std::string table;
    for (Cubin::Relocation each : kernel_.relocations) {
      if (variables_.contains(each.symbol) && !kernel_.IsReturnAddress(each)) continue;
      if (const auto copy = code_.copied_functions.find(each.symbol);
          copy != code_.copied_functions.end()) {
        each.symbol = kernel_.symbol;
        each.addend = int64_t{copy->second} * kInstructionBytes;
      }
      const uint64_t position = code_.positions[each.offset / kInstructionBytes];
      Append(table, Elf64_Rela{position * kInstructionBytes,
                               ELF64_R_INFO(new_symbol_[each.symbol], each.type), each.addend});
    }
    if (table.empty()) return;
    const uint32_t symbols = *cubin_.FindSection(".symtab");
    const Elf64_Shdr header{.sh_type = SHT_RELA,
                            .sh_flags = SHF_INFO_LINK,
                            .sh_offset = old_[symbols].header.sh_offset,
                            .sh_link = symbols,
                            .sh_info = kernel_.text_section,
                            .sh_addralign = 8,
                            .sh_entsize = sizeof(Elf64_Rela)};
    sections_.push_back({0, ".rela" + Out(kernel_.text_section).name, header, std::move(table)});
  }

  // Takes over what names a variable of the original module, and leaves the rest to the loader.
  absl::Status Relocate(Section& table) {
    const uint32_t target = table.header.sh_info;

    const size_t stride = table.header.sh_type == SHT_RELA ? sizeof(Elf64_Rela) : sizeof(Elf64_Rel);
    std::string left;
    for (size_t at = 0; Fits(table.data, at, stride); at += stride) {
      Elf64_Rela entry{};
      std::memcpy(&entry, table.data.data() + at, stride);
      const uint32_t symbol = ELF64_R_SYM(entry.r_info);
      const uint32_t type = ELF64_R_TYPE(entry.r_info);
      if (symbol >= new_symbol_.size())
        return absl::InvalidArgumentError("its cubin is inconsistent");
      if (variables_.contains(symbol) &&
          (type == Cubin::Relocation::kAddress64 || type == Cubin::Relocation::kGeneric64)) {
        const std::string& data = Out(target).data;
        const int64_t addend =
            stride == sizeof entry ? entry.r_addend : Read<int64_t>(data, entry.r_offset);
        if (Fits(data, entry.r_offset, sizeof addend))
          Out(target).address_uses.push_back({entry.r_offset, addend, symbol});
      } else if (new_symbol_[symbol] != 0) {
        entry.r_info = ELF64_R_INFO(new_symbol_[symbol], type);
        left.append(reinterpret_cast<const char*>(&entry), stride);
      } else if (old_[target].name != ".nv.constant4" &&
                 !old_[target].name.starts_with(".nv.global")) {
        return absl::UnimplementedError("its constants hold an address that cannot be found");
      }
    }
    table.data = left;
    return absl::OkStatus();
  }

  void WriteSymbols() {
    Section& table = Out(*cubin_.FindSection(".symtab"));
    std::string& names = Out(table.header.sh_link).data;
    names.push_back('\0');
    uint32_t locals = 0;
    for (uint32_t i = 0; i < new_symbol_.size(); ++i) {
      if (i != 0 && new_symbol_[i] == 0) continue;
      Elf64_Sym entry = cubin_.symbols()[i].entry;
      entry.st_name =
          AddString(names, copies_.contains(i) ? copies_.at(i) : cubin_.symbols()[i].name);
      if (i == kernel_.symbol) {
        entry.st_size = code_.instructions.size() * kInstructionBytes;
      } else if (entry.st_shndx == kernel_.text_section && cubin_.symbols()[i].IsFunction()) {
        const auto moved = [&](uint64_t offset) -> uint64_t {
          return code_.positions[std::min(offset / kInstructionBytes, code_.positions.size() - 1)] *
                 uint64_t{kInstructionBytes};
        };
        entry.st_size = moved(entry.st_value + entry.st_size) - moved(entry.st_value);
        entry.st_value = moved(entry.st_value);
      }
      if (entry.st_shndx < old_.size()) entry.st_shndx = new_section_[entry.st_shndx];
      if (i < table.header.sh_info) ++locals;
      Append(table.data, entry);
    }
    table.header.sh_info = locals;
  }

  void Relink(int registers) {
    std::string& names = Out(cubin_.header().e_shstrndx).data;
    names.push_back('\0');
    const auto moved = [&](uint32_t index) {
      return index < old_.size() ? new_section_[index] : 0;
    };
    for (Section& section : sections_) {
      Elf64_Shdr& header = section.header;
      header.sh_name = AddString(names, section.name);
      header.sh_link = moved(header.sh_link);
      if (section.old_index == kernel_.text_section) {
        // Older compilers repeat the register count in the top byte.
        header.sh_info =
            (header.sh_info >> 24 != 0 ? registers << 24 : 0) | new_symbol_[kernel_.symbol];
      } else if (header.sh_type != SHT_SYMTAB) {
        header.sh_info = moved(header.sh_info);
      }
    }
  }

  // The part of `old` that the twin has, or nothing.
  std::optional<Elf64_Phdr> MovedSegment(const Elf64_Phdr& old) const {
    const bool writable = (old.p_flags & PF_W) != 0;
    uint64_t begin = UINT64_MAX;
    uint64_t end = 0;
    uint64_t zeroed = 0;
    for (const Section& section : sections_) {
      const Elf64_Shdr& before = old_[section.old_index].header;
      const uint64_t bytes = old_[section.old_index].data.size();
      const bool inside = before.sh_offset >= old.p_offset &&
                          before.sh_offset + bytes <= old.p_offset + old.p_memsz;
      if (!inside || (before.sh_flags & SHF_ALLOC) == 0 ||
          ((before.sh_flags & SHF_WRITE) != 0) != writable)
        continue;
      begin = std::min(begin, section.header.sh_offset);
      end = std::max(end, section.header.sh_offset + section.data.size());
      if (!HasFileBytes(before))
        zeroed = RoundUp(zeroed, std::max(before.sh_addralign, 1UL)) + before.sh_size;
    }
    if (end == 0) return std::nullopt;
    Elf64_Phdr segment = old;
    segment.p_offset = begin;
    segment.p_filesz = end - begin;
    segment.p_memsz = segment.p_filesz + zeroed;
    return segment;
  }

  std::string Serialize() {
    Elf64_Ehdr header = cubin_.header();
    std::string file(sizeof header, '\0');
    const auto align = [&](uint64_t to) {
      file.resize(RoundUp(file.size(), std::clamp<uint64_t>(to, 1, kMaxAlignment)));
      return file.size();
    };
    std::vector<Section*> in_file_order;
    for (Section& section : std::span(sections_).subspan(1)) in_file_order.push_back(&section);
    std::ranges::stable_sort(in_file_order, {},
                             [](const Section* section) { return section->header.sh_offset; });
    for (Section* section : in_file_order) {
      section->header.sh_offset = align(section->header.sh_addralign);
      if (HasFileBytes(section->header)) section->header.sh_size = section->data.size();
      file += section->data;
    }
    header.e_shoff = align(8);
    header.e_shnum = sections_.size();
    header.e_shstrndx = new_section_[header.e_shstrndx];
    for (const Section& section : sections_) Append(file, section.header);

    std::vector<Elf64_Phdr> segments;
    for (size_t i = 0; i < header.e_phnum; ++i) {
      auto segment = Read<Elf64_Phdr>(cubin_.bytes(), header.e_phoff + i * sizeof(Elf64_Phdr));
      if (segment.p_offset == header.e_phoff) {  // It describes this table.
        segment.p_offset = file.size();
        segments.push_back(segment);
      } else if (const std::optional<Elf64_Phdr> moved = MovedSegment(segment)) {
        segments.push_back(*moved);
      }
    }
    header.e_phoff = segments.empty() ? 0 : file.size();
    header.e_phnum = segments.size();
    for (Elf64_Phdr segment : segments) {
      if (segment.p_offset == header.e_phoff)
        segment.p_filesz = segment.p_memsz = segments.size() * sizeof segment;
      Append(file, segment);
    }
    sass::Write(file, 0, header);
    return file;
  }

  const Kernel& kernel_;
  const TwinCode& code_;
  const SymbolAddresses& variables_;
  const Cubin& cubin_ = *kernel_.cubin;
  const std::vector<Cubin::Section>& old_ = cubin_.sections();
  const std::map<uint32_t, std::string> copies_ = CopiedVariables(kernel_, variables_);
  std::vector<Section> sections_;
  std::vector<uint32_t> new_section_;  // By old index; 0 if dropped.
  std::vector<uint32_t> new_symbol_;
};

}  // namespace

std::map<uint32_t, std::string> CopiedVariables(const Kernel& kernel,
                                                const SymbolAddresses& variables) {
  std::map<uint32_t, std::string> copies;
  const auto note = [&](uint32_t symbol) {
    if (kernel.cubin->IsVariable(symbol) && !kernel.cubin->IsConstantVariable(symbol) &&
        !variables.contains(symbol))
      copies[symbol] = absl::StrCat("copy_", symbol, "_of_", kernel.cubin->symbols()[symbol].name);
  };
  for (const auto& [offset, relocation] : kernel.bank_addresses) note(relocation.symbol);
  for (const Cubin::Relocation& relocation : kernel.relocations) note(relocation.symbol);
  return copies;
}

absl::StatusOr<TwinImage> WriteTwinCubin(const Kernel& kernel, const TwinCode& code, int registers,
                                         TwinLayout layout, const SymbolAddresses& variables) {
  return CubinWriter(kernel, code, variables).Write(registers, std::move(layout));
}

}  // namespace cushadow::sass
