#include "sass/image/line_table.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "sass/image/dwarf_reader.h"

namespace cushadow::sass {
namespace {

// The header of a line program, in DWARF's versions 2 to 4.
struct Unit {
  explicit Unit(DwarfReader reader) {
    const auto version = reader.Fixed<uint16_t>();
    reader.Take(sizeof(uint32_t));
    address_step = reader.Fixed<uint8_t>();
    reader.Take(version >= 4 ? 2 : 1);
    line_base = reader.Fixed<int8_t>();  // NOLINT(bugprone-signed-char-misuse): a number.
    line_range = version <= 4 ? reader.Fixed<uint8_t>() : 0;
    opcode_base = reader.Fixed<uint8_t>();
    operand_counts = reader.Take(opcode_base - 1);
    std::vector<std::string_view> folders{""};
    for (std::string_view folder; !(folder = reader.String()).empty();) folders.push_back(folder);
    for (std::string_view name; !(name = reader.String()).empty();) {
      const uint64_t folder = reader.Number();
      const bool whole = name.starts_with('/') || folder == 0 || folder >= folders.size();
      files.push_back(whole ? std::string(name) : absl::StrCat(folders[folder], "/", name));
      reader.Number();  // Its time and size.
      reader.Number();
    }
  }

  uint64_t address_step, line_base, line_range, opcode_base;
  std::string_view operand_counts;
  std::vector<std::string> files{""};
};

void RunSequence(const Unit& unit, DwarfReader reader, uint64_t address, LineTable& lines) {
  enum Opcode {
    kExtended,
    kCopy,
    kAdvanceAddress,
    kAdvanceLine,
    kSetFile,
    kConstantAdd = 8,
    kFixedAdd
  };
  constexpr uint8_t kEndSequence = 1;
  constexpr uint8_t kInlinedCall = 0x90;  // NVIDIA's own.
  uint64_t file = 1;
  uint64_t line = 1;
  const size_t first_row = lines.rows.size();
  uint64_t caller = 0;  // Counts the sequence's rows from 1.
  const auto emit = [&] {
    LineTable::Row row;
    if (caller - 1 < lines.rows.size() - first_row) row.caller = first_row + caller - 1;
    if (file < unit.files.size()) {
      row.place = {unit.files[file], static_cast<int>(line)};
      lines.by_offset[address] = lines.rows.size();
    }
    lines.rows.push_back(std::move(row));
  };
  while (!reader.empty()) {
    const auto opcode = reader.Fixed<uint8_t>();
    if (opcode >= unit.opcode_base) {
      address += (opcode - unit.opcode_base) / unit.line_range * unit.address_step;
      line += unit.line_base + (opcode - unit.opcode_base) % unit.line_range;
      emit();
      continue;
    }
    switch (opcode) {
      case kExtended: {
        DwarfReader operands(reader.Take(reader.Number()));
        const auto extended = operands.Fixed<uint8_t>();
        if (extended == kEndSequence) return;
        if (extended == kInlinedCall) caller = operands.Number();
        break;
      }
      case kCopy: emit(); break;
      case kAdvanceAddress: address += reader.Number() * unit.address_step; break;
      case kAdvanceLine: line += reader.Number(true); break;
      case kSetFile: file = reader.Number(); break;
      case kConstantAdd:
        address += (255 - unit.opcode_base) / unit.line_range * unit.address_step;
        break;
      case kFixedAdd: address += reader.Fixed<uint16_t>(); break;
      default:
        for (int left = Read<uint8_t>(unit.operand_counts, opcode - 1); left > 0; --left)
          reader.Number();
    }
  }
}

}  // namespace

std::vector<SourceLine> LineTable::At(uint64_t offset) const {
  constexpr size_t kMaxDepth = 16;
  std::vector<SourceLine> places;
  const auto after = by_offset.upper_bound(offset);
  if (after == by_offset.begin()) return places;
  for (std::optional row = std::prev(after)->second; row; row = rows[*row].caller) {
    if (places.size() == kMaxDepth) places.pop_back();  // The kernel's own line matters most.
    places.push_back(rows[*row].place);
  }
  return places;
}

LineTable ReadLineTable(const Cubin& cubin, uint32_t text_section) {
  LineTable lines;
  const std::optional<uint32_t> index = cubin.FindSection(".debug_line");
  if (!index) return lines;
  const std::string_view table = cubin.sections()[*index].data;
  // Each function's sequence begins by setting an address, which the loader relocates.
  for (const Cubin::Relocation& start : cubin.RelocationsOf(*index)) {
    const Elf64_Sym& symbol = cubin.symbols()[start.symbol].entry;
    if (symbol.st_shndx != text_section || !Fits(table, start.offset, sizeof(uint64_t))) continue;
    uint64_t begin = 0;
    for (uint64_t end = 0; end <= start.offset;
         end += Read<uint32_t>(table, end) + sizeof(uint32_t))
      begin = end;
    const Unit unit(DwarfReader(table.substr(begin + sizeof(uint32_t))));
    if (unit.line_range == 0) continue;
    RunSequence(unit, DwarfReader(table.substr(start.offset + sizeof(uint64_t))),
                symbol.st_value + start.addend, lines);
  }
  return lines;
}

}  // namespace cushadow::sass
