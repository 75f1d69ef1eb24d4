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

bool Covers(const Record& record, uint64_t address) {
  return address - record.begin < record.bytes + record.padding;
}

Range RangeOf(abi::MapEntry leaf) {
  return {leaf.begin, leaf.value & ((uint64_t{1} << abi::kDenialsShift) - 1),
          static_cast<abi::Denials>(leaf.value >> abi::kDenialsShift)};
}

bool OnDevice(const Record& block) {
  return block.memory == Memory::kDevice || block.memory == Memory::kPooled ||
         block.memory == Memory::kVirtual;
}

struct ProcessMap {
  SharedPages<abi::MapNode> memory{abi::kMapNodes};
  AllocationMap map{memory.span(), ProcessOptions().debug_shrink};
};

}  // namespace

Record* AllocationMap::TensorBefore(uint64_t address) {
  const std::optional<abi::MapEntry> legal = legal_.Floor(address);
  uint64_t begin = legal ? legal->begin : 0;
  if (const auto above = hidden_.upper_bound(address); above != hidden_.begin())
    begin = std::max(begin, *std::prev(above));
  const auto tensor = tensors_.find(begin);
  return tensor == tensors_.end() ? nullptr : &tensor->second;
}

Record* AllocationMap::BlockBefore(uint64_t address) {
  const auto above = blocks_.upper_bound(address);
  return above == blocks_.begin() ? nullptr : std::prev(above)->second.get();
}

absl::InlinedVector<uint64_t, 2> AllocationMap::TensorsIn(Range range) {
  absl::InlinedVector<uint64_t, 2> found;
  const auto add = [&](uint64_t begin, bool open) {
    const auto tensor = tensors_.find(begin);
    if (tensor != tensors_.end() && tensor->second.open == open &&
        tensor->second.end() > range.begin)
      found.push_back(begin);
  };
  for (auto legal = legal_.Search(range.end - 1);
       legal && RangeOf(*legal).end + shrink_ > range.begin;
       legal = legal_.Search(legal->begin - 1)) {
    add(legal->begin, false);
    if (legal->begin <= range.begin) break;
  }
  for (auto above = hidden_.lower_bound(range.end); above != hidden_.begin();) {
    add(*--above, true);
    if (*above <= range.begin) break;
  }
  return found;
}

// A private pool's owner may unmap its pages for a while and keep its tensors, as vLLM does to
// sleep.
bool AllocationMap::HasSleepingTensors(Range range) {
  const Record* block = BlockBefore(range.begin);
  if (block == nullptr || block->memory != Memory::kVirtual || !block->private_pool ||
      range.end > block->end())
    return false;
  return std::ranges::any_of(TensorsIn(range),
                             [&](uint64_t begin) { return tensors_.at(begin).counted; });
}

const Record* AllocationMap::FindFreed(absl::FunctionRef<bool(const Record&)> test) const {
  for (uint64_t number = freed_.end(); number-- > freed_.begin();) {
    if (test(freed_[number])) return &freed_[number];
  }
  return nullptr;
}

std::optional<Range> AllocationMap::View::Find(uint64_t address) const {
  if (!MayHold(address)) return std::nullopt;
  const std::optional<abi::MapEntry> legal = map_.legal_.Floor(address);
  if (!legal) return std::nullopt;
  bool inside = address < RangeOf(*legal).end;
  if (!inside && map_.shrink_ != 0) {
    for (const Record* record : {map_.TensorBefore(address), map_.BlockBefore(address)})
      inside |= record != nullptr && record->legal() && record->Contains(address);
  }
  return inside ? std::optional(RangeOf(*legal)) : std::nullopt;
}

std::optional<Record> AllocationMap::View::Block(uint64_t address) const {
  const Record* block = map_.BlockBefore(address);
  return block != nullptr && block->Contains(address) ? std::optional(*block) : std::nullopt;
}

bool AllocationMap::View::IsInPaddedBlock(uint64_t address) const {
  const Record* block = map_.BlockBefore(address);
  return block != nullptr && Covers(*block, address);
}

Record* AllocationMap::View::Owner(uint64_t begin) {
  const auto tensor = map_.tensors_.find(begin);
  if (tensor != map_.tensors_.end() && !tensor->second.open) {
    map_.legal_.SetTag(begin, TagOf(tensor->second));
    return &tensor->second;
  }
  const auto block = map_.blocks_.find(begin);
  return block != map_.blocks_.end() && block->second->legal() ? block->second.get() : nullptr;
}

std::optional<Range> AllocationMap::View::Nearest(uint64_t address) const {
  if (!map_.regions_.Spans(address - 1, address + kNearby)) return std::nullopt;
  // A base just past a tensor is its end pointer; others are mostly shifted backwards.
  std::optional<abi::MapEntry> nearest = map_.legal_.Floor(address);
  if (!nearest || RangeOf(*nearest).end != address) {
    nearest = map_.legal_.Above(address);
    if (!nearest || nearest->begin - address >= kNearby) return std::nullopt;
  }
  return RangeOf(*nearest);
}

std::optional<Record> AllocationMap::View::Watch(uint64_t address, bool block) {
  for (Record* record : {map_.TensorBefore(address), map_.BlockBefore(address)}) {
    if (record == nullptr || !record->Contains(address)) continue;
    if (record->tensor ? block : !record->legal()) continue;
    record->watched |= !(record->tensor && record->open);
    return *record;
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
  Record departed = record;
  if (const Record* found = map_.FindFreed(matches)) departed.freed_at = found->freed_at;
  return departed;
}

std::optional<Record> AllocationMap::View::Existing(uint64_t address, Epoch epoch,
                                                    bool pool) const {
  const auto matches = [&](const Record& record) {
    return record.pool == pool && Covers(record, address) && record.born <= epoch &&
           epoch < record.died;
  };
  for (const Record* record : {map_.TensorBefore(address), map_.BlockBefore(address)}) {
    if (record != nullptr && matches(*record)) return *record;
  }
  const Record* freed = map_.FindFreed(matches);
  return freed == nullptr ? std::nullopt : std::optional(*freed);
}

std::optional<Record> AllocationMap::View::LiveAt(uint64_t address, Epoch epoch) const {
  return Existing(address, epoch, false);
}

std::optional<Record> AllocationMap::View::PoolAt(uint64_t address, Epoch epoch) const {
  return Existing(address, epoch, true);
}

std::optional<Record> AllocationMap::View::FreedBefore(uint64_t address, Epoch epoch) const {
  for (const bool pool : {false, true}) {  // A pool says less than one of its tensors would.
    const Record* freed = map_.FindFreed([&](const Record& record) {
      return record.pool == pool && record.died <= epoch && record.Contains(address);
    });
    if (freed != nullptr) return *freed;
  }
  return std::nullopt;
}

Epoch AllocationMap::Now() { return View(*this).epoch(); }

std::vector<Record> AllocationMap::AllBlocks() {
  const std::lock_guard lock(mutex_);
  std::vector<Record> all;
  all.reserve(blocks_.size());
  for (const auto& [begin, block] : blocks_) all.push_back(*block);
  return all;
}

void AllocationMap::PrefetchTensor(uint64_t begin) {
  const std::lock_guard lock(mutex_);
  tensors_.prefetch(begin);
  legal_.Prefetch(begin);
}

void AllocationMap::InsertLegal(const Record& record) {
  const Range part = LegalPart(record);
  legal_.Insert(part.begin, part.end | uint64_t{part.denials} << abi::kDenialsShift, TagOf(record));
}

void AllocationMap::InsertBlock(const Record& block) {
  regions_.Add(block.begin, block.end());
  blocks_.emplace(block.begin, std::make_unique<Record>(block));
  if (block.legal()) InsertLegal(block);
  if (OnDevice(block)) device_bytes_ += block.bytes;
  devices_ |= DeviceBit(block.device);
}

AllocationMap::Blocks::iterator AllocationMap::EraseBlock(Blocks::iterator block) {
  if (block->second->legal()) legal_.Erase(block->first);
  if (OnDevice(*block->second)) device_bytes_ -= block->second->bytes;
  return blocks_.erase(block);
}

void AllocationMap::Remember(Record record, StackId freed_at) {
  if (record.held) return;
  watched_frees_ += record.watched ? 1 : 0;
  record.died = epoch_;
  record.freed_at = freed_at;
  freed_.Push(record);
}

bool AllocationMap::RetireTensor(uint64_t begin, StackId freed_at) {
  const auto tensor = tensors_.find(begin);
  if (tensor == tensors_.end()) return false;
  Remember(tensor->second, freed_at);
  if (tensor->second.open) {
    hidden_.erase(begin);
  } else {
    legal_.Erase(begin);
  }
  tensors_.erase(tensor);
  return true;
}

void AllocationMap::RetireTensors(Range range, StackId freed_at) {
  for (const uint64_t begin : TensorsIn(range)) RetireTensor(begin, freed_at);
}

AllocationMap::Blocks::iterator AllocationMap::RetireBlock(Blocks::iterator block,
                                                           StackId freed_at) {
  RetireTensors({block->first, block->second->end()}, freed_at);
  Remember(*block->second, freed_at);
  return EraseBlock(block);
}

void AllocationMap::MergeMappings(Record& block) {
  bool open = false;
  for (const uint64_t edge : {block.begin - 1, block.end()}) {
    const auto position = FirstFrom(blocks_, edge);
    if (position == blocks_.end()) continue;
    const Record other = *position->second;
    if (other.memory != Memory::kVirtual || !other.Contains(edge) || other.owner != block.owner ||
        other.rights.readers == 0 || block.rights.readers == 0) {
      continue;
    }
    block.rights.Add(other.rights);
    block.rights.shared |= other.rights.shared || other.device != block.device;
    EraseBlock(position);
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
  for (const uint64_t begin : TensorsIn({block.begin, block.end()})) {
    if (std::exchange(tensors_.at(begin).open, true)) continue;
    legal_.Erase(begin);
    hidden_.insert(begin);
  }
}

void AllocationMap::Open(Record& block) {
  if (!block.private_pool || block.open) return;
  HideTensors(block);
  InsertLegal(block);
}

void AllocationMap::AddBlock(Record block) {
  if (block.bytes == 0) return;
  const std::lock_guard lock(mutex_);
  if (block.memory == Memory::kVirtual && HasSleepingTensors({block.begin, block.end()})) return;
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
  InsertBlock(block);
}

std::optional<Record> AllocationMap::RemoveBlock(uint64_t begin, Epoch seen, StackId freed_at) {
  const std::lock_guard lock(mutex_);
  ++epoch_;
  const auto block = blocks_.find(begin);
  if (block == blocks_.end() || block->second->born > seen || block->second->of_graph)
    return std::nullopt;
  Record gone = *block->second;
  gone.freed_at = freed_at;
  RetireBlock(block, freed_at);
  return gone;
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
    if (HasSleepingTensors({gone.begin, gone.end()})) continue;
    EraseBlock(position);
    RetireTensors({gone.begin, gone.end()}, freed_at);
    Remember(gone, freed_at);
    if (whole.begin < gone.begin) InsertBlock(part(whole.begin, gone.begin));
    if (gone.end() < whole.end()) InsertBlock(part(gone.end(), whole.end()));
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

bool AllocationMap::AddTensor(Record tensor, bool own_rights) {
  const std::lock_guard lock(mutex_);
  Record* const around = BlockBefore(tensor.begin);
  if (around == nullptr || tensor.bytes == 0) return false;
  Record& block = *around;
  if (!block.Contains(tensor.begin) || tensor.end() > block.end() || block.held) return false;
  tensor.born = ++epoch_;
  tensor.tensor = true;
  tensor.memory = block.memory;
  if (!own_rights || !block.rights.for_peers) {
    tensor.device = block.device;
    tensor.rights = block.rights;
  }
  devices_ |= DeviceBit(tensor.device);
  if (!std::exchange(block.pool, true)) legal_.Erase(block.begin);
  block.private_pool |= tensor.private_pool;
  if (tensor.open) Open(block);
  tensor.open = block.open;
  RetireTensors({tensor.begin, tensor.end()}, StackId::kNone);
  tensors_.emplace(tensor.begin, tensor);
  if (tensor.open) {
    hidden_.insert(tensor.begin);
  } else {
    InsertLegal(tensor);
  }
  return true;
}

std::optional<Record> AllocationMap::RemoveTensor(uint64_t begin, StackId freed_at) {
  const std::lock_guard lock(mutex_);
  ++epoch_;
  if (!RetireTensor(begin, freed_at)) return std::nullopt;
  return freed_[freed_.end() - 1];
}

void AllocationMap::RefreshRights(const Record& block, bool inherit) {
  const auto refresh = [&](const Record& record) {
    if (!record.legal() || RangeOf(*legal_.Floor(record.begin)) == LegalPart(record)) return;
    legal_.Erase(record.begin);
    InsertLegal(record);
    watched_frees_ += record.watched ? 1 : 0;
  };
  refresh(block);
  for (const uint64_t begin : TensorsIn({block.begin, block.end()})) {
    Record& tensor = tensors_.at(begin);
    if (inherit) tensor.rights = block.rights;
    refresh(tensor);
  }
}

void AllocationMap::SetAccess(Range range, int device, bool read, bool write) {
  const std::lock_guard lock(mutex_);
  for (uint64_t next = range.begin; next < range.end;) {
    const auto position = FirstFrom(blocks_, next);
    if (position == blocks_.end() || position->first >= range.end) break;
    Record block = *position->second;
    next = block.end();
    if (block.memory != Memory::kVirtual) continue;
    const bool whole = range.begin <= block.begin && block.end() <= range.end;
    block.rights.Set(device, read, write);
    if (!whole) block.rights.Add(position->second->rights);
    if (block.rights == position->second->rights) continue;
    EraseBlock(position);
    MergeMappings(block);
    InsertBlock(block);
    RefreshRights(block, true);
    watched_frees_ += block.watched ? 1 : 0;
  }
}

void AllocationMap::ChangeGrants(absl::FunctionRef<void(Grants&)> change) {
  const std::lock_guard lock(mutex_);
  change(grants_);
  for (const auto& [begin, block] : blocks_) RefreshRights(*block, false);
}

AllocationMap& Allocations() { return PerProcess<ProcessMap>().map; }

std::span<abi::MapNode> AllocationTreeMemory() { return PerProcess<ProcessMap>().memory.span(); }

}  // namespace cushadow::shadow
