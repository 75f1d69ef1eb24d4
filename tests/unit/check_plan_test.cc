// Holds check plans against what checking each access by itself would need.

#include "sass/plan/check_plan.h"

#include <gtest/gtest.h>

#include "random_kernel.h"
#include "tools.h"

namespace cushadow::sass {
namespace {

bool Covers(const Term& term, const Site& site, uint32_t class_index) {
  const MemoryAccess& access = site.access;
  return term.access.base == access.base && term.class_index == class_index &&
         term.first <= access.offset && access.offset + site.needed_bytes <= term.end &&
         term.alignment >= access.bytes && (term.access.offset - access.offset) % access.bytes == 0;
}

void CheckRun(const Kernel& kernel, const FlowGraph& graph, const CheckPlan& plan, const Run& run) {
  const Index start = plan.sites[run.first_site].index;
  RegisterSet written;  // Since the check.
  for (size_t i = run.first_site, at = start; i < run.end_site; ++i) {
    const Site& site = plan.sites[i];
    for (; at < site.index; ++at) written |= kernel.effects[at].writes;
    ASSERT_EQ(graph.block_of[site.index], graph.block_of[start]);
    if (run.terms.empty()) continue;
    ASSERT_TRUE((written & site.access.Inputs()).none());
    ASSERT_TRUE(std::ranges::any_of(
        run.terms, [&](const Term& term) { return Covers(term, site, plan.class_of_site[i]); }));
  }
  for (const std::optional<Reg> borrowed : {run.temporary, run.predicate_store}) {
    if (!borrowed || borrowed == run.spilled || *borrowed == kStackPointer) continue;
    for (Index at = start; at < graph.blocks[graph.block_of[start]].end; ++at) {
      ASSERT_FALSE(kernel.effects[at].reads[Id(*borrowed)]);
      if (kernel.effects[at].writes[Id(*borrowed)]) break;
    }
  }
}

TEST(CheckPlan, CoversEachAccessOnceAndBorrowsOnlyDeadRegisters) {
  std::array<int, 3> runs{};  // Slow, of one site, and of more.
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Kernel kernel = test::RandomKernel(seed, *kArchitectures[seed % kArchitectures.size()]).kernel;
    const FlowGraph graph(kernel);
    const Resources resources = FindResources(kernel, false).value();
    const CheckPlan plan =
        PlanChecks(kernel, graph, resources, {.all_slow = seed % 7 == 0, .wide = seed % 5 == 0})
            .value();
    ASSERT_EQ(plan.sites.size(), kernel.sites.size());
    size_t next = 0;
    for (const sass::Run& run : plan.runs) {
      ASSERT_EQ(run.first_site, std::exchange(next, run.end_site));
      ASSERT_NO_FATAL_FAILURE(CheckRun(kernel, graph, plan, run));
      ++runs[run.terms.empty() ? 0 : std::min<size_t>(run.end_site - run.first_site, 2)];
    }
    ASSERT_EQ(next, plan.sites.size());

    for (uint32_t index = 0; index < plan.layout.classes.size(); ++index) {
      std::set<Op> ops;
      for (size_t i = 0; i < plan.sites.size(); ++i) {
        if (plan.class_of_site[i] == index) ops.insert(kernel.code[plan.sites[i].index].op());
      }
      const size_t reads = ops.erase(Op::kLdg);
      const size_t writes = ops.erase(Op::kStg);
      const AccessKinds kinds = plan.layout.classes[index].kinds;
      ASSERT_EQ((AccessKinds{kinds.reads, kinds.writes, kinds.atomic}),
                (AccessKinds{reads != 0, writes != 0, !ops.empty()}));
    }
  }
  EXPECT_GT(std::ranges::min(runs), 100);
}

TEST(Resources, IncludeTheGapsAmongTheRegistersThatAWarpTakesLater) {
  Resources resources{.registers = 168};
  EXPECT_EQ(resources.Absent()._Find_first(), 168);
  resources.written.set(176).set(180);
  EXPECT_EQ(resources.Absent()._Find_first(), 181);
  EXPECT_EQ(resources.Absent().count(), Id(kRZ) - 181);
}

TEST(Resources, LetOurCodeWaitUntilAnMbarrierHasItsOperands) {
  const auto cubin = Cubin::Parse(test::BuiltFile("pipelines_sm90.cubin")).value();
  int guarded = 0;
  for (const std::string& name : cubin->KernelNames()) {
    Kernel kernel = DecodeKernel(*cubin, name, Linkage::Invented(*cubin)).value();
    std::vector<const Instruction*> unguarded;
    for (Instruction& each : kernel.code) {
      if (each.op() != Op::kMbarrier || each.Int(field::kSourceB) == kRZ.index) continue;
      unguarded.push_back(&each.Set(field::kReadScoreboard, kNoScoreboard)
                               .Set(field::kWriteScoreboard, kNoScoreboard));
    }
    ASSERT_TRUE(FindResources(kernel, false).ok());
    for (const Instruction* each : unguarded) {
      EXPECT_EQ(each->Int(field::kReadScoreboard), kQuietScoreboard) << name;
      ++guarded;
    }
  }
  EXPECT_GT(guarded, 0);
}

}  // namespace
}  // namespace cushadow::sass
