#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace cushadow::fake {

// The memory that the fake GPU can reach. As with the real driver, device addresses are reserved
// in the host's address space but cannot be read there. They lie around a multiple of 4 GiB, so
// that carries between an address's halves get exercised.
class Memory {
 public:
  Memory();

  // Addresses are never reused. 0 if there are none left.
  uint64_t Reserve(uint64_t bytes);

  // `host` is where the bytes are, or null for reserved addresses.
  bool Map(uint64_t address, uint64_t bytes, void* host = nullptr);
  bool Unmap(uint64_t address);
  void UnmapAll() { mappings_.clear(); }

  // Null unless one mapping holds them all. Like pages, mappings are rounded up.
  std::byte* Translate(uint64_t address, uint64_t bytes) const;
  bool RangeOf(uint64_t address, uint64_t& begin, uint64_t& bytes) const;

 private:
  struct Mapping {
    uint64_t bytes;
    std::byte* host;
  };

  uint64_t base_;
  uint64_t used_ = 0;
  std::byte* backing_;
  std::map<uint64_t, Mapping> mappings_;
};

}  // namespace cushadow::fake
