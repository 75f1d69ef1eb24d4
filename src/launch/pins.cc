#include "launch/pins.h"

#include <algorithm>
#include <string_view>

#include "base/per_process.h"
#include "launch/bounds.h"
#include "launch/devices.h"

namespace cushadow::launch {
namespace {

constexpr size_t kMaxLaunches = 1 << 18;

uint64_t Key(const void* kernel, std::span<const std::byte> parameters) {
  const std::string_view bytes(reinterpret_cast<const char*>(parameters.data()), parameters.size());
  return absl::Hash<std::pair<const void*, std::string_view>>()({kernel, bytes});
}

// What a captured transfer is known by, and pinned from.
struct Addresses {
  explicit Addresses(const Transfer& transfer)
      : words{transfer.target.address, transfer.source.address} {}
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(words)); }

  std::array<uint64_t, 2> words;
};

std::vector<Pin> PinPointers(std::span<const std::byte> parameters,
                             std::span<const uint64_t> variables) {
  std::vector<uint64_t> pointers(variables.begin(), variables.end());
  for (size_t at = 0; at + sizeof(uint64_t) <= parameters.size(); at += sizeof(uint64_t)) {
    pointers.push_back(WordAt(parameters, at));
  }
  std::vector<Pin> pins;
  shadow::AllocationMap::View map(shadow::Allocations());
  for (const uint64_t pointer : pointers) {
    if (!CouldBePointer(pointer) || std::ranges::count(pins, pointer, &Pin::pointer) != 0) continue;
    map.OpenPrivatePool(pointer);
    if (const std::optional<shadow::Record> target = map.Watch(pointer, false))
      pins.push_back({pointer, *target});
  }
  return pins;
}

}  // namespace

shadow::Range Pin::Reach(shadow::AllocationMap::View& map) const {
  const shadow::Range gone{pointer, pointer};
  // A graph's own pool keeps its freed tensors for the graph.
  const std::optional<shadow::Record> now = map.Watch(pointer, target.open);
  if (!now) return gone;
  // Programs that allocate from the driver replay a graph when new buffers have the old addresses.
  if (!target.tensor && !target.pool) return map.Find(pointer).value_or(gone);
  return now->born <= target.born ? shadow::Range{target.begin, target.end(), map.DenialsOf(*now)}
                                  : gone;
}

Pinned PinNow(std::span<const std::byte> parameters, std::span<const uint64_t> variables,
              int device, report::StackId forward_at) {
  return {PinPointers(parameters, variables), report::CaptureStack(), forward_at, device,
          LastSwitch()};
}

void Captures::Began() {
  const std::lock_guard lock(mutex_);
  ++capture_;
}

void Captures::Add(const void* kernel, std::span<const std::byte> parameters, Pinned pinned) {
  const std::lock_guard lock(mutex_);
  const auto [known, fresh] = launches_.try_emplace(Key(kernel, parameters));
  Entry& entry = known->second;
  // Two launches that cannot be told apart both get the larger of their tensors.
  if (!fresh && entry.capture == capture_) {
    for (const Pin& earlier : entry.pinned.pins) {
      const auto pin = std::ranges::find(pinned.pins, earlier.pointer, &Pin::pointer);
      if (pin != pinned.pins.end() && pin->target.bytes < earlier.target.bytes) *pin = earlier;
    }
  }
  entry = {capture_, std::move(pinned)};
  if (fresh) order_.push_back(known->first);
  if (order_.size() > kMaxLaunches) {
    launches_.erase(order_.front());
    order_.pop_front();
  }
}

std::optional<Pinned> Captures::Find(const void* kernel, std::span<const std::byte> parameters) {
  const std::lock_guard lock(mutex_);
  const auto known = launches_.find(Key(kernel, parameters));
  return known == launches_.end() ? std::nullopt : std::optional(known->second.pinned);
}

Captures& AllCaptures() { return PerProcess<Captures>(); }

void NoteCapturedTransfer(const Transfer& transfer, int device) {
  const Addresses addresses(transfer);
  AllCaptures().Add(nullptr, addresses.bytes(), PinNow(addresses.bytes(), {}, device));
}

Pinned PinnedOf(const Transfer& transfer, int device) {
  const Addresses addresses(transfer);
  std::optional<Pinned> captured = AllCaptures().Find(nullptr, addresses.bytes());
  return captured ? *std::move(captured) : PinNow(addresses.bytes(), {}, device);
}

}  // namespace cushadow::launch
