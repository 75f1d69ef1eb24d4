#include "launch/copy_verdict.h"

#include "launch/devices.h"
#include "launch/driver.h"
#include "shadow/pageable.h"

namespace cushadow::launch {
namespace {

using report::Kind;
using report::Memory;
using shadow::Record;
using View = shadow::AllocationMap::View;

constexpr uint64_t kHostPage = 4096;

class Judge {
 public:
  Judge(const Transfer& transfer, bool target, int device)
      : side_(target ? transfer.target : transfer.source),
        writes_(target),
        is_memset_(transfer.is_memset),
        device_(device) {}

  SideVerdict Decide(const Pin* pin) && {
    if (side_.place == Side::Place::kNone || side_.bytes == 0) return {};
    if (side_.context != nullptr && !HasVirtualDevices()) {
      if (const auto named = AllContexts().Get(side_.context)) named_device_ = named->device();
    }
    if (!InMap(pin)) OutsideMap();
    return std::move(verdict_);
  }

 private:
  bool Fits(uint64_t end) const { return side_.bytes <= end - side_.address; }

  report::Finding& Blame(Kind kind, std::optional<report::Allocation> allocation) {
    return verdict_.finding.emplace(
        report::Finding{.kind = kind,
                        .access = {writes_ ? report::Operation::kWrite : report::Operation::kRead,
                                   side_.address, side_.bytes, device_},
                        .allocation = allocation});
  }

  // The owner of a private pool may save and restore its pages, as vLLM does to sleep.
  bool IsWholePages(const View& map) const {
    constexpr uint64_t kPage = 2 << 20;
    if (side_.address % kPage != 0 || side_.bytes % kPage != 0) return false;
    const std::optional<Record> block = map.Block(side_.address);
    return block && block->private_pool && Fits(block->end());
  }

  // Copies need no mapping for plain memory, since the driver can go through the host.
  void CheckRights(const View& map, const Record& record) {
    const abi::Denials denials = map.DenialsOf(record);
    const auto denied = [&](int device) {
      return (denials & (writes_ ? shadow::DenialsFor(device) : shadow::ReadingBit(device))) != 0;
    };
    const int device = named_device_.value_or(device_);
    if (!denied(device)) return;
    const bool certain =
        is_memset_ || named_device_ || (denied(record.device) && !record.rights.shared);
    if (!certain && record.rights.for_peers) return;
    verdict_.only_if_refused = !certain;
    report::Finding& finding = Blame(Kind::kWrongDevice, record);
    finding.access.device = device;
    using Cause = report::DeviceMismatch::Cause;
    finding.mismatch = {(denials & shadow::ReadingBit(device)) == 0 ? Cause::kReadOnly
                                                                    : Cause::kUnmapped};
  }

  void InRange(View& map, shadow::Range range, const Record& record) {
    if (record.memory != Memory::kPinned && record.memory != Memory::kManaged)
      verdict_.device = record.device;
    verdict_.begin = range.begin;
    if (Fits(range.end)) return CheckRights(map, record);
    if (IsWholePages(map)) return;
    report::Finding& finding = Blame(Kind::kInvalidCopy, record);
    const uint64_t last = side_.address + side_.bytes - 1;
    if (const std::optional<shadow::Range> other = map.Find(last)) {
      if (const Record* neighbour = map.Owner(other->begin)) finding.neighbour = *neighbour;
    }
  }

  // For an address that is in no legal range.
  void BlameStray(const View& map) {
    const std::optional<Record> before = map.LiveAt(side_.address, map.epoch());
    const std::optional<Record> freed = map.FreedBefore(side_.address, map.epoch());
    if (freed && !before) {
      Blame(Kind::kUseAfterFree, freed);
    } else {
      Blame(Kind::kInvalidCopy, before);
    }
  }

  bool InMap(const Pin* pin) {
    View map(shadow::Allocations());
    const std::optional<shadow::Range> range =
        pin != nullptr ? pin->Reach(map) : map.Find(side_.address);
    if (!range) {
      const bool in_block = map.IsInPaddedBlock(side_.address);
      if (in_block && !IsWholePages(map)) BlameStray(map);
      return in_block;
    }
    if (range->begin == range->end) {
      Blame(Kind::kUseAfterFree, map.Departed(pin->target));
    } else {
      // A tensor in a graph's pool has no legal range of its own.
      const Record* record =
          pin != nullptr && pin->target.open ? &pin->target : map.Owner(range->begin);
      if (record != nullptr) InRange(map, *range, *record);
    }
    return true;
  }

  // Libraries have memory that the driver gave them in private.
  bool DriverKnowsIt() const {
    unsigned type = 0;
    return CUSHADOW_DRIVER(cuPointerGetAttribute)(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                                  side_.address) != CUDA_ERROR_INVALID_VALUE;
  }

  void OutsideMap() {
    const std::optional<report::Allocation> tensor =
        shadow::AllPageableTensors().Find(side_.address);
    if (!tensor && side_.place != Side::Place::kHost && DriverKnowsIt()) {
      verdict_.device = device_;
      return;
    }
    verdict_.pageable = true;
    if (!tensor && shadow::IsSurelyUnreadable(side_.address)) {
      if (!DriverKnowsIt()) BlameStray(View(shadow::Allocations()));
      return;
    }
    const uint64_t last = side_.address + std::min(side_.bytes - 1, ~side_.address);
    const bool overruns =
        tensor ? !Fits(tensor->end())
               : last / kHostPage != side_.address / kHostPage && shadow::IsSurelyUnreadable(last);
    if (overruns) {
      Blame(Kind::kInvalidCopy, tensor);
    } else if (side_.place == Side::Place::kDevice) {
      Blame(Kind::kHostPointer, std::nullopt);
      verdict_.only_if_refused = true;
    }
  }

  const Side& side_;
  const bool writes_;
  const bool is_memset_;
  const int device_;
  std::optional<int> named_device_;
  SideVerdict verdict_;
};

}  // namespace

SideVerdict JudgeSide(const Transfer& transfer, bool target, int device, const Pin* pin) {
  return Judge(transfer, target, device).Decide(pin);
}

}  // namespace cushadow::launch
