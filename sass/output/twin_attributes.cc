#include "sass/output/twin_attributes.h"

#include <algorithm>

#include "sass/abi/slow_frame.h"

namespace cushadow::sass {
namespace {

using enum AttributeId;

uint32_t Mapped(SymbolMap symbols, uint32_t symbol) {
  return symbol < symbols.size() ? symbols[symbol] : 0;
}

uint32_t ParameterBankSymbol(const Kernel& kernel) {
  const auto& symbols = kernel.cubin->symbols();
  return std::ranges::find(symbols, kernel.parameter_section,
                           [](const Cubin::Symbol& symbol) { return symbol.entry.st_shndx; }) -
         symbols.begin();
}

void AppendParameters(const Kernel& kernel, const TwinLayout& layout, SymbolMap symbols,
                      std::vector<Attribute>& attributes) {
  std::vector<Parameter> parameters = layout.parameters;
  parameters.push_back({layout.header_offset, layout.total_bytes - layout.header_offset});
  for (uint32_t ordinal = parameters.size(); ordinal-- > 0;) {
    constexpr uint32_t kInConstantBank = 0x1f000;
    const auto [offset, bytes, is_named] = parameters[ordinal];
    const bool small = layout.total_bytes <= kSmallParameterBytes;  // Or else the newer record.
    attributes.push_back(Attribute::List(
        small ? kKparamInfo : kKparamInfoV2,
        {0, offset << 16 | ordinal, small ? bytes << 18 | kInConstantBank : bytes}));
  }
  attributes.push_back(
      {Attribute::kHalfFormat, kCbankParamSize, static_cast<uint16_t>(layout.total_bytes)});
  attributes.push_back(
      Attribute::List(kParamCbank, {Mapped(symbols, ParameterBankSymbol(kernel)),
                                    layout.total_bytes << 16 | layout.parameter_base}));
}

}  // namespace

std::vector<Attribute> TwinKernelAttributes(const Kernel& kernel, const TwinLayout& layout,
                                            std::span<const Index> positions, SymbolMap symbols) {
  std::vector<Attribute> attributes;
  for (Attribute attribute : kernel.attributes) {
    const AttributeId id = attribute.id;
    // Parameters are written afresh; annotations are notes for tools, of varying layout.
    if (id == kKparamInfo || id == kKparamInfoV2 || id == kCbankParamSize || id == kParamCbank ||
        id == kAnnotations) {
      continue;
    }
    if (id == kExterns) {
      std::erase_if(attribute.words,
                    [&](uint32_t symbol) { return kernel.cubin->symbols()[symbol].IsDefined(); });
      if (attribute.words.empty()) continue;
      for (uint32_t& symbol : attribute.words) symbol = Mapped(symbols, symbol);
      attribute = Attribute::List(id, attribute.words);
    }
    const auto move = [&](uint32_t& offset) {
      const Index index = offset / kInstructionBytes;
      if (index < positions.size()) offset = positions[index] * kInstructionBytes;
    };
    attribute.EachOffset(move, [](uint32_t& /*landing_pad*/) {});
    attributes.push_back(std::move(attribute));
  }
  AppendParameters(kernel, layout, symbols, attributes);
  return attributes;
}

std::vector<Attribute> TwinModuleAttributes(const Kernel& kernel, const TwinLayout& layout,
                                            int registers, SymbolMap symbols) {
  std::vector<Attribute> attributes;
  std::vector<Attribute> originals = kernel.cubin->module_attributes();
  for (const AttributeId id : {kFrameSize, kMinStackSize}) {
    if (!kernel.cubin->NumberOf(kernel.symbol, id))
      originals.push_back(Attribute::List(id, {kernel.symbol, 0}));
  }
  for (Attribute& attribute : originals) {
    if (attribute.DescribesFunction() && attribute.words.size() >= 2) {
      uint32_t& value = attribute.words[1];
      if (attribute.words[0] == kernel.symbol) {
        if (attribute.id == kRegcount) value = registers;
        const bool stack = attribute.id == kFrameSize || attribute.id == kMinStackSize;
        const bool unbounded = value == kUnboundedStack;
        if (stack && !unbounded && layout.has_checks())
          value +=
              frame::kBytes + (layout.remembers_tensor_maps ? frame::kFittingTensorMapBytes : 0);
        if (stack) value = std::max(value, kernel.children_stack);
      }
      attribute.words[0] = Mapped(symbols, attribute.words[0]);
      if (attribute.words[0] == 0) continue;
    }
    attributes.push_back(std::move(attribute));
  }
  return attributes;
}

}  // namespace cushadow::sass
