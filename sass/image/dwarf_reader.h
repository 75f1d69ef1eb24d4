// The encodings of DWARF's numbers and strings.
#pragma once

#include "sass/image/bytes.h"

namespace cushadow::sass {

// Gives zeros once it has run out.
class DwarfReader {
 public:
  explicit DwarfReader(std::string_view bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  size_t size() const { return bytes_.size(); }

  std::string_view Take(size_t count) {
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(taken.size());
    return taken;
  }

  template <class T>
  T Fixed() {
    return Read<T>(Take(sizeof(T)));
  }

  uint64_t Number(bool is_signed = false) {
    uint64_t value = 0;
    for (int shift = 0; shift < 63;) {
      const auto byte = Fixed<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      shift += 7;
      if (byte < 0x80) return is_signed && (byte & 0x40) != 0 ? value | UINT64_MAX << shift : value;
    }
    return value;
  }

  std::string_view String() {
    const std::string_view text = Take(bytes_.find('\0'));
    Take(1);
    return text;
  }

 private:
  std::string_view bytes_;
};

}  // namespace cushadow::sass
