#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <span>

#include "shadow/range.h"

namespace cushadow::shadow {

// Roughly where blocks have ever been. Most words of a kernel's arguments are nowhere near one, and
// this says so without a search. One thread at a time may add, while any asks.
class Regions {
 public:
  void Add(Range range) {
    const uint64_t begin = range.begin.word();
    const uint64_t end = range.end.word();
    const uint64_t first = begin >> kRegionBits;
    for (uint64_t region = first; region <= std::min(end >> kRegionBits, first + kRegions);
         ++region)
      words_[region % kRegions / 64] |= uint64_t{1} << region % 64;
    lowest_ = std::min(lowest_.load(), begin);
    highest_ = std::max(highest_.load(), end);
  }

  // False if all blocks lie to one side of this range.
  bool Spans(Range range) const {
    return range.end.word() > lowest_.load(kOrder) && range.begin.word() < highest_.load(kOrder);
  }

  // Visits the offset and value of each aligned word that MayHold.
  void EachCandidate(std::span<const std::byte> words, auto visit) const {
    const uint64_t lowest = lowest_.load(kOrder);
    const uint64_t width = std::max(highest_.load(kOrder), lowest) - lowest;
    for (size_t at = 0; at + sizeof(uint64_t) <= words.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, &words[at], sizeof word);
      if (word - lowest < width && IsMarked(word)) [[unlikely]]
        visit(at, Address(word));
    }
  }

  bool MayHold(Address address) const {
    return Spans({address, address + 1}) && IsMarked(address.word());
  }

 private:
  bool IsMarked(uint64_t address) const {
    const uint64_t region = address >> kRegionBits;
    return (words_[region % kRegions / 64].load(kOrder) >> region % 64 & 1) != 0;
  }

  static constexpr std::memory_order kOrder = std::memory_order_relaxed;
  static constexpr int kRegionBits = 25;
  static constexpr uint64_t kRegions = 1 << 14;  // Then they wrap around.

  std::atomic<uint64_t> lowest_{UINT64_MAX};
  std::atomic<uint64_t> highest_{0};
  std::array<std::atomic<uint64_t>, kRegions / 64> words_{};
};

}  // namespace cushadow::shadow
