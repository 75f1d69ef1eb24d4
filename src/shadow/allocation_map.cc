#include "shadow/allocation_map.h"

#include <algorithm>

#include "base/options.h"
#include "base/per_process.h"
#include "base/shared_pages.h"

namespace cushadow::shadow {
namespace {

using report::Memory;
using report::StackId;

// How far before or after its tensor a deliberately shifted base is looked for.
constexpr uint64_t kNearby = 64 << 20;

// The first record that ends after `address`.
template <class Records>
auto FirstFrom(Records& records, uint64_t address) {
  auto position = records.upper_bound(address);
  if (position != records.begin() && std::prev(position)->second->end() > address) --position;
  return position;
}

// The last record that begins at or before `address`.
template <class Records>
const Record* Preceding(const Records& records, uint64_t address) {
  const auto above = records.upper_bound(address);
  return above == records.begin() ? nullptr : std::prev(above)->second.get();
}

bool Covers(const Record& record, uint64_t address) {
  return address - record.begin < record.bytes + record.padding;
}

struct ProcessMap {
  SharedPages<abi::MapNode> memory{abi::kMapNodes};
  AllocationMap map{memory.span(), ProcessOptions().debug_shrink};
};

}  // namespace

std::optional<Range> AllocationMap::View::Find(uint64_t address) const {
  for (const Records* records : {&map_.tensors_, &map_.blocks_}) {
    const Record* record = Preceding(*records, address);
    if (record != nullptr && record->Contains(address) && record->legal()) {
      return map_.LegalPart(*record);
    }
  }
  return std::nullopt;
}

std::optional<Record> AllocationMap::View::Block(uint64_t address) const {
  const Record* block = Preceding(map_.blocks_, address);
  return block != nullptr && block->Contains(address) ? std::optional(*block) : std::nullopt;
}

std::optional<Range> AllocationMap::View::Nearest(uint64_t address) const {
  std::optional<Range> nearest;
  uint64_t least = kNearby;
  const auto consider = [&](const Record& record, uint64_t distance) {
    if (!record.legal() || distance >= least) return;
    least = distance;
    nearest = map_.LegalPart(record);
  };
  for (const Records* records : {&map_.tensors_, &map_.blocks_}) {
    // A base just past a tensor is its end pointer; others are mostly shifted backwards.
    const Record* below = Preceding(*records, address);
    if (below != nullptr && below->end() == address) consider(*below, 0);
    const auto above = records->upper_bound(address);
    if (above != records->end()) consider(*above->second, above->first - address);
  }
  return nearest;
}

std::optional<Record> AllocationMap::View::Watch(uint64_t address, bool block) {
  for (Records* records : {&map_.tensors_, &map_.blocks_}) {
    const auto position = FirstFrom(*records, address);
    if (position == records->end() || !position->second->Contains(address)) continue;
    Record& record = *position->second;
    if (record.tensor ? block : !record.legal()) continue;
    record.watched |= !(record.tensor && record.open);
    return record;
  }
  return std::nullopt;
}

void AllocationMap::View::OpenPrivatePool(uint64_t address) {
  const auto block = FirstFrom(map_.blocks_, address);
  if (block != map_.blocks_.end() && block->second->Contains(address)) map_.Open(*block->second);
}

Record AllocationMap::View::Departed(const Record& record) const {
  // A tensor in an open pool goes with its block.
  const auto matches = [&](const Record& freed) {
    return freed.Contains(record.begin) && freed.born <= record.born && freed.died > record.born &&
           freed.tensor == (record.tensor && !record.open);
  };
  const auto found = std::find_if(map_.freed_.rbegin(), map_.freed_.rend(), matches);
  Record departed = record;
  if (found != map_.freed_.rend()) departed.freed_at = found->freed_at;
  return departed;
}

std::optional<Record> AllocationMap::View::Existing(uint64_t address, Epoch epoch,
                                                    bool pool) const {
  const auto matches = [&](const Record& record) {
    return record.pool == pool && Covers(record, address) && record.born <= epoch &&
           epoch < record.died;
  };
  for (const Records* records : {&map_.tensors_, &map_.blocks_}) {
    const Record* record = Preceding(*records, address);
    if (record != nullptr && matches(*record)) return *record;
  }
  const auto freed = std::ranges::find_if(map_.freed_, matches);
  return freed == map_.freed_.end() ? std::nullopt : std::optional(*freed);
}

std::optional<Record> AllocationMap::View::LiveAt(uint64_t address, Epoch epoch) const {
  return Existing(address, epoch, false);
}

std::optional<Record> AllocationMap::View::PoolAt(uint64_t address, Epoch epoch) const {
  return Existing(address, epoch, true);
}

std::optional<Record> AllocationMap::View::FreedBefore(uint64_t address, Epoch epoch) const {
  std::optional<Record> pool;  // Says less than one of its tensors would.
  for (auto record = map_.freed_.rbegin(); record != map_.freed_.rend(); ++record) {
    if (record->died > epoch || !record->Contains(address)) continue;
    if (!record->pool) return *record;
    if (!pool) pool = *record;
  }
  return pool;
}

Epoch AllocationMap::Now() { return View(*this).epoch(); }

void AllocationMap::Insert(Records& records, const Record& record) {
  records.emplace(record.begin, std::make_unique<Record>(record));
  if (record.legal()) legal_.Insert(record.begin, LegalPart(record).end);
}

AllocationMap::Records::iterator AllocationMap::Erase(Records& records,
                                                      Records::iterator position) {
  if (position->second->legal()) legal_.Erase(position->first);
  return records.erase(position);
}

void AllocationMap::Remember(Record record, StackId freed_at) {
  watched_frees_ += record.watched ? 1 : 0;
  record.died = epoch_;
  record.freed_at = freed_at;
  if (freed_.size() == kRememberedFrees) freed_.pop_front();
  freed_.push_back(record);
}

AllocationMap::Records::iterator AllocationMap::Retire(Records& records, Records::iterator position,
                                                       StackId freed_at) {
  Remember(*position->second, freed_at);
  return Erase(records, position);
}

void AllocationMap::RetireTensors(Range range, StackId freed_at) {
  auto tensor = FirstFrom(tensors_, range.begin);
  while (tensor != tensors_.end() && tensor->first < range.end) {
    tensor = Retire(tensors_, tensor, freed_at);
  }
}

AllocationMap::Records::iterator AllocationMap::RetireBlock(Records::iterator block,
                                                            StackId freed_at) {
  RetireTensors({block->first, block->second->end()}, freed_at);
  return Retire(blocks_, block, freed_at);
}

void AllocationMap::MergeMappings(Record& block) {
  bool open = false;
  for (const uint64_t edge : {block.begin - 1, block.end()}) {
    const auto position = FirstFrom(blocks_, edge);
    if (position == blocks_.end()) continue;
    const Record other = *position->second;
    if (other.memory != Memory::kVirtual || !other.Contains(edge) || other.owner != block.owner) {
      continue;
    }
    Erase(blocks_, position);
    block.begin = std::min(block.begin, other.begin);
    block.bytes += other.bytes;
    block.pool |= other.pool;
    block.private_pool |= other.private_pool;
    block.watched |= other.watched;
    open |= other.open;
    block.born = std::min(block.born, other.born);
  }
  if (open) HideTensors(block);
}

// Takes the block's tensors out of the legal ranges, for the block to take their place.
void AllocationMap::HideTensors(Record& block) {
  block.open = true;
  for (auto tensor = FirstFrom(tensors_, block.begin);
       tensor != tensors_.end() && tensor->first < block.end(); ++tensor) {
    if (!std::exchange(tensor->second->open, true)) legal_.Erase(tensor->first);
  }
}

void AllocationMap::Open(Record& block) {
  if (!block.private_pool || block.open) return;
  HideTensors(block);
  legal_.Insert(block.begin, block.end());
}

void AllocationMap::AddBlock(Record block) {
  if (block.bytes == 0) return;
  const std::lock_guard lock(mutex_);
  block.born = ++epoch_;
  auto stale = FirstFrom(blocks_, block.begin);
  while (stale != blocks_.end() && stale->first < block.end()) {
    if (block.of_graph && stale->second->of_graph) {  // Both are in use, at different times.
      const uint64_t end = std::max(block.end(), stale->second->end());
      block.begin = std::min(block.begin, stale->first);
      block.bytes = end - block.begin;
    }
    stale = RetireBlock(stale, StackId::kNone);
  }
  if (block.memory == Memory::kVirtual) MergeMappings(block);
  Insert(blocks_, block);
}

void AllocationMap::RemoveBlock(uint64_t begin, Epoch seen, StackId freed_at) {
  const std::lock_guard lock(mutex_);
  ++epoch_;
  const auto block = blocks_.find(begin);
  if (block != blocks_.end() && block->second->born <= seen && !block->second->of_graph)
    RetireBlock(block, freed_at);
}

void AllocationMap::Unmap(Range range, Epoch seen, StackId freed_at) {
  const std::lock_guard lock(mutex_);
  ++epoch_;
  for (uint64_t next = range.begin; next < range.end;) {
    const auto position = FirstFrom(blocks_, next);
    if (position == blocks_.end() || position->first >= range.end) break;
    const Record whole = *position->second;
    next = whole.end();
    if (whole.born > seen) continue;
    const auto part = [&](uint64_t begin, uint64_t end) {
      Record record = whole;
      record.begin = begin;
      record.bytes = end - begin;
      return record;
    };
    const Record gone = part(std::max(whole.begin, range.begin), std::min(whole.end(), range.end));
    Erase(blocks_, position);
    RetireTensors({gone.begin, gone.end()}, freed_at);
    Remember(gone, freed_at);
    if (whole.begin < gone.begin) Insert(blocks_, part(whole.begin, gone.begin));
    if (gone.end() < whole.end()) Insert(blocks_, part(gone.end(), whole.end()));
  }
}

void AllocationMap::RemoveOwnedBy(const void* owner, Epoch seen, StackId freed_at) {
  const std::lock_guard lock(mutex_);
  ++epoch_;
  for (auto block = blocks_.begin(); block != blocks_.end();) {
    const bool gone = block->second->owner == owner && block->second->born <= seen;
    block = gone ? RetireBlock(block, freed_at) : std::next(block);
  }
}

void AllocationMap::AddTensor(Record tensor) {
  const std::lock_guard lock(mutex_);
  const auto position = FirstFrom(blocks_, tensor.begin);
  if (position == blocks_.end() || tensor.bytes == 0) return;
  Record& block = *position->second;
  if (!block.Contains(tensor.begin) || tensor.end() > block.end()) return;
  tensor.born = ++epoch_;
  tensor.tensor = true;
  tensor.memory = block.memory;
  if (!std::exchange(block.pool, true)) legal_.Erase(block.begin);
  block.private_pool |= tensor.private_pool;
  if (tensor.open) Open(block);
  tensor.open = block.open;
  RetireTensors({tensor.begin, tensor.end()}, StackId::kNone);
  Insert(tensors_, tensor);
}

void AllocationMap::RemoveTensor(uint64_t begin, StackId freed_at) {
  const std::lock_guard lock(mutex_);
  ++epoch_;
  const auto tensor = tensors_.find(begin);
  if (tensor != tensors_.end()) Retire(tensors_, tensor, freed_at);
}

AllocationMap& Allocations() { return PerProcess<ProcessMap>().map; }

std::span<abi::MapNode> AllocationTreeMemory() { return PerProcess<ProcessMap>().memory.span(); }

}  // namespace cushadow::shadow
