#include "sass/rewriter.h"

#include <algorithm>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "sass/analysis/local_ranges.h"
#include "sass/emit/assertion_gate.h"
#include "sass/emit/bounds_checks.h"
#include "sass/emit/code_writer.h"
#include "sass/emit/heap_calls.h"
#include "sass/emit/stamp.h"
#include "sass/emit/trace_writer.h"
#include "sass/image/bytes.h"
#include "sass/isa/encode.h"
#include "sass/isa/opcodes.h"
#include "sass/output/twin_cubin.h"
#include "sass/plan/check_plan.h"

namespace cushadow::sass {
namespace {

// Finds the instructions that need the original's addresses, where the loader would put the twin's.
absl::Status ResolveImmediates(Kernel& kernel, const SymbolAddresses& variables) {
  for (const Cubin::Relocation& relocation : kernel.relocations) {
    const Cubin::Symbol& symbol = kernel.cubin->symbols()[relocation.symbol];
    const Index index = relocation.offset / kInstructionBytes;
    if (kernel.code[index].op() == Op::kCallAbsolute || kernel.IsReturnAddress(relocation) ||
        kernel.copied_functions.contains(relocation.symbol))
      continue;
    const bool high = relocation.IsHigh();
    const auto address = variables.find(relocation.symbol);
    if (address == variables.end() && kernel.cubin->IsLiteral(relocation.symbol)) continue;
    if (address == variables.end() || (!high && !relocation.IsLow())) {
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
void PlaceInSource(const Kernel& kernel, auto& sites) {
  const Part* part = nullptr;
  LineTable lines;
  for (auto& each : sites) {
    TwinLayout::Place& site = each.place;
    const Part* around = &kernel.PartOf(site.original_offset / kInstructionBytes);
    if (std::exchange(part, around) != around) lines = ReadLineTable(*kernel.cubin, part->section);
    site.original_offset -= part->first * kInstructionBytes;
    if (part->first != 0) site.function = kernel.cubin->symbols()[part->symbol].name;
    site.callers = lines.At(site.original_offset);
    if (site.callers.empty()) continue;
    site.source = site.callers.front();
    site.callers.erase(site.callers.begin());
  }
}

absl::StatusOr<TwinImage> Assemble(Kernel& kernel, const FlowGraph& graph,
                                   const Resources& resources, CheckPlan plan,
                                   const SymbolAddresses& variables,
                                   std::vector<EventSite> events = {}) {
  if (plan.layout.total_bytes > kernel.ParameterLimit())
    return absl::UnimplementedError("its parameters leave no room for bounds");
  CodeWriter writer(kernel, graph, resources, plan.layout);
  Stamp stamp(kernel, graph, plan.layout, writer.out());
  AssertionGate assertion_gate(kernel, graph, plan.layout, writer.out());
  BoundsChecks bounds_checks(kernel, resources, plan, writer);
  std::vector<Instrumentation*> instrumentations{&stamp, &assertion_gate};
  // A call returns straight to the code after it, so none may come before that of HeapCalls.
  HeapCalls heap_calls(kernel, plan.layout, writer.out());
  if (kernel.uses_heap && !plan.sites.empty())
    instrumentations.insert(instrumentations.begin(), &heap_calls);
  std::optional<TraceWriter> trace;
  if (plan.layout.trace_offset)
    instrumentations.push_back(
        &trace.emplace(kernel, resources, std::move(events), plan.layout, writer));
  if (!plan.sites.empty()) instrumentations.push_back(&bounds_checks);
  CUSHADOW_ASSIGN_OR_RETURN(const TwinCode code, writer.Write(instrumentations));
  PlaceInSource(kernel, plan.layout.sites);
  PlaceInSource(kernel, plan.layout.traced);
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
    kernel.code[index] = Nop().In(*kernel.architecture).Stall(kMaxStall).Wait(kAllScoreboards);
  const Resources resources{.registers = std::max(kernel.registers, Stamp::kRegisters)};
  const FlowGraph graph(kernel);
  return Assemble(kernel, graph, resources, {BareLayout(kernel, graph, variant)}, variables);
}

// Empty if no site needs a check.
absl::StatusOr<TwinImage> RewriteWithChecks(Kernel kernel, const SymbolAddresses& variables,
                                            const Variant& variant) {
  if (kernel.sites.empty()) return TwinImage();
  CUSHADOW_RETURN_IF_ERROR(ResolveImmediates(kernel, variables));
  const FlowGraph graph(kernel);
  std::vector<EventSite> events;
  if (variant.traces) events = FindBlockEvents(kernel, graph);
  CUSHADOW_ASSIGN_OR_RETURN(const Resources resources, FindResources(kernel, variant.leave_r1));
  AddLocalRanges(kernel, graph, resources);
  CUSHADOW_ASSIGN_OR_RETURN(CheckPlan plan, PlanChecks(kernel, graph, resources, variant));
  if (plan.sites.empty()) return TwinImage();
  return Assemble(kernel, graph, resources, std::move(plan), variables, std::move(events));
}

}  // namespace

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

void Damage(std::string& twin) {
  const std::unique_ptr<Cubin> cubin = Cubin::Parse(twin).value();
  for (const Cubin::Section& section : cubin->sections()) {
    for (size_t at = 0; section.name.starts_with(".text.") && at < section.data.size();
         at += kInstructionBytes) {
      Instruction each = Instruction::Decode(section.data, at, kSm100);  // They all agree on LOP3.
      if (each.op() == Op::kLop3 && each.Int(field::kLookupTable) == (kA ^ kB))
        Write(twin, section.header.sh_offset + at,
              each.Set(field::kLookupTable, kA | kB).Encoding());
    }
  }
}

absl::Status CheckRunsAsItIs(const ImageEntry& cubin, int architecture) {
  const Architecture* row = FindArchitecture(architecture);
  if (cubin.architecture == architecture || row == nullptr || row->runs_older_code)
    return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("its code is for sm_", cubin.architecture,
                                               ", which the driver translates for sm_",
                                               architecture));
}

}  // namespace cushadow::sass
