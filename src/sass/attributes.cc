#include "sass/attributes.h"

#include "sass/bytes.h"

namespace cushadow::sass {

Attribute Attribute::List(AttributeId id, std::vector<uint32_t> words) {
  const auto bytes = static_cast<uint16_t>(words.size() * sizeof(uint32_t));
  return {.id = id, .value = bytes, .words = std::move(words)};
}

bool Attribute::DescribesFunction() const {
  using enum AttributeId;
  return id == kRegcount || id == kFrameSize || id == kMinStackSize || id == kMaxStackSize ||
         id == kCrsStackSize;
}

std::vector<Attribute> ParseAttributes(std::string_view section) {
  std::vector<Attribute> attributes;
  for (size_t at = 0; at + 4 <= section.size();) {
    Attribute& attribute = attributes.emplace_back(Attribute{Read<uint8_t>(section, at),
                                                             Read<AttributeId>(section, at + 1),
                                                             Read<uint16_t>(section, at + 2)});
    at += 4;
    if (attribute.format != Attribute::kListFormat) continue;
    for (const size_t end = at + attribute.value; at < end; at += 4) {
      attribute.words.push_back(Read<uint32_t>(section, at));
    }
  }
  return attributes;
}

std::string SerializeAttributes(const std::vector<Attribute>& attributes) {
  std::string section;
  for (const Attribute& attribute : attributes) {
    Append(section, attribute.format);
    Append(section, attribute.id);
    Append(section, attribute.value);
    for (const uint32_t word : attribute.words) Append(section, word);
  }
  return section;
}

}  // namespace cushadow::sass
