#include "launch/twins/searches.h"

#include <algorithm>
#include <ranges>

#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

constexpr size_t kNewest = 15;
constexpr size_t kSpareHints = 8;  // Beside the noted ranges.

constinit std::atomic<uint32_t> rows_taken{0};

uint64_t Take(uint64_t& word) {
  const std::atomic_ref shared(word);
  return shared.load(std::memory_order_relaxed) == 0 ? 0 : shared.exchange(0);
}

}  // namespace

uint64_t Searches::NotesOffset() {
  if (row_ == 0) row_ = rows_taken++ % abi::kNoteRows + 1;
  return offsetof(abi::HostPage, notes) + (row_ - 1) * sizeof(abi::Notes);
}

bool Searches::Any(abi::HostPage& page) const {
  const uint32_t row = row_;
  return classes_ != 0 || (row != 0 && std::atomic_ref(page.notes[row - 1].any).load() != 0);
}

void Searches::Collect(abi::Notes& notes, const sass::TwinLayout& layout) {
  for (uint64_t& word : notes.words) {
    const uint64_t note = Take(word);
    if (note == 0) continue;
    const uint64_t ranges = note >> abi::kNoteClassShift;
    const auto found = std::ranges::find(layout.classes, ranges - layout.parameter_base,
                                         &sass::TwinLayout::Class::ranges_offset);
    if (found != layout.classes.end()) {
      classes_ |= sass::Variant::Bit(found - layout.classes.begin());
    } else if (ranges == 0 && layout.has_tiles) {
      tiles_ = true;
    } else {
      continue;
    }
    const Address begin(note % (uint64_t{1} << abi::kNoteClassShift));
    if (std::ranges::count(begins_, begin) != 0) continue;
    if (begins_.size() + kSpareHints == 1U << abi::kHintBits.back()) begins_.erase(begins_.begin());
    begins_.push_back(begin);
  }
}

Searches::Advice Searches::Advise(abi::HostPage& page, const sass::TwinLayout& layout,
                                  abi::Denials denials) {
  const uint32_t row = row_;
  if (row == 0) return {};
  const bool noted = Take(page.notes[row - 1].any) != 0;
  if (!noted && classes_ == 0 && !tiles_) return {};
  const Lock lock(mutex_);
  if (noted) Collect(page.notes[row - 1], layout);
  Advice advice{.classes = classes_, .tiles = tiles_};
  advice.hints.reserve(begins_.size() + kNewest);
  const shadow::MapView map;
  std::erase_if(begins_, [&](Address begin) {
    const std::optional<shadow::Range> range = map.Find(begin);
    const bool lives = range && range->begin == begin;
    if (lives && (range->denials & denials) == 0) advice.hints.push_back(*range);
    return !lives;
  });
  std::ranges::reverse(advice.hints);
  advice.noted = advice.hints.size();
  for (const uint8_t bits : abi::kHintBits) {
    if (begins_.size() + kSpareHints > 1U << hint_bits_) hint_bits_ = std::max(hint_bits_, bits);
  }
  advice.hint_bits = hint_bits_;
  const size_t most = advice.hints.size() + kNewest;
  map.EachNewest([&](shadow::Range range) {
    if ((range.denials & denials) == 0) advice.hints.push_back(range);
    return advice.hints.size() < most;
  });
  return advice;
}

}  // namespace cushadow::launch
