#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "heap.h"

namespace cushadow::fake {

// The memory that the fake GPU can reach. As with the real driver, device addresses are reserved
// in the host's address space but cannot be read there. They lie around a multiple of 4 GiB, so
// that carries between an address's halves get exercised.
class Memory {
 public:
  Memory();

  enum class Kind : uint8_t {
    kDevice,
    kManaged,
    kPooled,
    kPinned,
    kRegistered,
    kVirtual,
    kImported
  };
  struct Origin {
    Kind kind = Kind::kDevice;
    int device = 0;
    void* pool = nullptr;
  };

  // The address that was last given back at this size, or a fresh one. 0 if there are none left.
  uint64_t Reserve(uint64_t bytes);
  void GiveBack(uint64_t address, uint64_t bytes) { spare_[bytes].push_back(address); }

  // Of malloc in kernels, which no query of the driver's knows.
  Heap& heap() const { return heap_; }

  uint64_t mapped_bytes() const { return mapped_bytes_; }
  const Origin& OriginOf(uint64_t begin) const { return mappings_.at(begin).origin; }

  // `host` is where the bytes are, or null for reserved addresses.
  bool Map(uint64_t address, uint64_t bytes, Origin origin, void* host = nullptr);
  bool Unmap(uint64_t address);
  void UnmapAll();
  void FreePlainBlocksOf(int device);

  // Null unless one mapping holds them all. Like pages, mappings are rounded up.
  std::byte* Translate(uint64_t address, uint64_t bytes) const;
  bool RangeOf(uint64_t address, uint64_t& begin, uint64_t& bytes) const;
  struct Found {
    uint64_t begin, bytes;
    Origin origin;
  };
  // Unlike the rest, this needs no lock of the caller's.
  std::optional<Found> Ask(uint64_t address) const;

 private:
  struct Mapping {
    uint64_t bytes;
    std::byte* host;
    Origin origin;
  };

  uint64_t base_;
  uint64_t used_ = 0;
  uint64_t mapped_bytes_ = 0;
  std::byte* backing_;
  mutable Heap heap_;
  std::map<uint64_t, std::vector<uint64_t>> spare_;
  mutable std::mutex changing_;  // The mappings.
  std::map<uint64_t, Mapping> mappings_;
};

}  // namespace cushadow::fake
