#include <cstring>

#include "machine.h"
#include "sass/abi/tensor_map.h"
#include "sass/image/bytes.h"
#include "sass/isa/memory_access.h"
#include "sass/isa/opcodes.h"

namespace cushadow::fake {

using namespace sass;  // NOLINT(google-build-using-namespace)

const char* Lane::Constant(int bank, int64_t offset, int bytes) const {
  const std::string_view data =
      bank == 0 ? around_.grid.parameter_bank : around_.grid.other_banks[bank];
  if (!Fits(data, offset, bytes))
    throw Fault("constant " + std::to_string(offset) + " is outside its bank of " +
                std::to_string(data.size()));
  return data.data() + offset;
}

std::byte* Lane::Shared(uint64_t offset, int bytes) const {
  if (offset + bytes > around_.shared.size()) throw Fault("a shared address is out of range");
  return &around_.shared[offset];
}

std::byte* Lane::Local(uint64_t offset, int bytes) const {
  const uint64_t bottom = kStackTop - thread_.stack.size();
  if (offset < bottom || offset + bytes > kStackTop)
    throw Fault("a local address is outside the stack");
  return &thread_.stack[offset - bottom];
}

std::byte* Lane::Global(uint64_t address, int bytes, bool generic) const {
  const auto offset = static_cast<uint32_t>(address);
  if (generic && address - offset == kSharedWindow) return Shared(offset, bytes);
  if (generic && address - offset == kLocalWindow) return Local(offset, bytes);
  if (address - offset == kParameterWindow)
    return reinterpret_cast<std::byte*>(&around_.grid.parameter_bank.at(offset));
  std::byte* host = around_.memory.Translate(address, bytes);
  if (host == nullptr && getenv("FAKE_PAGEABLE") != nullptr)
    return reinterpret_cast<std::byte*>(address);
  if (host == nullptr) throw Fault("a global address is not mapped");
  return host;
}

uint64_t Lane::NarrowAddress(Field uniform) const {
  const uint32_t extra =
      instruction_.Has(field::kHasUReg) ? Register(Id(instruction_.Uniform(uniform))) : 0;
  return static_cast<uint32_t>(Register(instruction_.Int(field::kSourceA)) + extra +
                               instruction_.Signed(field::kAddressOffset));
}

void Lane::Load(const void* from, int bytes) {
  std::array<uint32_t, 4> words{};
  std::memcpy(words.data(), from, bytes);
  const bool is_signed = bytes < 4 && instruction_.Int(field::kDataType) % 2 == 1;
  if (is_signed) words[0] = static_cast<int32_t>(words[0] << (32 - 8 * bytes)) >> (32 - 8 * bytes);
  if (bytes < 16) return SetResult(words[0] | uint64_t{words[1]} << 32, (bytes + 3) / 4);
  for (int i = 0; i < 4; ++i) Register(instruction_.Int(field::kDest) + i) = words[i];
}

void Lane::Store(std::byte* to, int bytes) const {
  std::array<uint32_t, 4> words{};
  const int first = instruction_.Int(field::kSourceB);
  for (int i = 0; i * 4 < bytes && first != Id(kRZ); ++i) words[i] = Register(first + i);
  std::memcpy(to, words.data(), bytes);
}

void Lane::AccessGlobal() {
  const std::optional<MemoryAccess> global = DecodeGlobalAccess(instruction_).value();
  // A copy without a source only fills in zeros.
  const MemoryAccess access = global ? *global : DecodeSharedAccess(instruction_).value();
  const uint64_t address = global ? Pair(Id(access.base)) + access.offset : 0;
  const int unread = access.zero_fill ? static_cast<int>(address % access.bytes) : 0;
  if (instruction_.op() == Op::kLdgsts) {
    std::byte* to = Shared(
        Register(instruction_.Int(field::kDest)) + instruction_.Signed(field::kCopySharedOffset),
        access.bytes);
    std::memset(to, 0, access.bytes);
    if (Predicate(field::kPredIn))
      std::memcpy(to, Global(address - unread, access.bytes - unread, false),
                  access.bytes - unread);
    return;
  }
  if (address % access.bytes != 0) throw Fault("an address is misaligned");
  std::byte* at = Global(address, access.bytes, access.generic);
  if (access.kind == MemoryAccess::Kind::kLoad) return Load(at, access.bytes);
  if (access.kind == MemoryAccess::Kind::kStore) return Store(at, access.bytes);

  if (instruction_.op() == Op::kAtomgFloat || instruction_.op() == Op::kRedgFloat) {
    if (access.bytes != 4 || access.adds_two_halves) throw Unsupported("cannot run this atomic");
    auto& number = *reinterpret_cast<float*>(at);
    const float addend = std::bit_cast<float>(Register(instruction_.Int(field::kSourceB)));
    if (instruction_.op() == Op::kAtomgFloat) SetResult(std::bit_cast<uint32_t>(number));
    number += addend;
    return;
  }
  constexpr int kAdd = 0;
  constexpr int kMaximum = 2;
  constexpr int kExchange = 8;
  const bool reduces = instruction_.op() == Op::kRedg;
  // A reduction cannot exchange, and has another use for that bit.
  const int operation = instruction_.Int(field::kAtomicOperation) & (reduces ? ~kExchange : ~0);
  if (reduces && access.bytes == 8 && (operation == kAdd || operation == kMaximum)) {
    auto& pair = *reinterpret_cast<uint64_t*>(at);
    const uint64_t given = Pair(instruction_.Int(field::kSourceB));
    pair = operation == kAdd ? pair + given : std::max(pair, given);
    return;
  }
  if (access.bytes != 4 || (operation != kAdd && operation != kExchange))
    throw Unsupported("cannot run this atomic");
  auto& word = *reinterpret_cast<uint32_t*>(at);
  const uint32_t old = word;
  const uint32_t operand = Register(instruction_.Int(field::kSourceB));
  if (!access.compare_and_swap) {
    word = operation == kAdd ? old + operand : operand;
  } else if (old == operand) {
    word = Register(instruction_.Int(field::kSourceC));
  }
  if (instruction_.op() != Op::kRedg) SetResult(old);
}

void Lane::SharedAtomic() {
  auto& word = *reinterpret_cast<uint32_t*>(Shared(NarrowAddress(field::kSourceC), 4));
  const uint32_t old = word;
  const uint32_t operand = Register(instruction_.Int(field::kSourceB));
  const bool swaps = instruction_.op() == Op::kAtomsCas;
  constexpr int kAdd = 0, kCountThreads = 11;
  const int operation = instruction_.Int(field::kAtomicOperation);
  if (DataBytes(instruction_) != 4 || (!swaps && operation != kAdd && operation != kCountThreads))
    throw Unsupported("cannot run this atomic");
  if (!swaps) word += operation == kAdd ? operand : 1;
  if (swaps && old == operand) word = Register(instruction_.Int(field::kSourceC));
  SetResult(swaps && instruction_.Has(field::kTellsSuccess) ? static_cast<uint32_t>(old == operand)
                                                            : old);
}

// A bulk store, or a store of a tile of 32-bit elements in two dimensions.
void Lane::StoreForWarp() {
  const MemoryAccess access = DecodeGlobalAccess(instruction_).value().value();
  const uint64_t address = Pair(Id(access.uniform_base));
  const int extent = Id(access.extent);
  if (access.space == MemoryAccess::Space::kBulk) {
    const int bytes = static_cast<uint16_t>(Register(extent)) * 16;
    const uint32_t source = Register(Id(instruction_.Uniform(field::kSourceA)));
    std::memcpy(Global(address, bytes, false), Shared(source, bytes), bytes);
    return;
  }
  TensorMap map{};
  std::memcpy(&map, Global(address, sizeof map, false), sizeof map);
  const uint32_t columns = (map.steps_and_box >> 24) + 1;
  for (uint32_t i = 0; i < columns * (map.box + 1); ++i) {
    const uint64_t column = Register(extent) + i % columns;
    const uint64_t row = Register(extent + 1) + i / columns;
    if (column > map.last_indices[0] || row > map.last_indices[1]) continue;
    std::memcpy(
        Global(map.base + 4 * column + row * map.strides[0] * TensorMap::kStrideUnit, 4, false),
        Shared(Register(extent - 1) + 4 * i, 4), 4);
  }
}

void Lane::StoreRow(const std::array<uint32_t, 4>& words) const {
  std::memcpy(Shared(NarrowAddress(field::kSourceC), sizeof words), words.data(), sizeof words);
}

bool Lane::Access() {
  using enum Op;
  const int bytes = DataBytes(instruction_);
  const auto constant = [&](uint32_t index) {
    const auto offset = static_cast<int32_t>(index + instruction_.ConstantOffset());
    Load(Constant(instruction_.Int(field::kConstantBank), offset, bytes), bytes);
  };
  switch (instruction_.op()) {
    case kLdc: constant(Register(instruction_.Int(field::kSourceA))); break;
    case kUldc: constant(0); break;
    case kUldcIndexed: constant(Register(Id(instruction_.Uniform(field::kSourceA)))); break;
    case kLdl: Load(Local(NarrowAddress(field::kSourceB), bytes), bytes); break;
    case kStl: Store(Local(NarrowAddress(field::kSourceC), bytes), bytes); break;
    case kLds: Load(Shared(NarrowAddress(field::kSourceB), bytes), bytes); break;
    case kSts: Store(Shared(NarrowAddress(field::kSourceC), bytes), bytes); break;
    case kAtoms:
    case kAtomsCas: SharedAtomic(); break;
    case kQspc: {
      const uint64_t window = Pair(instruction_.Int(field::kSourceA)) >> 32 << 32;
      constexpr Field kAsksShared{74, 1};
      SetPredicate(field::kPredOut, instruction_.Has(kAsksShared)
                                        ? window == kSharedWindow
                                        : window != kSharedWindow && window != kLocalWindow);
      break;
    }
    case kLd:
    case kLdg:
    case kSt:
    case kStg:
    case kLdgsts:
    case kAtomg:
    case kAtomgCas:
    case kAtomgFloat:
    case kRedgFloat:
    case kRedg: AccessGlobal(); break;
    case kBulkCopy:
    case kTileStore: StoreForWarp(); break;
    default: return false;
  }
  return true;
}

}  // namespace cushadow::fake
