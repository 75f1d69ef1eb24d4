#include "sass/image/call_graph.h"

#include <algorithm>
#include <array>
#include <map>

#include "sass/image/bytes.h"
#include "sass/image/driver_functions.h"

namespace cushadow::sass {

std::vector<CallGraphRow> ReadCallGraph(const Cubin& cubin) {
  std::vector<CallGraphRow> rows;
  const auto section = cubin.FindSection(".nv.callgraph");
  const std::string_view data = section ? cubin.sections()[*section].data : "";
  CallGraphRow::Kind kind = CallGraphRow::Kind::kCalls;
  for (size_t at = 0; Fits(data, at, 8); at += 8) {
    const auto [function, other] = Read<std::array<uint32_t, 2>>(data, at);
    if (function == 0) {
      kind = static_cast<CallGraphRow::Kind>(-other);
    } else if (function < cubin.symbols().size()) {
      rows.push_back({kind, function, other});
    }
  }
  return rows;
}

std::vector<FunctionSlot> FunctionSlots(const Cubin& cubin) {
  std::vector<FunctionSlot> slots;
  for (const std::string_view name : {".nv.global.init", ".nv.constant3"}) {
    const auto section = cubin.FindSection(name);
    if (!section) continue;
    std::map<uint64_t, uint32_t> variables;  // By their offset.
    for (const uint32_t symbol : cubin.Variables()) {
      const Elf64_Sym& entry = cubin.symbols()[symbol].entry;
      if (entry.st_shndx == *section && entry.st_size != 0) variables[entry.st_value] = symbol;
    }
    for (const Cubin::Relocation& relocation : cubin.RelocationsOf(*section)) {
      const auto after = variables.upper_bound(relocation.offset);
      if (relocation.type != Cubin::Relocation::kAddress64 || relocation.addend != 0 ||
          !cubin.symbols()[relocation.symbol].IsOwnFunction() || after == variables.begin()) {
        continue;
      }
      const auto [begin, variable] = *std::prev(after);
      if (relocation.offset - begin + sizeof(uint64_t) <= cubin.symbols()[variable].entry.st_size)
        slots.push_back({variable, relocation.offset - begin, relocation.symbol});
    }
  }
  return slots;
}

std::set<uint32_t> LaunchedKernels(const Cubin& cubin) {
  std::set<uint32_t> kernels;
  if (std::ranges::none_of(cubin.symbols(), IsDeviceRuntime, &Cubin::Symbol::name)) return kernels;
  for (uint32_t section = 0; section < cubin.sections().size(); ++section) {
    for (const Cubin::Relocation& relocation : cubin.RelocationsOf(section)) {
      if (relocation.IsDescriptor()) kernels.insert(relocation.symbol);
    }
  }
  return kernels;
}

}  // namespace cushadow::sass
