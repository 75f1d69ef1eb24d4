#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <map>

#include "sass/image/bytes.h"

namespace cushadow::fake {

// What malloc in a kernel takes from. As in the real one, a small gap follows each block, and a
// freed block is soon handed out again.
class Heap {
 public:
  // 0 if it is full.
  uint64_t Allocate(uint64_t bytes) {
    constexpr uint64_t kStep = 80;
    if (bytes > kBytes) return 0;
    const uint64_t room = sass::RoundUp(bytes + 16, kStep);
    if (auto spare = spare_.extract(room)) return spare.mapped();
    if (used_ + room > kBytes) return 0;
    used_ += room;
    rooms_[base_ + used_ - room] = room;
    return base_ + used_ - room;
  }

  void Free(uint64_t address) {
    if (address != 0) spare_.emplace(rooms_.at(address), address);
  }

  std::byte* Translate(uint64_t address, uint64_t bytes) const {
    const uint64_t offset = address - base_;
    return offset < kBytes && bytes <= kBytes - offset ? backing_ + offset : nullptr;
  }

 private:
  static constexpr uint64_t kBytes = 8 << 20;

  static void* Pages(int protection) {
    return mmap(nullptr, kBytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  }

  const uint64_t base_ = reinterpret_cast<uint64_t>(Pages(PROT_NONE));
  std::byte* const backing_ = static_cast<std::byte*>(Pages(PROT_READ | PROT_WRITE));
  uint64_t used_ = 256;
  std::map<uint64_t, uint64_t> rooms_;       // By address.
  std::multimap<uint64_t, uint64_t> spare_;  // Addresses, by room.
};

}  // namespace cushadow::fake
