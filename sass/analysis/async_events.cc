#include "sass/analysis/async_events.h"

#include <algorithm>
#include <array>

#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

using EventKind = BlockEvent::Kind;

MemoryAccess AtUniform(UReg address) {
  return {.space = MemoryAccess::Space::kShared, .base_is_pair = false, .uniform_base = address};
}

MemoryAccess MbarrierOf(const Instruction& instruction) {
  MemoryAccess access = AtUniform(instruction.Uniform(field::kSourceC));
  access.base = Reg{instruction.Int(field::kSourceA)};
  access.offset = static_cast<int32_t>(instruction.Signed(field::kAddressOffset));
  return access;
}

// A tile's size is in its tensor map, so only its first bytes count.
void DescribeBulkCopy(const Instruction& instruction, EventSite& site) {
  const std::optional<MemoryAccess> global = DecodeGlobalAccess(instruction).value_or(std::nullopt);
  if (!global) {
    site.event.kind = EventKind::kRemoteArrival;
    return;
  }
  const bool loads = global->kind == MemoryAccess::Kind::kLoad;
  const bool tile = global->space == MemoryAccess::Space::kTile;
  const UReg shared = instruction.Uniform(loads || tile ? field::kSourceB : field::kSourceA);
  site.event = {
      .kind = loads ? EventKind::kBulkLoad : EventKind::kBulkStore, .bytes = 16, .has_size = !tile};
  site.access = AtUniform(shared);
  site.uniform_data = {loads ? shared.high() : kURZ, tile ? kURZ : global->extent};
}

}  // namespace

bool IsAsyncOrCluster(const Instruction& instruction) {
  constexpr std::array kBeginnings{"SYNCS", "USYNCS",  "ARRIVES", "UTMA",  "UBLK",     "UTC",
                                   "UMEM",  "UCGABAR", "STAS",    "REDAS", "WARPGROUP"};
  const std::string_view name = Describe(instruction)->name;
  return std::ranges::any_of(kBeginnings, [&](const char* each) { return name.starts_with(each); });
}

// The fields were read from code for sm_90, and held against a GPU there.
bool IsUnderstood(const Instruction& instruction) {
  return instruction.architecture().tried &&
         (instruction.op() != Op::kMbarrier || instruction.form() == Form::kRegImm ||
          instruction.form() == Form::kImmReg);
}

std::optional<EventSite> AsyncEventOf(Index index, const Instruction& instruction) {
  using enum EventKind;
  const std::string_view name = Describe(instruction)->name;
  EventSite site{.index = index,
                 .guard = instruction.guard(),
                 .uniform_guard = Describe(instruction)->Is(trait::kUniform)};
  if (instruction.op() == Op::kMbarrier && instruction.form() == Form::kRegImm) {
    site.event.kind = kPhaseSeen;
    site.access = MbarrierOf(instruction);
    site.guard = Pred{instruction.Int(field::kPredOut)};
  } else if (instruction.op() == Op::kMbarrier || name == "ARRIVES") {
    site.event.kind = name == "ARRIVES" ? kCopiesArrive : kMbarrierArrival;
    site.access = MbarrierOf(instruction);
  } else if (Describe(instruction)->Is(trait::kTma)) {
    DescribeBulkCopy(instruction, site);
  } else if (name == "UTMACMDFLUSH") {
    site.event.kind = kBulkCommit;
  } else if (name == "WARPGROUP") {
    site.event.kind = kGroupSync;
  } else if (name == "STAS" || name == "REDAS") {
    site.event.kind = kRemoteArrival;
  } else if (name == "UCGABAR" && instruction.form() == Form::kURegReg) {
    site.event.kind = kClusterWait;
  } else {
    return std::nullopt;
  }
  return site;
}

}  // namespace cushadow::sass
