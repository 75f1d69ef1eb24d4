#include "shadow/verdict.h"

#include <algorithm>

#include "shadow/pageable.h"

namespace cushadow::shadow {
namespace {

using report::Kind;

uint64_t Distance(uint64_t a, uint64_t b) { return a < b ? b - a : a - b; }

// Blames the root closest to the address among those for which `lookup` finds an allocation.
template <class Lookup>
Verdict BlameRoot(const BadAccess& access, Kind kind, Lookup lookup) {
  Verdict verdict{.kind = kind};
  for (size_t i = 0; i < access.roots.size(); ++i) {
    const uint64_t root = access.roots[i];
    if (verdict.root &&
        Distance(root, access.address) >= Distance(access.roots[*verdict.root], access.address)) {
      continue;
    }
    if (const std::optional<Record> record = lookup(root)) {
      verdict.root = i;
      verdict.allocation = *record;
    }
  }
  return verdict;
}

// Whether the device, and not the address, is why the access was refused. Rights may have been
// granted since, but nothing else refuses an access within the allocation that it was meant for.
bool IsWrongDevice(const AllocationMap::View& map, const BadAccess& access, const Record& meant) {
  if ((map.DenialsOf(meant) & ReadingBit(access.device)) != 0) return true;
  if (access.lacks_guard && meant.IsTiedToDevice()) return true;
  const bool could_differ = meant.device != access.device ||
                            meant.memory == report::Memory::kVirtual ||
                            map.DenialsOf(meant) >> abi::kJudgedDevices == abi::kNoReading;
  return could_differ && meant.Contains(access.address) &&
         access.bytes <= meant.end() - access.address;
}

report::DeviceMismatch::Cause CauseOf(const AllocationMap::View& map, const BadAccess& access,
                                      const Record& meant) {
  using enum report::DeviceMismatch::Cause;
  if (access.lacks_guard) return kNoGuard;
  const abi::Denials denials = map.DenialsOf(meant) & DenialsFor(access.device);
  return access.writes && denials != 0 && (denials & abi::kNoReading) == 0 ? kReadOnly : kUnmapped;
}

Verdict Classify(const AllocationMap::View& map, const BadAccess& access) {
  const auto live = [&](uint64_t address) { return map.LiveAt(address, access.epoch); };
  const auto freed = [&](uint64_t address) {
    const std::optional<Record> now = live(address);
    return now && now->Contains(address) ? std::nullopt : map.FreedBefore(address, access.epoch);
  };
  const std::optional<Record> around = live(access.address);
  const Verdict from_live = BlameRoot(access, Kind::kOutOfBounds, live);
  const bool has_root = from_live.allocation.has_value();

  if (access.misaligned) {
    const bool same = has_root && around && around->begin == from_live.allocation->begin;
    return {Kind::kMisaligned, same ? from_live.root : std::nullopt, around};
  }
  const Verdict from_departed =
      BlameRoot(access, Kind::kUseAfterFree, [&](uint64_t root) -> std::optional<Record> {
        const auto gone = std::ranges::find_if(
            access.departed, [&](const auto& each) { return each.Contains(root); });
        return gone == access.departed.end() ? std::nullopt : std::optional(Record{*gone});
      });
  if (from_departed.allocation && (!has_root || from_departed.root == from_live.root ||
                                   from_departed.allocation->Contains(access.address)))
    return from_departed;
  const bool rooted = access.certain && has_root;
  if (const std::optional<Record> meant = rooted ? live(access.roots[*from_live.root]) : around;
      meant && IsWrongDevice(map, access, *meant)) {
    const bool same = has_root && from_live.allocation->begin == meant->begin;
    return {Kind::kWrongDevice, same ? from_live.root : std::nullopt, meant, std::nullopt,
            CauseOf(map, access, *meant)};
  }
  if (rooted) return from_live;
  Verdict from_freed = BlameRoot(access, Kind::kUseAfterFree, freed);
  if (from_freed.allocation && from_freed.allocation->Contains(access.address)) return from_freed;
  if (around) {  // In the padding after a live allocation, or across its end.
    if (has_root && around->begin == from_live.allocation->begin) return from_live;
    return {Kind::kOutOfBounds, std::nullopt, around};
  }
  if (from_freed.allocation) return from_freed;
  if (has_root) return from_live;
  if (const auto record = freed(access.address)) return {Kind::kUseAfterFree, std::nullopt, record};
  if (const auto pool = map.PoolAt(access.address, access.epoch)) {
    return {Kind::kWildPointer, std::nullopt, std::nullopt, pool};
  }
  Verdict verdict =
      BlameRoot(access, IsReadableOnHost(access.address) ? Kind::kHostPointer : Kind::kWildPointer,
                [](uint64_t /*root*/) { return Record{}; });
  verdict.allocation.reset();
  return verdict;
}

}  // namespace

Verdict Judge(const AllocationMap::View& map, const BadAccess& access) {
  Verdict verdict = Classify(map, access);
  if (!verdict.allocation) return verdict;
  // The report is about the launch: a later free is beside the point.
  if (verdict.kind != Kind::kUseAfterFree) verdict.allocation->freed_at = report::StackId::kNone;
  const std::optional<Record> holder = map.LiveAt(access.address, access.epoch);
  if (holder && holder->Contains(access.address) &&
      (holder->begin != verdict.allocation->begin || verdict.kind == Kind::kUseAfterFree)) {
    verdict.neighbour = *holder;
    verdict.neighbour->freed_at = report::StackId::kNone;
  }
  return verdict;
}

}  // namespace cushadow::shadow
