#include "sass/output/twin_archive.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <tuple>
#include <type_traits>

#include "sass/image/bytes.h"

namespace cushadow::sass {
namespace {

template <class T, class Plain>
concept Is = std::is_same_v<std::remove_const_t<T>, Plain>;

// A member that is added to a structure but not here is an error of the compiler's.
#define CUSHADOW_MEMBERS(Type, ...)  \
  auto Members(Is<Type> auto& all) { \
    auto& [__VA_ARGS__] = all;       \
    return std::tie(__VA_ARGS__);    \
  }

CUSHADOW_MEMBERS(Variant, bare, all_slow, wide, anchored, held, hint_bits, tile_hints, leave_r1,
                 posts_once, traces)
CUSHADOW_MEMBERS(Parameter, offset, bytes, is_named)
CUSHADOW_MEMBERS(SourceLine, file, line)
CUSHADOW_MEMBERS(Lineage, added, subtracted, paths, loaded)
CUSHADOW_MEMBERS(TwinLayout::Class, lineage, ranges_offset, range_count, indexed_root, indexed,
                 kinds, held)
CUSHADOW_MEMBERS(TwinLayout::Place, original, source, callers, function)
CUSHADOW_MEMBERS(TwinLayout::SlowSite, back, place, class_index, form, variable)
CUSHADOW_MEMBERS(TwinLayout::TracedSite, place, event)
CUSHADOW_MEMBERS(TwinLayout, variant, hazards, parameters, base, original_bytes, header,
                 slots_offset, mirror, hints, hint_bits, hint_end, hint_cells, total_bytes, maps,
                 tiles, tile_kinds, remembers, window, constants, reserved, local_offset,
                 shared_begin, stack, roots, classes, slots, sites, trace_offset, traced)
CUSHADOW_MEMBERS(TwinImage, cubin, address_uses, layout, copies, constants, slow_sites)
CUSHADOW_MEMBERS(FunctionSlot, variable, offset, function)
CUSHADOW_MEMBERS(Directory::Variable, name, bytes, bank_offset)
CUSHADOW_MEMBERS(Directory, kernels, launched, variables, functions, function_slots)

template <class T>
concept HasMembers = requires(T value) {
  Members(value);
};

template <class T>
void Put(std::string& out, const T& value) {
  if constexpr (HasMembers<T>) {
    std::apply([&](const auto&... each) { (Put(out, each), ...); }, Members(value));
  } else if constexpr (Is<T, std::string>) {
    Append<uint32_t>(out, value.size());
    out += value;
  } else if constexpr (std::ranges::range<T>) {
    Append<uint32_t>(out, value.size());
    for (const auto& each : value) Put(out, each);
  } else if constexpr (requires { value.second; }) {
    Put(out, value.first);
    Put(out, value.second);
  } else {
    static_assert(std::is_trivially_copyable_v<T>);
    Append(out, value);
  }
}

template <class T>
bool Take(std::string_view& in, T& value) {
  if constexpr (HasMembers<T>) {
    return std::apply([&](auto&... each) { return (Take(in, each) && ...); }, Members(value));
  } else if constexpr (std::ranges::range<T>) {
    uint32_t size = 0;
    if (!Take(in, size) || size > in.size()) return false;
    if constexpr (Is<T, std::string>) {
      value = in.substr(0, size);
      in.remove_prefix(size);
    } else if constexpr (requires { typename T::key_type; }) {
      for (typename T::key_type key{}; size > 0; --size) {
        if (!Take(in, key) || !Take(in, value[key])) return false;
      }
    } else {
      for (; size > 0; --size) {
        if (!Take(in, value.emplace_back())) return false;
      }
    }
    return true;
  } else {
    if (in.size() < sizeof value) return false;
    value = Read<T>(in);
    in.remove_prefix(sizeof value);
    return true;
  }
}

template <class T>
std::string Packed(const T& value) {
  std::string bytes;
  Put(bytes, value);
  return bytes;
}

template <class T>
std::optional<T> Unpacked(std::string_view bytes) {
  T value;
  if (!Take(bytes, value) || !bytes.empty()) return std::nullopt;
  return value;
}

}  // namespace

std::string Pack(const TwinImage& twin) { return Packed(twin); }
std::string Pack(const Directory& directory) { return Packed(directory); }

std::optional<TwinImage> UnpackTwin(std::string_view bytes) { return Unpacked<TwinImage>(bytes); }

std::optional<Directory> UnpackDirectory(std::string_view bytes) {
  return Unpacked<Directory>(bytes);
}

std::string DescribeRequest(std::string_view name, const Linkage& linkage, const Variant& variant) {
  const auto& [addresses, called, guesses] = linkage;
  std::map<uint32_t, bool> was_called;
  for (const auto& [symbol, address] : addresses)
    was_called[symbol] = std::ranges::count(called, address) != 0;
  std::string bytes;
  Put(bytes, variant);
  Put(bytes, was_called);
  Put(bytes, guesses);
  return bytes.append(name);
}

}  // namespace cushadow::sass
