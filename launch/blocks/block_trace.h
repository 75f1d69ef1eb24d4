// What the threads of one block did, in an order in which each barrier's arrivals come before all
// that the barrier let go on. It may end before the block did.
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <span>

#include "sass/abi/trace.h"
#include "sass/abi/twin_layout.h"

namespace cushadow::launch {

inline constexpr uint32_t kWarpThreads = 32;

// A place in a trace.
using Moment = uint32_t;

struct BlockTrace {
  struct Barrier {
    uint32_t number = 0;
    std::optional<uint32_t> threads;  // 0 for the whole block.
  };

  std::span<const abi::TraceRecord> records;
  std::span<const sass::TwinLayout::TracedSite> sites;
  std::array<uint32_t, 3> sizes{};

  uint32_t threads() const { return sizes[0] * sizes[1] * sizes[2]; }
  uint32_t SiteAt(Moment moment) const { return records[moment].site - 1; }
  const sass::BlockEvent& EventAt(Moment moment) const { return sites[SiteAt(moment)].event; }
  uint32_t AddressAt(Moment moment) const {
    return records[moment].operand & UINT32_MAX >> abi::kSharedShift;
  }

  uint32_t BytesAt(Moment moment) const {
    constexpr uint32_t kUnit = 16;
    return EventAt(moment).has_size ? (DataWordAt(moment, 1) & UINT16_MAX) * kUnit
                                    : EventAt(moment).bytes;
  }

  // An address holds its block's rank in its upper byte. Nothing if that is another block's.
  std::optional<uint32_t> OwnPart(Moment moment, uint32_t address) const {
    if (address >> (32 - abi::kSharedShift) != records[moment].rank) return std::nullopt;
    return address & UINT32_MAX >> abi::kSharedShift;
  }
  bool IsOwnAccessAt(Moment moment) const {
    const sass::BlockEvent& event = EventAt(moment);
    return event.IsAccess() &&
           ((!event.generic && !event.IsBulk()) || OwnPart(moment, records[moment].operand));
  }

  uint32_t DataWordAt(Moment moment, size_t index) const {
    return std::bit_cast<std::array<uint32_t, 4>>(records[moment].data)[index];
  }

  std::array<uint32_t, 3> IndicesAt(Moment moment) const {
    constexpr int kBits = abi::TraceRecord::kThreadBits;
    const uint32_t packed = records[moment].thread;
    return {packed % (1 << kBits), (packed >> kBits) % (1 << kBits), packed >> 2 * kBits};
  }
  uint32_t ThreadAt(Moment moment) const {
    const auto [x, y, z] = IndicesAt(moment);
    return x + sizes[0] * (y + sizes[1] * z);
  }

  Barrier BarrierAt(Moment moment) const {
    using enum sass::BlockEvent::Operand;
    constexpr uint32_t kLastBarrier = 15;
    const sass::BlockEvent& event = EventAt(moment);
    const uint32_t operand = records[moment].operand;
    if (event.operand == kBoth) return {operand & kLastBarrier};
    return {event.operand == kBarrier ? operand & kLastBarrier : event.barrier,
            event.operand == kThreads ? operand : event.count};
  }
  bool IsBlockBarrierAt(Moment moment) const {
    return EventAt(moment).kind == sass::BlockEvent::Kind::kBarrier &&
           BarrierAt(moment).threads == 0;
  }

  // Whether every record names a site and a thread that exist.
  bool IsSound() const {
    for (Moment each = 0; each < records.size(); ++each) {
      if (SiteAt(each) >= sites.size() || ThreadAt(each) >= threads()) return false;
    }
    return true;
  }
};

}  // namespace cushadow::launch
