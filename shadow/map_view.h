#pragma once

#include <optional>

#include "base/locks.h"
#include "shadow/allocation_map.h"

namespace cushadow::shadow {

// Whether a pointer into `own` may be meant for `other`: as the pointer to its end, or as a base
// that is shifted back for indices which begin above zero. Frameworks' kernels shift by a few
// elements at most, and Fortran's by a column.
bool MayBeMeantFor(Address pointer, Range own, Range other, bool tensors);

// Holds the map's lock, so that everything read through it is of one epoch. Each question is quick,
// and the pointers that it returns are good while the view lives.
class ABSL_SCOPED_LOCKABLE MapView {
 public:
  explicit MapView(AllocationMap& map = Allocations())
      ABSL_EXCLUSIVE_LOCK_FUNCTION(rank::kSpin) ABSL_NO_THREAD_SAFETY_ANALYSIS
      : lock_(map.mutex_),
        tables_(map.tables_) {}
  ~MapView() ABSL_UNLOCK_FUNCTION() {}  // NOLINT(*-use-equals-default): it needs the attribute.

  Epoch epoch() const { return tables_.epoch_; }
  const Regions& regions() const { return tables_.figures_.regions; }
  bool MayHold(Address address) const { return regions().MayHold(address); }
  // The legal range that holds `address`.
  std::optional<Range> Find(Address address) const;
  // Visits the offset, the value and the legal range of each aligned word that points into one.
  void EachPointer(std::span<const std::byte> words, auto visit) const {
    regions().EachCandidate(words, [&](size_t at, Address word) {
      if (const std::optional<Range> range = Find(word)) visit(at, word, *range);
    });
  }
  // True only if the legal range that begins here is a tensor of this stream and device.
  bool IsKnownTensorOf(Address begin, StreamKey pool_stream, int device) const {
    return tables_.legal_.TagOf(begin.word()) == AllocationTables::StreamTag(pool_stream, device);
  }

  // What the legal range that begins here is. Null if it is not that.
  Tensor* LegalTensor(Address begin);
  Block* LegalBlock(Address begin);
  Allocation* Owner(Address begin);

  // These two also know the tensors of a graph's pool.
  const Tensor* TensorAt(Address address) const;
  std::vector<Tensor> TensorsInGraphPool(Range overlapped) const;
  // The block that holds `address`, even if it is a pool.
  std::optional<Block> BlockAround(Address address) const;
  // From the last block before the address to the next, unless one covers it.
  std::optional<Range> GapAround(Address address) const;
  bool IsInPaddedBlock(Address address) const;
  abi::Denials DenialsOf(const Allocation& allocation) const {
    return tables_.LegalPart(allocation).denials;
  }
  // Without what its Permission adds.
  abi::Denials DeviceDenialsOf(const Allocation& allocation) const {
    return tables_.grants_.Denials(allocation.rights, allocation.device);
  }
  // The first legal range that begins after `address`.
  std::optional<Range> Above(Address address) const {
    const std::optional<abi::MapEntry> leaf = tables_.legal_.Above(address.word());
    return leaf ? std::optional(Range::Of(*leaf)) : std::nullopt;
  }
  bool HasDevicesBesides(int device) const { return (tables_.devices_ & ~DeviceBit(device)) != 0; }

  // Visits some of the newest legal ranges, newest first, until `visit` returns false.
  template <class Visit>
  void EachNewest(Visit visit) const {
    for (uint32_t age = 1; age <= tables_.newest_.size(); ++age) {
      const Address begin = tables_.newest_[(tables_.inserted_ - age) % tables_.newest_.size()];
      const std::optional<abi::MapEntry> entry = tables_.legal_.Recall(begin.word());
      if (entry && !visit(Range::Of(*entry))) return;
    }
  }

  // The legal range closest to an address that is in none, if one is close.
  std::optional<Range> Nearest(Address address) const;
  // The bytes around `address` that lie in a pool's block, but are not the pool's.
  std::optional<Range> Unpooled(Address address) const;
  // The other allocation that a pointer into `own` may be meant for. See MayBeMeantFor.
  std::optional<Range> Rival(Address pointer, Range own) const;
  // The allocation's range, with the host memory that was registered next to it.
  Range ExtentOf(const AnyAllocation& allocation) const;
  std::optional<Range> ReservationOf(Address address) const {
    return tables_.reservations_.Around(address);
  }

  PoolUse::Figures UseOf(const void* pool) const { return tables_.pool_use_.Of(pool); }
  void ResetPeakOf(const void* pool) { tables_.pool_use_.ResetPeak(pool); }
  std::optional<abi::MapSnapshot> Snapshot() { return tables_.legal_.Snapshot(); }

  // The tensor that holds `address` or else its legal block, or if `block`, its block in any case.
  // From now on its free, or a change of its rights, counts in graph_changes.
  std::optional<AnyAllocation> MarkUsedByGraph(Address address, bool block);
  uint64_t graph_changes() const { return tables_.graph_changes_.end(); }
  // Whether a change after the first `seen` concerns a range that `matters`. A block that has come
  // back as it was counts as unchanged, and takes over the marks of its predecessor.
  bool HasChangedForGraph(uint64_t seen, absl::FunctionRef<bool(Range)> matters);
  // If the address is in a private pool.
  void MakeGraphPool(Address address);

 private:
  const Lock<rank::kSpin, RawSpinLock> lock_;
  AllocationTables& tables_;
};

}  // namespace cushadow::shadow
