#include "sass/analysis/linker.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/status.h"
#include "sass/analysis/likely_targets.h"
#include "sass/image/bytes.h"
#include "sass/image/call_graph.h"
#include "sass/image/driver_functions.h"
#include "sass/isa/encode.h"

namespace cushadow::sass {
namespace {

constexpr size_t kMaxInstructions = 1 << 20;

class Linker {
 public:
  Linker(const Linkage& linkage, Kernel& kernel) : linkage_(linkage), kernel_(kernel) {}

  absl::Status Link() && {
    CUSHADOW_RETURN_IF_ERROR(Place(kernel_.symbol).status());
    for (size_t next = 0; next < kernel_.parts.size(); ++next) {  // It grows.
      CUSHADOW_RETURN_IF_ERROR(Resolve(kernel_.parts[next]));
      if (next + 1 == kernel_.parts.size()) CUSHADOW_RETURN_IF_ERROR(PlaceOwnTargets());
    }
    std::map<int, Index> dispatchers;  // By the register that holds the pointer.
    for (const Index call : pointer_calls_) {
      const Reg pointer{code_[call].Int(field::kSourceA)};
      const auto [dispatcher, fresh] = dispatchers.try_emplace(pointer.index, code_.size());
      if (fresh) AppendDispatcher(pointer);
      Redirect(call, dispatcher->second);
    }
    if (CopiesThroughDriver()) AnnounceDriverCalls();
    std::ranges::stable_sort(kernel_.relocations, {}, &Cubin::Relocation::offset);
    return absl::OkStatus();
  }

 private:
  // Appends the function's section, unless it is there already. Returns where the function begins.
  absl::StatusOr<Index> Place(uint32_t symbol) {
    const Elf64_Sym& entry = cubin_.symbols()[symbol].entry;
    if (entry.st_shndx >= cubin_.sections().size()) return Inconsistent();
    const std::string_view text = cubin_.sections()[entry.st_shndx].data;
    if (!Fits(text, entry.st_value, kInstructionBytes)) return Inconsistent();
    const auto [first, fresh] = firsts_.try_emplace(entry.st_shndx, code_.size());
    if (fresh) {
      if (code_.size() + text.size() / kInstructionBytes > kMaxInstructions)
        return absl::UnimplementedError("its code exceeds 16 MiB");
      kernel_.parts.push_back({symbol, entry.st_shndx, first->second});
      for (size_t at = 0; Fits(text, at, kInstructionBytes); at += kInstructionBytes)
        code_.push_back(Instruction::Decode(text, at, *kernel_.architecture));
      if (symbol != kernel_.symbol) MergeAttributes(kernel_.parts.back());
    }
    return first->second + entry.st_value / kInstructionBytes;
  }

  // The linker has already given the kernel all that is not about single instructions.
  void MergeAttributes(const Part& part) {
    for (Attribute& attribute : cubin_.AttributesOf(cubin_.symbols()[part.symbol].name)) {
      // Another list runs parallel to that one.
      if (attribute.id == AttributeId::kCoopGroupOffsets) continue;
      const auto shift = [&](uint32_t& offset) { offset += part.first * kInstructionBytes; };
      if (!attribute.EachOffset(shift, shift)) continue;
      const auto room = std::ranges::find_if(kernel_.attributes, [&](const Attribute& each) {
        return each.id == attribute.id && each.value + attribute.value <= UINT16_MAX;
      });
      if (room == kernel_.attributes.end()) {
        kernel_.attributes.push_back(std::move(attribute));
      } else {
        room->words.insert(room->words.end(), attribute.words.begin(), attribute.words.end());
        room->value += attribute.value;
      }
    }
  }

  void Redirect(Index call, Index target) {
    code_[call]
        .Set(field::kOpcode, static_cast<int>(Op::kCall))
        .Set(field::kForm, static_cast<int>(Form::kImmReg))
        .Set(field::kSourceA, 0)
        .SetDisplacement((int64_t{target} - call - 1) * kInstructionBytes);
  }

  absl::Status Resolve(Part part) {
    const uint64_t base = uint64_t{part.first} * kInstructionBytes;
    const size_t size = cubin_.sections()[part.section].data.size() / kInstructionBytes;
    for (Cubin::Relocation relocation : cubin_.RelocationsOf(part.section)) {
      if (relocation.offset / kInstructionBytes >= size) return Inconsistent();
      relocation.offset += base;
      const Index index = relocation.offset / kInstructionBytes;
      const Cubin::Symbol& symbol = cubin_.symbols()[relocation.symbol];
      if (symbol.IsOwnFunction() && code_[index].op() == Op::kCallAbsolute) {
        CUSHADOW_ASSIGN_OR_RETURN(const Index target, Place(relocation.symbol));
        Redirect(index, target);
        continue;
      }
      if (symbol.entry.st_shndx == part.section && relocation.addend != 0) {
        const uint64_t offset = symbol.entry.st_value + relocation.addend;
        if (offset / kInstructionBytes >= size) return Inconsistent();
        relocation.symbol = kernel_.symbol;
        relocation.addend = static_cast<int64_t>(base + offset);
      }
      kernel_.relocations.push_back(relocation);
    }
    const size_t earlier = pointer_calls_.size();
    for (Index i = part.first; i < part.first + size; ++i) {
      if (code_[i].op() == Op::kCallAbsolute && code_[i].form() == Form::kRegReg && !CallsDriver(i))
        pointer_calls_.push_back(i);
    }
    return pointer_calls_.size() == earlier ? absl::OkStatus() : PlaceTargetsOf(part.symbol);
  }

  bool CallsDriver(Index call) const {
    return std::ranges::any_of(kernel_.attributes, [&](const Attribute& each) {
      return each.id == AttributeId::kSyscallOffsets &&
             std::ranges::count(each.words, call * kInstructionBytes) != 0;
    });
  }

  bool CopiesThroughDriver() const {
    const auto is_copy = [&](uint32_t symbol) {
      return symbol < cubin_.symbols().size() && IsDriversCopy(cubin_.symbols()[symbol].name);
    };
    return std::ranges::any_of(kernel_.attributes, [&](const Attribute& each) {
      return each.id == AttributeId::kExterns && std::ranges::any_of(each.words, is_copy);
    });
  }

  // Moves each call of the driver behind a stray call's load, so that the host hears of a launch
  // that makes one. The callee returns to the old place, whose address is in a register.
  void AnnounceDriverCalls() {
    const auto distance = [](Index from, Index to) {
      return (int64_t{to} - from - 1) * kInstructionBytes;
    };
    for (Attribute& each : kernel_.attributes) {
      if (each.id != AttributeId::kSyscallOffsets) continue;
      for (uint32_t& offset : each.words) {
        const Index at = offset / kInstructionBytes;
        if (at >= code_.size() || code_[at].op() != Op::kCallAbsolute) continue;
        Instruction call = code_[at];
        if (call.form() != Form::kRegReg) continue;
        code_[at] = Built(Branch().If(call.guard())).SetDisplacement(distance(at, code_.size()));
        code_.push_back(Built(Nop()));
        kernel_.stray_calls.push_back(code_.size());
        code_.push_back(
            Built(LoadGlobal(Width::k8, Scope::kCached, kRZ, Reg{call.Int(field::kSourceA)}, 0)));
        offset = code_.size() * kInstructionBytes;
        code_.push_back(call.If(kPT));
        code_.push_back(Built(Branch()).SetDisplacement(distance(code_.size(), at + 1)));
      }
    }
  }

  Instruction Built(const Instruction& instruction) const {
    return ForArchitecture(instruction, *kernel_.architecture)
        .Stall(kMaxStall)
        .Wait(kAllScoreboards);
  }

  // The functions whose prototype `caller` calls through a pointer.
  std::set<uint32_t> PossibleTargets(uint32_t caller) const {
    using enum CallGraphRow::Kind;
    const std::vector<CallGraphRow> rows = ReadCallGraph(cubin_);
    std::set<uint32_t> prototypes;
    for (const CallGraphRow& row : rows) {
      if (row.kind == kCallsPrototype && row.function == caller) prototypes.insert(row.other);
    }
    std::set<uint32_t> targets;
    for (const CallGraphRow& row : rows) {
      if (row.kind == kHasPrototype && prototypes.contains(row.other) &&
          !cubin_.FindKernel(cubin_.symbols()[row.function].name))
        targets.insert(row.function);
    }
    return targets;
  }

  absl::Status PlaceTargetsOf(uint32_t caller) {
    std::set<uint32_t> possible = PossibleTargets(caller);
    callable_.insert(possible.begin(), possible.end());
    std::erase_if(possible, [&](uint32_t target) { return !linkage_.addresses.contains(target); });
    const std::set<uint32_t> likely =
        linkage_.guesses ? LikelyTargets(cubin_, kernel_.symbol, possible) : std::set<uint32_t>();
    for (const uint32_t target : possible) {
      const uint64_t address = linkage_.addresses.at(target);
      if (!likely.contains(target) && std::ranges::count(linkage_.called, address) == 0) continue;
      CUSHADOW_ASSIGN_OR_RETURN(targets_[target], Place(target));
    }
    return absl::OkStatus();
  }

  // Places the functions of unknown address that the code both points to and can call, if they
  // need nothing of the loader.
  absl::Status PlaceOwnTargets() {
    for (const Cubin::Relocation& relocation : kernel_.relocations) {
      const uint32_t target = relocation.symbol;
      if (!callable_.contains(target) || linkage_.addresses.contains(target) ||
          targets_.contains(target))
        continue;
      const Elf64_Sym& entry = cubin_.symbols()[target].entry;
      if (!cubin_.symbols()[target].IsOwnFunction() || entry.st_value != 0 ||
          !cubin_.RelocationsOf(entry.st_shndx).empty())
        continue;
      CUSHADOW_ASSIGN_OR_RETURN(targets_[target], Place(target));
      kernel_.copied_functions[target] = cubin_.sections()[entry.st_shndx].data;
    }
    return absl::OkStatus();
  }

  // The next instruction's immediate is to be half of the function's address.
  void UseAddressOf(uint32_t symbol, AddressUse::Half half) {
    if (!kernel_.copied_functions.contains(symbol)) {
      kernel_.address_uses[code_.size()] = {.symbol = symbol, .half = half};
      return;
    }
    kernel_.relocations.push_back({code_.size() * kInstructionBytes, symbol,
                                   half == AddressUse::Half::kLow
                                       ? Cubin::Relocation::kImmediateLow
                                       : Cubin::Relocation::kImmediateHigh,
                                   0});
  }

  // No predicate survives a call through a pointer, so this may use any.
  void AppendDispatcher(Reg pointer) {
    constexpr Pred kSame{0};
    const auto append = [&](const Instruction& built) -> Instruction& {
      return code_.emplace_back(Built(built));
    };
    append(Nop());
    for (const auto& [symbol, target] : targets_) {
      UseAddressOf(symbol, AddressUse::Half::kLow);
      append(Setp(kSame, Compare::kEq, pointer, Imm{0}));
      UseAddressOf(symbol, AddressUse::Half::kHigh);
      append(Setp(kSame, Compare::kEq, pointer.high(), Imm{0}, Combine::kAnd, kSame));
      const int64_t distance = int64_t{target} - static_cast<int64_t>(code_.size()) - 1;
      append(Branch().If(kSame)).SetDisplacement(distance * kInstructionBytes);
    }
    kernel_.stray_calls.push_back(code_.size());
    append(LoadGlobal(Width::k8, Scope::kCached, kRZ, pointer, 0));
    append(Return(pointer).Set(field::kReturnAbsolute, 1));
  }

  const Linkage& linkage_;
  Kernel& kernel_;
  const Cubin& cubin_ = *kernel_.cubin;
  std::vector<Instruction>& code_ = kernel_.code;
  std::map<uint32_t, Index> firsts_;   // By section.
  std::map<uint32_t, Index> targets_;  // By symbol.
  std::vector<Index> pointer_calls_;
  std::set<uint32_t> callable_;  // By those calls.
};

}  // namespace

absl::Status LinkCode(const Linkage& linkage, Kernel& kernel) {
  return Linker(linkage, kernel).Link();
}

}  // namespace cushadow::sass
