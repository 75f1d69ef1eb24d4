#include "sass/rewriter.h"

#include <algorithm>
#include <stdexcept>

#include "base/status.h"
#include "sass/assembler.h"
#include "sass/check_plan.h"
#include "sass/fast_path.h"
#include "sass/image/bytes.h"
#include "sass/isa/opcodes.h"
#include "sass/slow_path.h"
#include "sass/stamp.h"
#include "sass/twin_cubin.h"

namespace cushadow::sass {
namespace {

using Label = Assembler::Label;

// The twin's code is, in order: landing pads, the original with the stamp and fast checks inline, a
// careful copy of each run, and the slow path.
//
// Return addresses and jump tables hold offsets into the original code, in places that cannot all
// be found. So they stay as they are, and each such offset holds a pad that jumps to the new place.
class CodeWriter {
 public:
  CodeWriter(Kernel& kernel, const FlowGraph& graph, const Resources& resources, CheckPlan& plan)
      : kernel_(kernel),
        graph_(graph),
        resources_(resources),
        plan_(plan),
        fast_(kernel, resources, plan, out_),
        slow_(kernel, resources, plan.layout, out_, start_) {
    labels_.reserve(graph.blocks.size());
    for (size_t i = 0; i < graph.blocks.size(); ++i) labels_.push_back(out_.NewLabel());
  }

  absl::StatusOr<TwinCode> Write() && {
    CUSHADOW_RETURN_IF_ERROR(GuardBorrowedRegisters());
    out_.Bind(start_);
    WritePads();
    stamp_.EmitAtEntry();
    if (!plan_.sites.empty()) fast_.EmitPrologue();
    WriteBody();
    for (size_t i = 0; i < plan_.runs.size(); ++i) WriteCarefulRun(plan_.runs[i], run_labels_[i]);
    if (!plan_.sites.empty()) slow_.EmitRoutine();
    return TwinCode{std::move(out_).Finish(), std::move(positions_), std::move(address_uses_)};
  }

 private:
  struct RunLabels {
    Label careful, passed, after;
  };

  // The slow path waits for all scoreboards before it borrows registers. An instruction that is
  // still writing one of those without a scoreboard gets that of the next one of its kind.
  absl::Status GuardBorrowedRegisters() {
    RegisterSet exposed;
    for (size_t i = 0; i < plan_.sites.size(); ++i) {
      CUSHADOW_ASSIGN_OR_RETURN(const RegisterSet borrowed, slow_.Borrowed(plan_.sites[i]));
      exposed |= borrowed & plan_.uses[i].in_flight.writes[InFlight::kUnguarded];
      // After a shared access, it borrows them once more.
      const Site& site = plan_.sites[i];
      if (site.access.space == MemoryAccess::Space::kShared)
        exposed |= borrowed & kernel_.effects[site.index].writes;
    }
    std::array<uint8_t, 1 << field::kOpcode.width> next_scoreboard{};
    for (Index i = kernel_.code.size(); i-- > 0;) {
      Instruction& instruction = kernel_.code[i];
      uint8_t& next = next_scoreboard[instruction.Get(field::kOpcode)];
      if (instruction.Int(field::kWriteScoreboard) != kNoScoreboard) {
        next = instruction.Int(field::kWriteScoreboard);
      } else if (Describe(instruction)->Is(trait::kLate) &&
                 (kernel_.effects[i].writes & exposed).any()) {
        instruction.Set(field::kWriteScoreboard, next);
      }
    }
    return absl::OkStatus();
  }

  void WritePads() {
    if (graph_.register_targets.empty()) return;
    const Label entry = out_.NewLabel();
    out_.Copy(Branch(), {}, entry);
    for (const Index target : graph_.register_targets) {
      while (out_.size() < target) out_.Copy(Nop(), {});
      out_.Copy(Branch(), {}, labels_[graph_.block_of[target]]);
    }
    out_.Bind(entry);
  }

  std::optional<Label> NewTarget(Index index) {
    const Instruction& instruction = kernel_.code[index];
    if (!instruction.HasDisplacement()) return std::nullopt;
    if (instruction.op() == Op::kRet || kernel_.indirect_targets.contains(index))
      return out_.LabelAt(kernel_.PartOf(index).first);
    return labels_[graph_.block_of[TargetOf(instruction, index)]];
  }

  // After a copy of the instruction.
  void NoteAddressUse(Index index) {
    if (const auto use = kernel_.address_uses.find(index); use != kernel_.address_uses.end()) {
      address_uses_.emplace_back(use->second).offset =
          (out_.size() - 1) * kInstructionBytes + field::kImmediate.first_bit / 8;
    }
  }

  void WriteCheck(const Run& run, const RunLabels& labels) {
    if (run.terms.empty()) {
      const Instruction& access = kernel_.code[plan_.sites[run.first_site].index];
      const bool always = access.guard() == kPT || Describe(access)->Is(trait::kUniform);
      const Instruction branch = always ? Branch() : BranchIfAny(access.guard());
      out_.Emit(Instruction(branch).Wait(access.Int(field::kWaitMask)), labels.careful);
      return;
    }
    fast_.EmitSave(run);
    fast_.EmitCompares(run, 0, labels.careful);
    out_.Bind(labels.passed);
    fast_.EmitRestore(run);
  }

  void WriteBody() {
    auto run = plan_.runs.begin();
    for (BlockId id = 0; id < graph_.blocks.size(); ++id) {
      const Block& block = graph_.blocks[id];
      out_.Bind(labels_[id]);
      if (block.jumped_to) out_.AssumeRecentWrites(resources_.written);
      for (Index i = block.begin; i < block.end; ++i) {
        stamp_.EmitBefore(i);
        const bool runs_left = run != plan_.runs.end();
        if (runs_left && plan_.sites[run->first_site].index == i) {
          WriteCheck(*run, run_labels_.emplace_back(
                               RunLabels{out_.NewLabel(), out_.NewLabel(), out_.NewLabel()}));
        }
        fast_.EmitIndexCopy(i);
        out_.Copy(kernel_.code[i], kernel_.effects[i], NewTarget(i));
        NoteAddressUse(i);
        positions_.push_back(out_.size() - 1);
        if (runs_left && plan_.sites[run->end_site - 1].index == i) {
          out_.Bind(run_labels_.back().after);
          ++run;
        }
      }
    }
  }

  void WriteCarefulRun(const Run& run, const RunLabels& labels) {
    out_.Bind(labels.careful);
    out_.AssumeRecentWrites();
    size_t tiers = 0;
    for (const Term& term : run.terms) tiers = std::max(tiers, term.tiers.size());
    for (size_t tier = 1; tier < tiers; ++tier) {
      const Label missed = out_.NewLabel();
      fast_.EmitCompares(run, tier, missed);
      fast_.EmitRemember(run);
      out_.Emit(Branch(), labels.passed);
      out_.Bind(missed);
    }
    fast_.EmitRestore(run);
    size_t site = run.first_site;
    for (Index i = plan_.sites[site].index; site < run.end_site; ++i) {
      if (plan_.sites[site].index != i) {
        out_.Copy(Instruction(kernel_.code[i]).Set(field::kReuse, 0), kernel_.effects[i]);
        NoteAddressUse(i);
        continue;
      }
      const uint32_t class_index = plan_.class_of_site[site];
      slow_.EmitSite(plan_.sites[site], class_index,
                     class_index == kNoClass ? RangesPlace() : plan_.ranges_of_class[class_index]);
      ++site;
    }
    out_.Settle();
    out_.Emit(Branch(), labels.after);
  }

  Kernel& kernel_;
  const FlowGraph& graph_;
  const Resources& resources_;
  CheckPlan& plan_;
  Assembler out_{kernel_.family, resources_.uniform_stack_pointer};
  const Label start_ = out_.NewLabel();
  Stamp stamp_{kernel_, graph_, plan_.layout, out_};
  FastPath fast_;
  SlowPath slow_;
  std::vector<Label> labels_;  // By block.
  std::vector<RunLabels> run_labels_;
  std::vector<Index> positions_;
  std::vector<AddressUse> address_uses_;
};

// Finds the instructions that need the original's addresses, where the loader would put the twin's.
absl::Status ResolveImmediates(Kernel& kernel, const SymbolAddresses& variables) {
  for (const Cubin::Relocation& relocation : kernel.relocations) {
    const Cubin::Symbol& symbol = kernel.cubin->symbols()[relocation.symbol];
    const Index index = relocation.offset / kInstructionBytes;
    if (kernel.code[index].op() == Op::kCallAbsolute || kernel.IsReturnAddress(relocation))
      continue;
    const bool high = relocation.type == Cubin::Relocation::kImmediateHigh;
    const auto address = variables.find(relocation.symbol);
    if (address == variables.end() && kernel.cubin->IsLiteral(relocation.symbol)) continue;
    if (address == variables.end() ||
        (!high && relocation.type != Cubin::Relocation::kImmediateLow)) {
      return absl::UnimplementedError("its code refers to " + std::string(symbol.name) +
                                      ", which cannot be found");
    }
    kernel.code[index].Set(field::kImmediate, 1);  // To the tracer, zero would be no address.
    kernel.address_uses[index] = {0, relocation.addend, relocation.symbol,
                                  high ? AddressUse::Half::kHigh : AddressUse::Half::kLow};
  }
  return absl::OkStatus();
}

// Makes each site's offset count from its own function, and adds its line.
void PlaceInSource(const Kernel& kernel, std::vector<TwinLayout::SlowSite>& sites) {
  const Part* part = nullptr;
  std::map<uint64_t, SourceLine> lines;
  for (TwinLayout::SlowSite& site : sites) {
    const Part* around = &kernel.PartOf(site.original_offset / kInstructionBytes);
    if (std::exchange(part, around) != around) lines = ReadLineTable(*kernel.cubin, part->section);
    site.original_offset -= part->first * kInstructionBytes;
    if (part->first != 0) site.function = kernel.cubin->symbols()[part->symbol].name;
    const auto after = lines.upper_bound(site.original_offset);
    if (after != lines.begin()) site.source = std::prev(after)->second;
  }
}

absl::StatusOr<TwinImage> Assemble(Kernel& kernel, const FlowGraph& graph,
                                   const Resources& resources, CheckPlan plan,
                                   const SymbolAddresses& variables) {
  CUSHADOW_ASSIGN_OR_RETURN(const TwinCode code,
                            CodeWriter(kernel, graph, resources, plan).Write());
  PlaceInSource(kernel, plan.layout.sites);
  CUSHADOW_ASSIGN_OR_RETURN(TwinImage twin, WriteTwinCubin(kernel, code, resources.registers,
                                                           std::move(plan.layout), variables));
  twin.slow_sites =
      std::ranges::count_if(plan.runs, [](const Run& run) { return run.terms.empty(); });
  return twin;
}

absl::StatusOr<TwinImage> RewriteBare(Kernel kernel, const SymbolAddresses& variables,
                                      const Variant& variant) {
  CUSHADOW_RETURN_IF_ERROR(ResolveImmediates(kernel, variables));
  for (const Index index : kernel.stray_calls)
    kernel.code[index] = Nop().In(kernel.family).Stall(kMaxStall).Wait(kAllScoreboards);
  const Resources resources{.registers = std::max(kernel.registers, Stamp::kRegisters)};
  return Assemble(kernel, FlowGraph(kernel), resources, {BareLayout(kernel, variant)}, variables);
}

// Empty if no site needs a check.
absl::StatusOr<TwinImage> RewriteWithChecks(Kernel kernel, const SymbolAddresses& variables,
                                            const Variant& variant) {
  if (kernel.sites.empty()) return TwinImage();
  CUSHADOW_RETURN_IF_ERROR(ResolveImmediates(kernel, variables));
  const FlowGraph graph(kernel);
  CUSHADOW_ASSIGN_OR_RETURN(const Resources resources, FindResources(kernel, variant.leave_r1));
  CUSHADOW_ASSIGN_OR_RETURN(CheckPlan plan, PlanChecks(kernel, graph, resources, variant));
  if (plan.sites.empty()) return TwinImage();
  return Assemble(kernel, graph, resources, std::move(plan), variables);
}

}  // namespace

void TwinImage::FillIn(const SymbolAddresses& addresses) {
  for (const AddressUse& use : address_uses) {
    const uint64_t address = addresses.at(use.symbol) + use.addend;
    if (use.half == AddressUse::Half::kBoth) {
      Write(cubin, use.offset, address);
    } else {
      Write<uint32_t>(cubin, use.offset, address >> (use.half == AddressUse::Half::kHigh ? 32 : 0));
    }
  }
}

absl::StatusOr<TwinImage> Rewrite(const Cubin& cubin, std::string_view name, const Linkage& linkage,
                                  const Variant& variant) try {
  CUSHADOW_ASSIGN_OR_RETURN(Kernel kernel, DecodeKernel(cubin, name, linkage));
  if (variant.bare) return RewriteBare(std::move(kernel), linkage.addresses, variant);
  absl::StatusOr<TwinImage> twin = RewriteWithChecks(std::move(kernel), linkage.addresses, variant);
  if (!twin.ok() || !twin->cubin.empty()) return twin;
  // A stamp is not worth a copy of the constants, which a graph may leave behind.
  CUSHADOW_ASSIGN_OR_RETURN(kernel, DecodeKernel(cubin, name, linkage));
  if (kernel.reads_user_constants) return TwinImage();
  return RewriteBare(std::move(kernel), linkage.addresses, variant).value_or(TwinImage());
} catch (const std::logic_error& error) {  // Such as an operand that fits no instruction.
  return absl::InternalError(std::string("it could not be rewritten: ") + error.what());
}

}  // namespace cushadow::sass
