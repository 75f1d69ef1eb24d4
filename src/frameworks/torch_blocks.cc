#include "frameworks/torch_blocks.h"

#include <cxxabi.h>

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/foresight.h"
#include "base/options.h"
#include "base/per_process.h"
#include "frameworks/spare_blocks.h"
#include "frameworks/tensors.h"
#include "launch/guarded.h"
#include "launch/quarantine_budget.h"
#include "launch/streams.h"
#include "shadow/quarantine.h"

namespace cushadow::frameworks {
namespace {

using shadow::kLargestSmall;
using Deleter = void (*)(void* context);

// A block's context is its address.
struct HeldBlock {
  void* data;
  SpareBlocks::Kind kind;
};
using Held = shadow::Quarantine<HeldBlock>;

constexpr uint64_t kMiB = 1 << 20;
constexpr uint64_t kMaxRedzoneCost = 96 * kMiB;

constinit thread_local uint64_t* chosen_bytes = nullptr;
constinit thread_local bool releasing = false;
constinit std::atomic<uint64_t> redzone_costs{0};
constinit std::atomic<Deleter> original_deleter{nullptr};
constinit std::atomic<bool> holding{false};
constinit std::atomic<bool> spares_wanted{false};

// What a redzone wastes in a pool that holds only tensors of this size: a page for each, or one
// place in each segment.
uint32_t RedzoneCost(uint64_t bytes) {
  if (bytes % (16 << 10) != 0) return 0;
  if (bytes >= 10 * kMiB) return bytes % (2 * kMiB) == 0 ? 2 * kMiB : 0;
  const uint64_t segment = bytes <= kLargestSmall ? 2 * kMiB : 20 * kMiB;
  return segment % bytes == 0 ? bytes / (segment / bytes - 1) : 0;
}

TorchBlock Take(Allocate allocate, void* allocator, size_t bytes) {
  TorchBlock block;
  const uint64_t chosen = MeasureBlock([&] { allocate(&block.pointer, allocator, bytes); });
  block.cached = chosen != 0;
  block.bytes = std::max(chosen, bytes);
  return block;
}

// Our copy of the C++ library caught what the program's threw, and each counts those in flight.
void MendExceptionCounts() {
  struct Globals {
    void* caught;
    unsigned in_flight;
  };
  static const auto theirs = TorchSymbol<Globals* (*)()>("libc10.so", "__cxa_get_globals");
  if (theirs != nullptr && theirs()->in_flight != 0) --theirs()->in_flight;
  ++reinterpret_cast<Globals*>(__cxxabiv1::__cxa_get_globals())->in_flight;
}

void Release(std::span<void* const> blocks) {
  const absl::Cleanup leave = [outer = std::exchange(releasing, true)] { releasing = outer; };
  for (void* block : blocks) original_deleter.load(std::memory_order_relaxed)(block);
}

std::optional<TorchBlock> TryTake(Allocate allocate, void* allocator, size_t bytes) {
  try {
    return Take(allocate, allocator, bytes);
  } catch (const std::exception&) {
    MendExceptionCounts();
  }
  launch::NoteOutOfMemory();
  launch::Guarded(ReleaseTorchBlocks);
  return std::nullopt;
}

std::optional<FreedTensor> Retire(void* data) {
  std::optional<FreedTensor> freed = FreeTensor(data);
  if (freed && freed->record.redzone_cost != 0) redzone_costs -= freed->record.redzone_cost;
  return freed;
}

void FreeLate(void* data) {
  bool held = false;
  launch::Guarded([&] {
    const std::optional<FreedTensor> freed = Retire(data);
    Foresight::EndHook(freed ? ~freed->record.bytes : 0);
    if (!freed || !freed->may_hold) return;
    const shadow::Record& tensor = freed->record;
    const uint64_t bytes = tensor.bytes + tensor.padding;
    const uint64_t budget = launch::QuarantineBudget();
    if (!shadow::FitsQuarantine(bytes, budget)) return;
    holding.store(true, std::memory_order_relaxed);
    const Held::Released served =
        PerProcess<Held>().Hold({data, {bytes, tensor.home, tensor.device}}, bytes, budget);
    held = true;
    for (const HeldBlock& each : served) {
      if (spares_wanted.load(std::memory_order_relaxed) &&
          std::get<0>(each.kind) <= SpareBlocks::kLargest) {
        Release(PerProcess<SpareBlocks>().Put(each.kind, each.data));
      } else {
        Release({&each.data, 1});
      }
    }
  });
  if (!held) Release({&data, 1});
}

}  // namespace

uint64_t MeasureBlock(absl::FunctionRef<void()> call) {
  uint64_t bytes = 0;
  const absl::Cleanup leave = [outer = std::exchange(chosen_bytes, &bytes)] {
    chosen_bytes = outer;
  };
  call();
  return bytes;
}

bool TakeOwnReport(int64_t bytes) {
  if (bytes < 0) return releasing;
  if (chosen_bytes != nullptr) *chosen_bytes = bytes;
  return chosen_bytes != nullptr;
}

TorchBlock TakeBlock(Allocate allocate, void* allocator, size_t bytes) {
  const uint32_t cost = ProcessOptions().redzone != 0 ? RedzoneCost(bytes) : 0;
  const bool affordable = cost == 0 || redzone_costs + cost <= kMaxRedzoneCost;
  const size_t padded = bytes + (affordable ? ProcessOptions().redzone : 0);
  // An attempt that fails is seen by the program's observers, so only one that may differ is made.
  const bool may_give_way = (cost != 0 && affordable) || holding.load(std::memory_order_relaxed);
  std::optional<TorchBlock> block =
      may_give_way ? TryTake(allocate, allocator, padded) : Take(allocate, allocator, padded);
  if (!block) return Take(allocate, allocator, bytes);
  if (cost != 0 && affordable && block->cached) redzone_costs += block->redzone_cost = cost;
  return *block;
}

std::optional<TorchBlock> TakeSpare(size_t bytes, CUstream stream, Device device) {
  constexpr uint64_t kGranule = 512;
  const uint64_t size = (bytes + ProcessOptions().redzone + kGranule - 1) / kGranule * kGranule;
  spares_wanted.store(true, std::memory_order_relaxed);
  void* const data = PerProcess<SpareBlocks>().Take({size, launch::HomeOf(stream), device.index});
  if (data == nullptr) return std::nullopt;
  return TorchBlock{{data, original_deleter, data, device}, size, true};
}

void DivertFree(DataPtr& pointer) {
  if (original_deleter.load(std::memory_order_relaxed) == nullptr)
    original_deleter = pointer.deleter;
  if (pointer.deleter == original_deleter.load(std::memory_order_relaxed) &&
      pointer.context == pointer.data)
    pointer.deleter = &FreeLate;
}

void UndivertFree(DataPtr& pointer) {
  if (pointer.deleter == &FreeLate) pointer.deleter = original_deleter;
}

void NoteTorchFree(void* data) { Retire(data); }

void ReleaseTorchBlocks() {
  holding = false;
  for (const HeldBlock& each : PerProcess<Held>().TakeAll()) Release({&each.data, 1});
  Release(PerProcess<SpareBlocks>().TakeAll());
}

}  // namespace cushadow::frameworks
