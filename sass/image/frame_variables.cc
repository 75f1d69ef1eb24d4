#include "sass/image/frame_variables.h"

#include <dwarf.h>

#include <optional>

#include "sass/image/dwarf_reader.h"

namespace cushadow::sass {
namespace {

constexpr uint64_t kPointerBytes = 8;
constexpr uint64_t kMostBytes = 1 << 24;  // Of local memory's addresses.
constexpr int kMostLinks = 32;            // From a variable to the type that has a size.

struct Abbreviation {
  uint64_t tag = 0;
  bool has_children = false;
  std::vector<std::pair<uint64_t, uint64_t>> attributes;  // Each with its form.
};
using Abbreviations = absl::flat_hash_map<uint64_t, Abbreviation>;

Abbreviations ReadAbbreviations(DwarfReader reader) {
  Abbreviations all;
  for (uint64_t code = 0; (code = reader.Number()) != 0;) {
    Abbreviation& each = all[code] = {reader.Number(), reader.Fixed<uint8_t>() != 0};
    for (uint64_t name = 0; (name = reader.Number()) != 0;)
      each.attributes.emplace_back(name, reader.Number());
    reader.Number();
  }
  return all;
}

struct AttributeValue {
  uint64_t number = 0;
  std::string_view text;  // Or a block's bytes.
};

std::optional<AttributeValue> ReadValue(DwarfReader& reader, uint64_t form) {
  switch (form) {
    case DW_FORM_flag:
    case DW_FORM_data1: return AttributeValue{reader.Fixed<uint8_t>()};
    case DW_FORM_data2: return AttributeValue{reader.Fixed<uint16_t>()};
    case DW_FORM_ref4:
    case DW_FORM_data4: return AttributeValue{reader.Fixed<uint32_t>()};
    case DW_FORM_addr:
    case DW_FORM_data8: return AttributeValue{reader.Fixed<uint64_t>()};
    case DW_FORM_sdata:
    case DW_FORM_udata: return AttributeValue{reader.Number(form == DW_FORM_sdata)};
    case DW_FORM_string: return AttributeValue{.text = reader.String()};
    case DW_FORM_block1: return AttributeValue{.text = reader.Take(reader.Fixed<uint8_t>())};
    case DW_FORM_block2: return AttributeValue{.text = reader.Take(reader.Fixed<uint16_t>())};
    default: return std::nullopt;
  }
}

// The compiler writes the place of all of a function's objects, and then the one object's.
std::optional<int64_t> FrameOffset(DwarfReader location) {
  if (location.Fixed<uint8_t>() != DW_OP_fbreg) return std::nullopt;
  uint64_t offset = location.Number(true);
  uint8_t operation = 0;
  while ((operation = location.Fixed<uint8_t>()) == DW_OP_nop) continue;
  offset += location.Number();
  if (operation != DW_OP_plus_uconst || !location.empty() || -offset > kMostBytes)
    return std::nullopt;
  return static_cast<int64_t>(offset);
}

// One file's entries. Their offsets count from its first byte.
class InfoUnit {
 public:
  struct Entry {
    uint64_t tag = 0;
    std::string_view name;
    uint64_t link = 0;  // To its type, or to the entry that it is an inlined copy of.
    uint64_t bytes = 0;
    uint64_t elements = 1;
    std::optional<int64_t> frame_offset;
    uint64_t address_at = 0;  // Where its function's address is written.
  };

  // It is empty unless all of it is understood.
  InfoUnit(std::string_view bytes, std::string_view abbreviations) {
    DwarfReader reader(bytes);
    reader.Take(sizeof(uint32_t));
    const auto version = reader.Fixed<uint16_t>();
    DwarfReader table(abbreviations);
    table.Take(reader.Fixed<uint32_t>());
    if (version != 2 || reader.Fixed<uint8_t>() != kPointerBytes ||
        !ReadEntries(reader, bytes.size(), ReadAbbreviations(table)))
      entries_.clear();
  }

  const std::map<uint64_t, Entry>& entries() const { return entries_; }

  std::optional<FrameVariable> VariableOf(const Entry& variable) const {
    FrameVariable found{variable.name, variable.frame_offset.value(), 1};
    const Entry* entry = &variable;
    bool in_array = false;
    for (int links = 0; links < kMostLinks && found.bytes != 0; ++links) {
      const auto next = entries_.find(entry->link);
      if (next == entries_.end()) break;
      entry = &next->second;
      switch (entry->tag) {
        case DW_TAG_variable:
        case DW_TAG_formal_parameter: found.name = entry->name; continue;
        case DW_TAG_typedef:
        case DW_TAG_const_type:
        case DW_TAG_volatile_type:
        case DW_TAG_restrict_type: continue;
        case DW_TAG_array_type:
          in_array = true;
          found.bytes = Product(found.bytes, entry->elements);
          continue;
        case DW_TAG_structure_type:
        case DW_TAG_class_type:
        case DW_TAG_union_type: break;
        default:
          if (!in_array) return std::nullopt;
      }
      found.bytes =
          Product(found.bytes, entry->tag == DW_TAG_pointer_type ? kPointerBytes : entry->bytes);
      return found.bytes != 0 ? std::optional(found) : std::nullopt;
    }
    return std::nullopt;
  }

 private:
  static uint64_t Product(uint64_t a, uint64_t b) {
    return a <= kMostBytes && b <= kMostBytes && a * b <= kMostBytes ? a * b : 0;
  }

  bool ReadEntries(DwarfReader reader, uint64_t size, const Abbreviations& abbreviations) {
    std::vector<Entry*> parents;
    bool by_nvidia = false;
    while (!reader.empty()) {
      const uint64_t offset = size - reader.size();
      const uint64_t code = reader.Number();
      if (code == 0) {
        if (!parents.empty()) parents.pop_back();
        continue;
      }
      const auto known = abbreviations.find(code);
      if (known == abbreviations.end()) return false;
      Entry& entry = entries_[offset] = {known->second.tag};
      if (!parents.empty() && entry.tag != DW_TAG_subprogram)
        entry.address_at = parents.back()->address_at;
      uint64_t count = 0;
      for (const auto& [name, form] : known->second.attributes) {
        if (name == DW_AT_low_pc && entry.tag == DW_TAG_subprogram)
          entry.address_at = size - reader.size();
        const std::optional<AttributeValue> value = ReadValue(reader, form);
        if (!value) return false;
        switch (name) {
          case DW_AT_producer: by_nvidia = value->text.starts_with("lgenfe"); break;
          case DW_AT_name: entry.name = value->text; break;
          case DW_AT_abstract_origin:
          case DW_AT_type: entry.link = value->number; break;
          case DW_AT_byte_size: entry.bytes = value->number; break;
          case DW_AT_count: count = value->number; break;
          case DW_AT_upper_bound: count = value->number + 1; break;
          case DW_AT_location: entry.frame_offset = FrameOffset(DwarfReader(value->text)); break;
          default: break;
        }
      }
      if (entry.tag == DW_TAG_subrange_type && !parents.empty())
        parents.back()->elements = Product(parents.back()->elements, count);
      if (known->second.has_children) parents.push_back(&entry);
    }
    return by_nvidia;
  }

  std::map<uint64_t, Entry> entries_;
};

}  // namespace

FrameVariables ReadFrameVariables(const Cubin& cubin) {
  FrameVariables variables;
  const std::optional<uint32_t> index = cubin.FindSection(".debug_info");
  const std::optional<uint32_t> abbreviations = cubin.FindSection(".debug_abbrev");
  if (!index || !abbreviations) return variables;
  absl::flat_hash_map<uint64_t, FrameVariables::key_type> addresses;
  for (const Cubin::Relocation& each : cubin.RelocationsOf(*index)) {
    const Elf64_Sym& symbol = cubin.symbols()[each.symbol].entry;
    addresses[each.offset] = {symbol.st_shndx, symbol.st_value + each.addend};
  }
  const std::string_view all = cubin.sections()[*index].data;
  for (uint64_t begin = 0, size = 0; begin < all.size(); begin += size) {
    size = Read<uint32_t>(all, begin) + sizeof(uint32_t);
    const InfoUnit unit(all.substr(begin, size), cubin.sections()[*abbreviations].data);
    for (const auto& [offset, entry] : unit.entries()) {
      const auto function = addresses.find(begin + entry.address_at);
      if (!entry.frame_offset || function == addresses.end()) continue;
      if (const std::optional<FrameVariable> variable = unit.VariableOf(entry))
        variables[function->second].push_back(*variable);
    }
  }
  return variables;
}

}  // namespace cushadow::sass
