#include "sass/analysis/block_events.h"

#include <algorithm>

#include "sass/analysis/async_events.h"
#include "sass/analysis/register_use.h"
#include "sass/isa/opcodes.h"

namespace cushadow::sass {
namespace {

using Kind = BlockEvent::Kind;

constexpr Field kBarrierThreads{42, 12};
constexpr Field kBarrierNumber{54, 4};
constexpr Field kBarrierMode{77, 3};
constexpr int kArrives = 1, kReduces = 2;
constexpr Field kGroupsLeft{38, 6};  // Of DEPBAR, like the next three.
constexpr Field kCountedScoreboard{44, 3};
constexpr Field kCounts{47, 1};
constexpr Field kDrainedScoreboards{32, 6};

std::string_view NameOf(const Instruction& instruction) { return Describe(instruction)->name; }

bool NameBegins(const Instruction& instruction, std::initializer_list<std::string_view> any) {
  return std::ranges::any_of(any, [&](auto each) { return NameOf(instruction).starts_with(each); });
}

// Before this the stack pointer may not be set, and every thread runs the same instructions.
Index EndOfPrologue(const Kernel& kernel) {
  const Index branch =
      std::ranges::find_if(kernel.code, &Instruction::HasDisplacement) - kernel.code.begin();
  return kernel.sites.empty() ? 0 : std::min(branch, kernel.sites.front().index);
}

EventSite BarrierAt(Index index, const Instruction& instruction) {
  using enum BlockEvent::Operand;
  EventSite site{
      index,
      {.kind = instruction.Int(kBarrierMode) == kArrives ? Kind::kArrival : Kind::kBarrier,
       .barrier = static_cast<uint8_t>(instruction.Get(kBarrierNumber)),
       .count = static_cast<uint16_t>(instruction.Get(kBarrierThreads))},
      instruction.guard()};
  if (instruction.form() == Form::kRegReg) site.event.operand = kBoth;
  if (instruction.form() == Form::kRegImm) site.event.operand = kBarrier;
  if (instruction.form() == Form::kImmReg) site.event.operand = kThreads;
  if (site.event.operand != kNothing) site.access.base = Reg{instruction.Int(field::kSourceB)};
  return site;
}

class Finder {
 public:
  Finder(const Kernel& kernel, const FlowGraph& graph) : kernel_(kernel), graph_(graph) {
    for (Index i = 0; i < kernel.code.size(); ++i) {
      const Instruction& each = kernel.code[i];
      yields_ |= NameOf(each) == "YIELD" && !IsFollowedBy(i, {"SYNCS"});
      // A commit that drains sets no scoreboard, but the waits for it still name one.
      const int any = each.Drains() ? kAllScoreboards : 0;
      if (NameOf(each) == "LDGDEPBAR")
        copy_scoreboards_ |= any | 1 << each.Int(field::kWriteScoreboard);
      if (NameOf(each) != "UTMACMDFLUSH") continue;
      for (const Field scoreboard : {field::kWriteScoreboard, field::kReadScoreboard})
        bulk_scoreboards_ |= any | (1 << each.Int(scoreboard) & kAllScoreboards);
    }
  }

  std::vector<EventSite> Find() && {
    std::vector<Index> places;
    std::ranges::transform(kernel_.sites, std::back_inserter(places), &Site::index);
    const std::vector<RegisterUse> uses = FindRegisterUse(kernel_, graph_, places);
    const std::vector<bool> unbreakable = Unbreakable(kernel_);
    Index end = kernel_.code.size();
    while (end > 0 && kernel_.code[end - 1].op() == Op::kNop) --end;
    size_t site = 0;
    for (Index i = EndOfPrologue(kernel_); i < end; ++i) {
      if (!unbreakable[i]) AddOrdering(i);
      if (site == places.size() || places[site] != i) continue;
      AddAccess(kernel_.sites[site], uses[site]);
      ++site;
    }
    return std::move(sites_);
  }

 private:
  // Closely, and in its basic block.
  bool IsFollowedBy(Index index, std::initializer_list<std::string_view> any) const {
    constexpr Index kClose = 8;
    const Index end = std::min(index + kClose, graph_.blocks[graph_.block_of[index]].end);
    return std::any_of(kernel_.code.begin() + index, kernel_.code.begin() + end,
                       [&](const Instruction& each) { return NameBegins(each, any); });
  }

  // A build with -G has a fence before each exit, which no flag can follow.
  bool EndsThread(Index fence) const {
    const auto next =
        std::find_if(kernel_.code.begin() + fence + 1, kernel_.code.end(),
                     [](const Instruction& each) { return NameOf(each) != "ERRBAR"; });
    return next != kernel_.code.end() && next->op() == Op::kExit &&
           !graph_.blocks[graph_.block_of[next - kernel_.code.begin()]].conditional;
  }

  void AddWaits(Index index, Kind kind, int scoreboards) {
    const Instruction& each = kernel_.code[index];
    const auto add = [&](Pred guard, int count) {
      sites_.push_back({index, {.kind = kind, .count = static_cast<uint16_t>(count)}, guard});
    };
    if ((each.Int(field::kWaitMask) & scoreboards) != 0) add(kPT, 0);
    if (NameOf(each) != "DEPBAR") return;
    if ((each.Int(kDrainedScoreboards) & scoreboards) != 0) {
      add(each.guard(), 0);
    } else if (each.Has(kCounts) && (scoreboards >> each.Int(kCountedScoreboard) & 1) != 0) {
      add(each.guard(), each.Int(kGroupsLeft));
    }
  }

  void AddOrdering(Index index) {
    const Instruction& each = kernel_.code[index];
    const std::string_view name = NameOf(each);
    const auto add = [&](Kind kind, Pred guard) { sites_.push_back({index, {kind}, guard}); };
    AddWaits(index, Kind::kAwaitCopies, copy_scoreboards_);
    AddWaits(index, Kind::kAwaitBulk, bulk_scoreboards_);
    if (const std::optional<EventSite> site = AsyncEventOf(index, each)) {
      if (site->event.IsBulk()) add(Kind::kWarpSync, kPT);
      sites_.push_back(*site);
    }
    if (name == "LDGDEPBAR") add(Kind::kCommit, each.guard());
    // The other fences are parts of instructions that have events of their own, or need none.
    if (name == "MEMBAR" && !IsFollowedBy(index, {"FENCE", "SYNCS"}) && !EndsThread(index))
      add(Kind::kFence, each.guard());
    if (IsBarrier(each)) sites_.push_back(BarrierAt(index, each));
    // Where the compiler knows that a warp is together, __syncwarp is a NOP.
    if (NameBegins(each, {"NOP", "WARPSYNC", "SHFL", "MATCH", "REDUX"}) || name == "VOTE")
      add(Kind::kWarpSync, each.guard());
  }

  void AddAccess(const Site& site, const RegisterUse& use) {
    const MemoryAccess& access = site.destination ? *site.destination : site.access;
    if (access.stray_call ||
        (access.space != MemoryAccess::Space::kShared && (!access.generic || access.IsSum())))
      return;
    const Instruction& instruction = kernel_.code[site.index];
    BlockEvent event{.kind = access.kind == MemoryAccess::Kind::kLoad ? Kind::kLoad : Kind::kStore,
                     .bytes = static_cast<uint8_t>(access.bytes),
                     .matrix_rows = static_cast<uint8_t>(access.matrix_rows),
                     .generic = access.generic};
    if (access.strong || access.kind == MemoryAccess::Kind::kAtomic) event.kind = Kind::kAtomic;
    // One that only fills in zeros has no source, and so is a site in shared memory alone.
    if (instruction.op() == Op::kLdgsts) event.kind = Kind::kCopy;
    if (event.kind == Kind::kLoad && access.matrix_rows == 0) {
      const BasicBlock& block = graph_.blocks[graph_.block_of[site.index]];
      event.may_poll = yields_ && (block.loop_depth > 0 || block.in_function);
      for (int word = 0; word * 4 < access.bytes; ++word) {
        const int id = std::min(instruction.Int(field::kDest) + word, Id(kRZ));
        if (id == Id(kRZ) || !use.live_after[id]) event.unused_words |= 1 << word;
      }
    }
    const bool short_form = instruction.op() == Op::kSt && instruction.form() == Form::kRegReg;
    sites_.push_back({site.index, event, access.guard, access,
                      Reg{instruction.Int(short_form ? field::kSourceC : field::kSourceB)}});
  }

  const Kernel& kernel_;
  const FlowGraph& graph_;
  bool yields_ = false;
  int copy_scoreboards_ = 0;
  int bulk_scoreboards_ = 0;
  std::vector<EventSite> sites_;
};

}  // namespace

std::vector<bool> Unbreakable(const Kernel& kernel) {
  std::vector<bool> inside;
  bool open = false;
  for (const Instruction& each : kernel.code) {
    inside.push_back(open);
    open |= (each.op() == Op::kWarpsync && each.Has(field::kCollective)) ||
            (each.op() == Op::kLepc && !kernel.architecture->relative_lepc) ||
            each.op() == Op::kPark;
    open &= NameOf(each) != "ENDCOLLECTIVE" && each.op() != Op::kCallAbsolute &&
            each.op() != Op::kUnpark;
  }
  return inside;
}

bool IsBarrier(const Instruction& instruction) { return instruction.op() == Op::kBar; }

Unmodelled UnmodelledIn(const Kernel& kernel) {
  if (!kernel.architecture->tried &&
      std::ranges::count(kernel.attributes, AttributeId::kMbarrierOffsets, &Attribute::id) != 0)
    return Unmodelled::kAsyncOrCluster;
  if (kernel.syncs_by_call) return Unmodelled::kUnusualBarrier;
  const std::vector<bool> unbreakable = Unbreakable(kernel);
  const Index prologue = EndOfPrologue(kernel);
  for (Index i = 0; i < kernel.code.size(); ++i) {
    const Instruction& each = kernel.code[i];
    if (IsAsyncOrCluster(each) && !IsUnderstood(each)) return Unmodelled::kAsyncOrCluster;
    if (IsAsyncOrCluster(each) && unbreakable[i]) return Unmodelled::kUnusualBarrier;
    // The compiler's copies have no scoreboard of their own, but only their group's.
    if (each.op() == Op::kLdgsts && each.Int(field::kWriteScoreboard) != kNoScoreboard)
      return Unmodelled::kUnusualBarrier;
    if (!IsBarrier(each)) continue;
    const bool for_all = each.form() == Form::kConstReg && !each.Has(kBarrierThreads);
    if (unbreakable[i] || each.Int(kBarrierMode) > kReduces ||
        (i < prologue && (!for_all || each.guard() != kPT)))
      return Unmodelled::kUnusualBarrier;
  }
  const auto cut_off = [&](const Site& site) { return unbreakable[site.index]; };
  return std::ranges::any_of(kernel.sites, cut_off) ? Unmodelled::kUnusualBarrier : Unmodelled::kNo;
}

std::vector<EventSite> FindBlockEvents(const Kernel& kernel, const FlowGraph& graph) {
  return Finder(kernel, graph).Find();
}

}  // namespace cushadow::sass
