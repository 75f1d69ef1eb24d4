#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "base/ring.h"
#include "base/spin_lock.h"
#include "report/finding.h"
#include "shadow/range_tree.h"
#include "shadow/regions.h"
#include "shadow/rights.h"

namespace cushadow::shadow {

// Counts changes to the map, so that a report can look at the map as it stood at a launch.
using Epoch = uint64_t;

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;
  abi::Denials denials = 0;  // Of a legal range.

  bool operator==(const Range&) const = default;
};

// A stream's handle, with 0 for the legacy stream.
using Home = uint64_t;
inline constexpr Home kNoHome = UINT64_MAX;

struct Record : report::Allocation {
  uint64_t padding = 0;         // Bytes after the end that nothing else can own.
  const void* owner = nullptr;  // The context or module whose end frees it, if any.
  bool pool = false;            // A block that holds tensors: only those are legal.
  bool private_pool = false;    // Set aside by the framework, as it does for graphs.
  bool open = false;            // In a private pool that a graph uses, all of which is legal.
  bool of_graph = false;        // A graph allocates it anew at each replay, so it is never freed.
  bool watched = false;         // A graph points at it.
  bool undivided = false;       // A block that is known not to be some allocator's pool.
  bool registered = false;      // Host memory that the program itself allocated.
  bool counted = false;         // A tensor that its framework always frees before its block.
  bool held = false;            // Freed, but in quarantine: a pool without tensors.
  bool used_abroad = false;     // The StreamOrder knows of uses.
  uint32_t redzone_cost = 0;    // What its redzone may waste in its pool.
  Rights rights;
  Home home = kNoHome;  // The only stream that a tensor's pool hands its memory out for.
  Epoch born = 0;
  Epoch died = UINT64_MAX;

  // Whether it is one of the ranges that kernels may reach.
  bool legal() const { return tensor ? !open : !pool || open; }

  // Whether kernels that use nothing else belong on its device.
  bool IsTiedToDevice() const { return !rights.shared && memory != report::Memory::kVariable; }
};

// Every live allocation and the recently freed ones. The driver's allocations are blocks;
// a framework's tensors lie inside blocks. Thread-safe.
class AllocationMap {
 public:
  static constexpr size_t kRememberedFrees = 1 << 16;

  // Holds the map's lock, so that everything read through it is of one epoch.
  class View {
   public:
    explicit View(AllocationMap& map) : map_(map), lock_(map.mutex_) {}

    Epoch epoch() const { return map_.epoch_; }

    // False for most addresses that were never in a block. Quick.
    bool MayHold(uint64_t address) const { return map_.regions_.MayHold(address); }
    // The legal range that holds `address`.
    std::optional<Range> Find(uint64_t address) const;

    // True only if the legal range that begins here is a tensor of this stream and device. Quick.
    bool IsKnownAtHome(uint64_t begin, Home home, int device) const {
      return map_.legal_.TagOf(begin) == HomeTag(home, device);
    }
    // The block that holds `address`, even if it is a pool.
    std::optional<Record> Block(uint64_t address) const;
    bool IsInPaddedBlock(uint64_t address) const;

    // The tensor or block of the legal range that begins here, or null. Good while the view lives.
    Record* Owner(uint64_t begin);

    abi::Denials DenialsOf(const Record& record) const { return map_.LegalPart(record).denials; }
    bool HasDevicesBesides(int device) const { return (map_.devices_ & ~DeviceBit(device)) != 0; }

    // The legal range closest to an address that is in none, if one is close.
    std::optional<Range> Nearest(uint64_t address) const;

    std::optional<abi::MapSnapshot> Snapshot() { return map_.legal_.Snapshot(); }

    // The tensor that holds `address` or else, or if `block`, its legal block. Its free will count,
    // and so will a change of its rights.
    std::optional<Record> Watch(uint64_t address, bool block);
    uint64_t watched_frees() const { return map_.watched_frees_; }

    void OpenPrivatePool(uint64_t address);

    // The record as it was when it was freed, if that is still known.
    Record Departed(const Record& record) const;

    // What `address` was part of at an earlier epoch, padding included: a legal allocation, a
    // pool, or the allocation freed last before then.
    std::optional<Record> LiveAt(uint64_t address, Epoch epoch) const;
    std::optional<Record> PoolAt(uint64_t address, Epoch epoch) const;
    std::optional<Record> FreedBefore(uint64_t address, Epoch epoch) const;

   private:
    std::optional<Record> Existing(uint64_t address, Epoch epoch, bool pool) const;

    AllocationMap& map_;
    std::lock_guard<SpinLock> lock_;
  };

  // For tests of the checks, `shrink` bytes can be cut off the end of every legal range.
  explicit AllocationMap(std::span<abi::MapNode> tree_memory, uint64_t shrink = 0)
      : shrink_(shrink), legal_(tree_memory) {}

  Epoch Now();
  // For a value that is about to be looked up.
  void Prefetch(uint64_t address) const {
    if (regions_.MayHold(address)) legal_.Prefetch(address);
  }

  // For one that is about to come or go.
  void PrefetchTensor(uint64_t begin);
  std::vector<Record> AllBlocks();
  // Of all blocks on devices, now.
  uint64_t device_bytes() const { return device_bytes_.load(std::memory_order_relaxed); }

  // Drops whatever it overlaps, which was freed without our seeing it. Adjacent virtual memory
  // mappings that some device can reach become one block, since a program may use them as one.
  void AddBlock(Record block);

  // These spare blocks that are younger than `seen`, the epoch before the driver freed the memory:
  // another thread may have been given the address since.
  std::optional<Record> RemoveBlock(uint64_t begin, Epoch seen, report::StackId freed_at);
  void Unmap(Range range, Epoch seen, report::StackId freed_at);
  void RemoveOwnedBy(const void* owner, Epoch seen, report::StackId freed_at);

  // Makes a pool of the block around it, private or open if the tensor says so.
  // Returns false if there is no such block. The tensor takes the block's device and rights, unless
  // it has `own_rights` and the block has those of plain device memory.
  bool AddTensor(Record tensor, bool own_rights = false);
  std::optional<Record> RemoveTensor(uint64_t begin, report::StackId freed_at);

  // For virtual memory. A right that is taken from only a part of a block stays.
  void SetAccess(Range range, int device, bool read, bool write);
  void ChangeGrants(absl::FunctionRef<void(Grants&)> change);

 private:
  using Blocks = absl::btree_map<uint64_t, std::unique_ptr<Record>>;  // Boxed, for a flat tree.

  static uint64_t HomeTag(Home home, int device) {
    return home ^ static_cast<uint64_t>(device + 1) << 48;
  }
  static uint64_t TagOf(const Record& record) {
    return record.tensor ? HomeTag(record.home, record.device) : 0;
  }

  // The last tensor that begins at or before `address`, unless a legal block lies between.
  Record* TensorBefore(uint64_t address);
  Record* BlockBefore(uint64_t address);
  absl::InlinedVector<uint64_t, 2> TensorsIn(Range range);  // Where each begins.

  bool HasSleepingTensors(Range range);

  // The newest that passes the test.
  const Record* FindFreed(absl::FunctionRef<bool(const Record&)> test) const;

  Range LegalPart(const Record& record) const {
    return {record.begin, record.end() - std::min(shrink_, record.bytes),
            grants_.Denials(record.rights, record.device)};
  }
  void InsertLegal(const Record& record);
  void RefreshRights(const Record& block, bool inherit);
  void InsertBlock(const Record& block);
  Blocks::iterator EraseBlock(Blocks::iterator block);
  Blocks::iterator RetireBlock(Blocks::iterator block, report::StackId freed_at);
  bool RetireTensor(uint64_t begin, report::StackId freed_at);
  void RetireTensors(Range range, report::StackId freed_at);
  void Remember(Record record, report::StackId freed_at);
  void MergeMappings(Record& block);
  void HideTensors(Record& block);
  void Open(Record& block);

  const uint64_t shrink_;
  SpinLock mutex_;
  Epoch epoch_ = 0;
  uint64_t watched_frees_ = 0;
  DeviceSet devices_ = 0;  // That have had memory.
  std::atomic<uint64_t> device_bytes_{0};
  Grants grants_;
  Regions regions_;
  Blocks blocks_;
  // Tensors come and go thousands of times in a step, so their order is kept only once: in
  // `legal_` or, for those in open pools, in `hidden_`.
  absl::flat_hash_map<uint64_t, Record> tensors_;
  absl::btree_set<uint64_t> hidden_;
  Ring<Record, kRememberedFrees> freed_;
  RangeTree legal_;
};

// The process's map, and the memory of its RangeTree.
AllocationMap& Allocations();
std::span<abi::MapNode> AllocationTreeMemory();

}  // namespace cushadow::shadow
