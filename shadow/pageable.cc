#include "shadow/pageable.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/per_process.h"

namespace cushadow::shadow {

void PageableTensors::Add(Address begin, uint64_t bytes, report::StackId allocated_at) {
  const Lock lock(mutex_);
  tensors_[begin] = {bytes, allocated_at};
}

void PageableTensors::Remove(Address begin) {
  const Lock lock(mutex_);
  tensors_.erase(begin);
}

std::optional<report::Allocation> PageableTensors::Find(Address address) {
  const Lock lock(mutex_);
  const auto above = tensors_.upper_bound(address);
  if (above == tensors_.begin()) return std::nullopt;
  const auto& [begin, rest] = *std::prev(above);
  const report::Allocation tensor{begin, rest.first, report::Memory::kPageable,
                                  true,  0,          rest.second};
  return tensor.Contains(address) ? std::optional(tensor) : std::nullopt;
}

PageableTensors& AllPageableTensors() { return PerProcess<PageableTensors>(); }

bool IsReadableOnHost(Address address) { return ReadablePages(address).has_value(); }

std::optional<Range> ReadablePages(Address address) {
  const absl::StatusOr<std::string> maps = ReadFile("/proc/self/maps");
  if (!maps.ok()) return Range{Address(), Address(uint64_t{1} << (abi::kDenialsShift - 1))};
  for (const std::string_view line : absl::StrSplit(*maps, '\n', absl::SkipEmpty())) {
    uint64_t begin = 0;
    uint64_t end = 0;
    const char* rest = std::from_chars(line.begin(), line.end(), begin, 16).ptr;
    rest = std::from_chars(rest + 1, line.end(), end, 16).ptr;
    if (const Range pages{Address(begin), Address(end)}; pages.Contains(address))
      return rest[1] == 'r' ? std::optional(pages) : std::nullopt;
  }
  return std::nullopt;
}

bool ReadFromHost(Address address, std::span<std::byte> into) {
  const iovec local{into.data(), into.size()};
  const iovec remote{address.pointer(), into.size()};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == std::ssize(into);
}

// The quick way also fails for memory that a device's driver has mapped.
bool IsSurelyUnreadable(Address address) {
  std::byte byte{};
  return !ReadFromHost(address, {&byte, 1}) && errno == EFAULT && !IsReadableOnHost(address);
}

}  // namespace cushadow::shadow
