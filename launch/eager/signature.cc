#include "launch/eager/signature.h"

#include <algorithm>
#include <cstring>

#include "base/mix.h"
#include "launch/driver/streams.h"
#include "launch/eager/launch_request.h"
#include "launch/eager/roots.h"
#include "launch/twins/parameters.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

using shadow::Range;

void Mix(uint64_t& hash, uint64_t value) { hash = Mixed(hash, value); }

class SignatureReader {
 public:
  SignatureReader(const Twin& twin, const LaunchRequest& request,
                  std::span<const std::byte> parameters)
      : twin_(twin), request_(request), parameters_(parameters) {}

  LaunchSignature Read() && {
    signature_.epoch = map_.epoch();
    signature_.shape = reinterpret_cast<uint64_t>(&twin_);
    for (size_t i = 0; i < request_.sizes.size(); i += 2)
      Mix(signature_.shape, uint64_t{request_.sizes[i]} << 32 | request_.sizes[i + 1]);
    Mix(signature_.shape, uint64_t{request_.shared_bytes} << 32 | request_.device);
    ReadRoots();
    if (layout_.has_tiles) ReadTensorMaps();
    if (layout_.mirror_offset) {
      map_.EachPointer(parameters_, [&](size_t at, Address word, Range range) {
        Mix(signature_.shape, at);
        Note(word, range);
      });
    }
    for (const sass::Parameter& each : layout_.parameters) {
      uint64_t value = 0;
      if (each.bytes > sizeof value) continue;
      std::memcpy(&value, &parameters_[each.offset], each.bytes);
      Mix(signature_.scalars, value >> 32 != 0 && CouldBePointer(Address(value)) ? 0 : value);
    }
    return std::move(signature_);
  }

 private:
  void Note(Address value, const std::optional<Range>& range) {
    constexpr uint64_t kAlignment = 128;
    if (!range) return Mix(signature_.shape, value == Address() ? 0 : 1);
    Mix(signature_.shape, (value - range->begin) * kAlignment + value % kAlignment);
    Mix(signature_.shape, range->end - value);
    signature_.suspect |= (range->denials & shadow::DenialsFor(request_.device)) != 0;
    if (!map_.HasDevicesBesides(request_.device)) return;
    if (const shadow::Allocation* owner = map_.Owner(range->begin))
      Mix(signature_.shape, owner->device);
  }

  void ReadRoots() {
    const Roots roots(layout_, twin_.variable_roots(), parameters_,
                      [&](Address pointer) { return map_.Find(pointer); });
    const shadow::StreamKey here = StreamKeyOf(request_.stream);
    bool plain = true;
    for (size_t id = 0; id < layout_.roots.size(); ++id) {
      const std::optional<Range>& range = roots.RangeOf(id);
      Note(roots.Value(id), range);
      plain &= range ? map_.IsKnownTensorOf(range->begin, here, request_.device)
                     : !CouldBePointer(roots.Value(id));
    }
    if (plain) return;  // No class is suspect, and no operand is of interest.
    for (const sass::TwinLayout::Class& each : layout_.classes) {
      if (roots.Resolve(each, signature_.footprint).certain) continue;
      signature_.suspect |= std::ranges::any_of(each.lineage.added, [&](sass::RootId id) {
        return !roots.RangeOf(id) && CouldBePointer(roots.Value(id));
      });
    }
  }

  void ReadTensorMaps() {
    EachTensorMap(layout_, parameters_, [&](uint32_t /*at*/, const sass::TensorMap& tensor_map) {
      const std::optional<Range> range = map_.Find(Address(tensor_map.base));
      const bool fits = FitsIn(tensor_map, range);
      Mix(signature_.shape, fits ? 1 : 0);
      if (!range) return;
      Note(Address(tensor_map.base), range);
      if (fits) signature_.footprint.Add(Address(tensor_map.base), *range, layout_.tile_kinds);
    });
  }

  const Twin& twin_;
  const sass::TwinLayout& layout_ = twin_.layout();
  const LaunchRequest& request_;
  const std::span<const std::byte> parameters_;
  shadow::MapView map_;
  LaunchSignature signature_;
};

}  // namespace

LaunchSignature SignatureOf(const Twin& twin, const LaunchRequest& request,
                            std::span<const std::byte> parameters) {
  return SignatureReader(twin, request, parameters).Read();
}

}  // namespace cushadow::launch
