// Unwinding costs microseconds, and a trainer has the same few hundred stacks at every step. So a
// stack that recurs is remembered by where its return addresses lie, and recognised by reading
// those words: each one that matches fixes the size of a frame, and so the place of the next.

#include "report/stacks/native_stack.h"

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <optional>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/cpu/unwinder.h"
#include "base/interned.h"
#include "base/loaded_modules.h"
#include "base/locks.h"
#include "base/per_process.h"

namespace cushadow::report {
namespace {

constexpr size_t kMaxShapesPerPlace = 16;
constexpr size_t kMaxPlaces = 1 << 14;
constexpr uint32_t kSightingsToRemember = 4;  // Finding the words takes a far slower unwind.

// A return address, and how many words above the innermost frame it lies.
struct Word {
  static constexpr uint64_t kMaxDistance = (1 << 16) - 1;

  bool operator==(const Word&) const = default;
  std::strong_ordering operator<=>(const Word& other) const {
    return std::bit_cast<uint64_t>(*this) <=> std::bit_cast<uint64_t>(other);
  }

  uint64_t distance : 16;
  uint64_t value : cpu::kAddressBits;
};

struct StackShape {
  NativeStackId id;
  std::vector<Word> words;
  size_t shared = 0;  // So many of its first words are those of the shape before it.
};

using Place = std::pair<const void*, size_t>;  // The innermost frame, and the depth asked for.

class NativeTable {
 public:
  std::optional<NativeStackId> Recognise(Place place) {
    const Lock lock(mutex_);
    const auto known = shapes_.find(place);
    if (known == shapes_.end()) return std::nullopt;
    size_t matching = 0;  // Of the words of the shape before.
    for (const StackShape& shape : known->second) {
      if (shape.shared > matching) continue;
      matching = CountMatching(shape, shape.shared, place.first);
      if (matching == shape.words.size() && stacks_.IsFresh(static_cast<uint32_t>(shape.id)))
        return shape.id;
    }
    return std::nullopt;
  }

  // Also says whether it is time to remember the stack's shape.
  std::pair<NativeStackId, bool> Intern(std::span<void*> addresses) {
    const Lock lock(mutex_);
    const uint32_t id =
        stacks_.Intern(absl::Hash<absl::Span<void* const>>()(absl::MakeSpan(addresses)), [&] {
          return Known{{addresses.begin(), addresses.end()}};
        });
    // Ever more rarely, for a stack that lies elsewhere each time.
    const uint32_t sightings = ++stacks_.Find(id)->sightings;
    return {NativeStackId{id}, sightings >= kSightingsToRemember && std::has_single_bit(sightings)};
  }

  void Remember(Place place, StackShape shape) {
    decltype(shapes_) dropped;  // After the lock.
    const Lock lock(mutex_);
    if (shapes_.size() == kMaxPlaces) dropped.swap(shapes_);
    std::vector<StackShape>& shapes = shapes_[place];
    if (shapes.size() == kMaxShapesPerPlace)
      shapes.erase(std::ranges::min_element(shapes, {}, &StackShape::id));
    const auto after = std::ranges::upper_bound(shapes, shape.words, {}, &StackShape::words);
    shapes.insert(after, std::move(shape));
    shapes.front().shared = 0;
    for (size_t i = 1; i < shapes.size(); ++i) {
      const std::vector<Word>& words = shapes[i].words;
      shapes[i].shared = std::ranges::mismatch(words, shapes[i - 1].words).in1 - words.begin();
    }
  }

  std::vector<void*> Addresses(NativeStackId id) {
    const Lock lock(mutex_);
    const Known* known = stacks_.Find(static_cast<uint32_t>(id));
    return known != nullptr ? known->addresses : std::vector<void*>();
  }

 private:
  struct Known {
    std::vector<void*> addresses;
    uint32_t sightings = 0;
  };

  // The first `count` words are known to match.
  [[gnu::no_sanitize_address]] static size_t CountMatching(const StackShape& shape, size_t count,
                                                           const void* frame) {
    const auto* stack = static_cast<const uint64_t*>(frame);
    for (const Word word : std::span(shape.words).subspan(count)) {
      if (cpu::AddressIn(stack[word.distance]) != word.value) break;
      ++count;
    }
    return count;
  }

  SpinLock mutex_;
  Interned<Known> stacks_ ABSL_GUARDED_BY(mutex_);
  // Sorted by their words.
  absl::flat_hash_map<Place, std::vector<StackShape>> shapes_ ABSL_GUARDED_BY(mutex_);
};

// The words above `frame` that hold `addresses`. None if they are not all plain calls'.
[[gnu::no_sanitize_address]] std::vector<Word> FindWords(const void* frame,
                                                         std::span<void*> addresses) {
  std::vector<Word> words;
  for (const uint64_t* at : cpu::ReturnAddressPlaces(frame, addresses.size())) {
    const auto distance = static_cast<uint64_t>(at - static_cast<const uint64_t*>(frame));
    const auto address = reinterpret_cast<uint64_t>(addresses[words.size()]);
    if (distance > Word::kMaxDistance || cpu::AddressIn(*at) != address) return {};
    words.push_back({distance, address});
  }
  return words.size() == addresses.size() ? words : std::vector<Word>();
}

}  // namespace

[[gnu::noinline]] NativeStackId CaptureNativeStack(size_t depth) {
  if (depth == 0) return NativeStackId::kEmpty;
  auto& table = PerProcess<NativeTable>();
  const Place place(__builtin_frame_address(0), depth);
  if (const std::optional<NativeStackId> id = table.Recognise(place)) return *id;

  const LoaderUse use;
  std::array<void*, cpu::kOwnFrames + kMaxNativeFrames> room;
  const std::span<void*> callers = cpu::Backtrace(
      std::span(room).first(cpu::kOwnFrames + std::min(depth, kMaxNativeFrames) - 1));
  if (callers.empty()) return NativeStackId::kEmpty;
  const auto [id, recurs] = table.Intern(callers);
  if (recurs) {
    std::vector<Word> words = FindWords(place.first, callers);
    if (!words.empty()) table.Remember(place, {id, std::move(words)});
  }
  return id;
}

std::vector<void*> ReturnAddresses(NativeStackId id) {
  return PerProcess<NativeTable>().Addresses(id);
}

}  // namespace cushadow::report
