#include "sass/analysis/own_shared.h"

#include <algorithm>

#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

// The compiler adds a block's rank in its cluster to the address of each array, as a constant.
bool FormsFirstAddress(const Instruction& instruction) {
  return (instruction.op() == Op::kUmov || instruction.op() == Op::kMov) &&
         instruction.form() == Form::kImmReg &&
         instruction.Get(field::kImmediate) == kReservedShared;
}

bool ReadsRank(const Instruction& instruction) {
  return (instruction.op() == Op::kS2ur || instruction.op() == Op::kS2r) &&
         instruction.Int(field::kSpecialRegister) ==
             static_cast<int>(SpecialRegister::kBlockInCluster);
}

bool IsFixedInReserved(const Site& site) {
  const MemoryAccess& access = site.destination ? *site.destination : site.access;
  return access.space == MemoryAccess::Space::kShared && access.base == kRZ &&
         access.uniform_base == kURZ && std::cmp_less(access.offset, kReservedShared);
}

}  // namespace

uint32_t OwnSharedBegin(const Kernel& kernel, std::span<const Site> sites) {
  // Only the kernel's own attributes are at hand, so not those of functions that were linked in.
  const bool keeps_out = kernel.architecture->reserved_shared_first && kernel.parts.size() == 1 &&
                         std::ranges::count(kernel.attributes, AttributeId::kReservedSharedUsed,
                                            &Attribute::id) == 0 &&
                         std::ranges::any_of(kernel.code, FormsFirstAddress) &&
                         std::ranges::any_of(kernel.code, ReadsRank) &&
                         std::ranges::none_of(sites, IsFixedInReserved);
  return keeps_out ? kReservedShared : 0;
}

}  // namespace cushadow::sass
