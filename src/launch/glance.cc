#include "launch/glance.h"

#include <algorithm>
#include <cstring>

#include "base/mix.h"
#include "launch/roots.h"
#include "launch/streams.h"

namespace cushadow::launch {
namespace {

using shadow::Range;

void Mix(uint64_t& hash, uint64_t value) { hash = Mixed(hash, value); }

class Glancer {
 public:
  Glancer(const Twin& twin, const LaunchRequest& request, std::span<const std::byte> parameters)
      : twin_(twin), request_(request), parameters_(parameters) {}

  Glance Look() && {
    glance_.epoch = map_.epoch();
    glance_.shape = reinterpret_cast<uint64_t>(&twin_);
    for (size_t i = 0; i < request_.sizes.size(); i += 2)
      Mix(glance_.shape, uint64_t{request_.sizes[i]} << 32 | request_.sizes[i + 1]);
    Mix(glance_.shape, uint64_t{request_.shared_bytes} << 32 | request_.device);
    LookAtRoots();
    if (layout_.has_tiles) LookAtTensorMaps();
    for (size_t at = 0; layout_.mirror_offset && at + 8 <= layout_.original_bytes; at += 8) {
      const uint64_t word = WordAt(parameters_, at);
      const std::optional<Range> range = Find(word);
      if (!range) continue;
      Mix(glance_.shape, at);
      Note(word, range);
    }
    for (const sass::Parameter& each : layout_.parameters) {
      uint64_t value = 0;
      if (each.bytes > sizeof value) continue;
      std::memcpy(&value, &parameters_[each.offset], each.bytes);
      Mix(glance_.scalars, value >> 32 != 0 && CouldBePointer(value) ? 0 : value);
    }
    return std::move(glance_);
  }

 private:
  std::optional<Range> Find(uint64_t value) const {
    return map_.MayHold(value) ? map_.Find(value) : std::nullopt;
  }

  void Note(uint64_t value, const std::optional<Range>& range) {
    constexpr uint64_t kAlignment = 128;
    if (!range) return Mix(glance_.shape, value == 0 ? 0 : 1);
    Mix(glance_.shape, (value - range->begin) * kAlignment + value % kAlignment);
    Mix(glance_.shape, range->end - value);
    glance_.suspect |= (range->denials & shadow::DenialsFor(request_.device)) != 0;
    if (!map_.HasDevicesBesides(request_.device)) return;
    if (const shadow::Record* owner = map_.Owner(range->begin)) Mix(glance_.shape, owner->device);
  }

  void LookAtRoots() {
    const Roots roots(layout_, twin_.variable_roots(), parameters_,
                      [&](uint64_t pointer) { return map_.Find(pointer); });
    const shadow::Home here = HomeOf(request_.stream);
    bool plain = true;
    for (size_t id = 0; id < layout_.roots.size(); ++id) {
      const std::optional<Range>& range = roots.RangeOf(id);
      Note(roots.Value(id), range);
      plain &= range ? map_.IsKnownAtHome(range->begin, here, request_.device)
                     : !CouldBePointer(roots.Value(id));
    }
    if (plain) return;  // No class is suspect, and no operand is of interest.
    for (const sass::TwinLayout::Class& each : layout_.classes) {
      if (roots.Resolve(each, glance_.operands).certain) continue;
      glance_.suspect |= std::ranges::any_of(each.lineage.added, [&](sass::RootId id) {
        return !roots.RangeOf(id) && CouldBePointer(roots.Value(id));
      });
    }
  }

  void LookAtTensorMaps() {
    EachTensorMap(layout_, parameters_, [&](uint32_t /*at*/, const sass::TensorMap& map) {
      const std::optional<Range> range = Find(map.base);
      const bool fits = FitsIn(map, range);
      Mix(glance_.shape, fits ? 1 : 0);
      if (!range) return;
      Note(map.base, range);
      if (fits) AddOperand(map.base, *range, glance_.operands);
    });
  }

  const Twin& twin_;
  const sass::TwinLayout& layout_ = twin_.layout();
  const LaunchRequest& request_;
  const std::span<const std::byte> parameters_;
  shadow::AllocationMap::View map_{shadow::Allocations()};
  Glance glance_;
};

}  // namespace

Glance GlanceAt(const Twin& twin, const LaunchRequest& request,
                std::span<const std::byte> parameters) {
  return Glancer(twin, request, parameters).Look();
}

}  // namespace cushadow::launch
