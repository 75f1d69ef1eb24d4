#include "memory.h"

#include <sys/mman.h>

#include "sass/bytes.h"

namespace cushadow::fake {
namespace {

constexpr uint64_t kCapacity = 1 << 30;
constexpr uint64_t kBoundary = uint64_t{1} << 32;
constexpr uint64_t kGranule = 512;

void* Pages(uint64_t bytes, int protection) {
  return mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

}  // namespace

Memory::Memory()
    : base_(sass::RoundUp(reinterpret_cast<uint64_t>(Pages(3 * kBoundary, PROT_NONE)) + kCapacity,
                          kBoundary) -
            kGranule),
      backing_(static_cast<std::byte*>(Pages(kCapacity, PROT_READ | PROT_WRITE))) {}

uint64_t Memory::Reserve(uint64_t bytes) {
  if (bytes > kCapacity - used_) return 0;
  const uint64_t address = base_ + used_;
  used_ += sass::RoundUp(bytes, kGranule);
  return address;
}

bool Memory::Map(uint64_t address, uint64_t bytes, void* host) {
  std::byte* at = host != nullptr ? static_cast<std::byte*>(host) : backing_ + (address - base_);
  return mappings_.emplace(address, Mapping{bytes, at}).second;
}

bool Memory::Unmap(uint64_t address) { return mappings_.erase(address) != 0; }

bool Memory::RangeOf(uint64_t address, uint64_t& begin, uint64_t& bytes) const {
  const auto above = mappings_.upper_bound(address);
  if (above == mappings_.begin()) return false;
  begin = std::prev(above)->first;
  bytes = std::prev(above)->second.bytes;
  return address - begin < sass::RoundUp(bytes, kGranule);
}

std::byte* Memory::Translate(uint64_t address, uint64_t bytes) const {
  uint64_t begin = 0;
  uint64_t size = 0;
  if (!RangeOf(address + bytes - 1, begin, size) || !RangeOf(address, begin, size)) return nullptr;
  return mappings_.at(begin).host + (address - begin);
}

}  // namespace cushadow::fake
