#include "memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "sass/image/bytes.h"

namespace cushadow::fake {
namespace {

constexpr uint64_t kCapacity = uint64_t{3} << 30;
constexpr uint64_t kPage = 2 << 20;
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
  if (std::vector<uint64_t>& spare = spare_[bytes]; !spare.empty()) {
    const uint64_t address = spare.back();
    spare.pop_back();
    return address;
  }
  if (bytes % kPage == 0) used_ = sass::RoundUp(base_ + used_, kPage) - base_;
  if (bytes > kCapacity - std::min(used_, kCapacity)) return 0;
  const uint64_t address = base_ + used_;
  used_ += sass::RoundUp(bytes, kGranule);
  return address;
}

bool Memory::Map(uint64_t address, uint64_t bytes, Origin origin, void* host) {
  const std::lock_guard lock(changing_);
  std::byte* at = host != nullptr ? static_cast<std::byte*>(host) : backing_ + (address - base_);
  const bool fresh = mappings_.emplace(address, Mapping{bytes, at, origin}).second;
  if (fresh && host == nullptr) mapped_bytes_ += bytes;
  return fresh;
}

bool Memory::Unmap(uint64_t address) {
  const std::lock_guard lock(changing_);
  const auto gone = mappings_.extract(address);
  if (gone && gone.mapped().host == backing_ + (address - base_))
    mapped_bytes_ -= gone.mapped().bytes;
  return !gone.empty();
}

void Memory::FreePlainBlocksOf(int device) {
  for (const auto& [address, mapping] : decltype(mappings_)(mappings_)) {
    if (mapping.origin.kind != Kind::kDevice || mapping.origin.device != device) continue;
    Unmap(address);
    GiveBack(address, mapping.bytes);
  }
}

void Memory::UnmapAll() {
  const std::lock_guard lock(changing_);
  mappings_.clear();
  mapped_bytes_ = 0;
  madvise(backing_, kCapacity, MADV_DONTNEED);
  // Until they run short, addresses are not given out again, so that a test can use a stale one.
  if (used_ < kCapacity / 2) return;
  used_ = 0;
  spare_.clear();
}

bool Memory::RangeOf(uint64_t address, uint64_t& begin, uint64_t& bytes) const {
  const auto above = mappings_.upper_bound(address);
  if (above == mappings_.begin()) return false;
  begin = std::prev(above)->first;
  bytes = std::prev(above)->second.bytes;
  return address - begin < sass::RoundUp(bytes, kGranule);
}

std::optional<Memory::Found> Memory::Ask(uint64_t address) const {
  const std::lock_guard lock(changing_);
  Found found{};
  if (!RangeOf(address, found.begin, found.bytes)) return std::nullopt;
  found.origin = OriginOf(found.begin);
  return found;
}

std::byte* Memory::Translate(uint64_t address, uint64_t bytes) const {
  if (std::byte* in_heap = heap_.Translate(address, bytes)) return in_heap;
  uint64_t begin = 0;
  uint64_t size = 0;
  if (!RangeOf(address + bytes - 1, begin, size) || !RangeOf(address, begin, size)) return nullptr;
  return mappings_.at(begin).host + (address - begin);
}

}  // namespace cushadow::fake
