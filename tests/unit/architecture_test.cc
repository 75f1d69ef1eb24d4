// Holds each architecture's row against what the newest compiler makes of driver_words.cu.

#include "sass/isa/architecture.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "sass/analysis/kernel.h"
#include "sass/image/image.h"
#include "sass/isa/opcodes.h"
#include "sass/rewriter.h"
#include "tools.h"

namespace cushadow::sass {
namespace {

using testing::Contains;
using testing::UnorderedElementsAre;

class Row : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    const std::string fatbin = test::BuiltFile("driver_words.fatbin");
    const ImageEntry entry = EntriesFor(fatbin, GetParam()).at(0);
    ASSERT_EQ(entry.architecture, GetParam());
    cubin_ = Cubin::Parse(Unpack(entry).value()).value();
  }

  Kernel Decode(std::string_view name) const {
    return DecodeKernel(*cubin_, name, Linkage::Invented(*cubin_)).value();
  }

  // The driver's words that a kernel reads, but for the two that every kernel does.
  std::set<int> WordsOf(std::string_view name) const {
    const Kernel kernel = Decode(name);
    std::set<int> offsets;
    for (const Instruction& each : kernel.code) {
      if (ReadsConstant(each) && !each.Has(field::kConstantBank) &&
          each.ConstantOffset() < kernel.parameter_base)
        offsets.insert(static_cast<int>(each.ConstantOffset()));
    }
    EXPECT_EQ(offsets.erase(words_.stack_top), 1);
    offsets.erase(words_.descriptor);
    return offsets;
  }

  const DriverWords& words_ = FindArchitecture(GetParam())->words;
  std::unique_ptr<Cubin> cubin_;
};
INSTANTIATE_TEST_SUITE_P(Each, Row, testing::ValuesIn(test::kArchitectures));

TEST_P(Row, NamesTheWordsThatTheCompilerReads) {
  EXPECT_THAT(WordsOf("dimensions"), UnorderedElementsAre(words_.block_size, words_.grid_size + 8));
  EXPECT_THAT(WordsOf("parameter_window"), Contains(words_.parameter_window));
  EXPECT_THAT(WordsOf("local_window"), Contains(words_.local_window));
  EXPECT_THAT(WordsOf("constant_window"), Contains(words_.constant_window));
  EXPECT_THAT(WordsOf("grid_workspace"),
              UnorderedElementsAre(words_.grid_workspace, words_.grid_workspace + 4));
  const std::set<int> shared = WordsOf("shared_window");
  EXPECT_EQ(shared.empty() ? -1 : *shared.begin(), words_.shared_window);
  EXPECT_EQ(Decode("reserved_shared").uses_reserved_shared, words_.reserved_shared[0] >= 0);
}

TEST_P(Row, FollowsTheWorkspaceAsTheCompilerDoes) {
  int64_t step = 0;
  for (const Instruction& each : Decode("grid_workspace").code) {
    const bool multiplies = each.op() == Op::kImad || each.op() == Op::kUimad;
    if (multiplies && each.form() == Form::kImmReg) step = each.Signed(field::kImmediate);
  }
  EXPECT_EQ(step, words_.workspace_step);
}

TEST_P(Row, KeepsATwinsParametersWhereTheCompilerWould) {
  const int large_base = FindArchitecture(GetParam())->large_parameter_base;
  const uint32_t usual_base = Decode("usual_parameters").parameter_base;
  EXPECT_EQ(Decode("many_parameters").parameter_base, large_base != 0 ? large_base : usual_base);
  const TwinLayout layout = Rewrite(*cubin_, "indexed_parameters", {}, {}).value().layout;
  EXPECT_EQ(layout.total_bytes <= kSmallParameterBytes, large_base != 0);
  EXPECT_EQ(Rewrite(*cubin_, "usual_parameters", {}, {.bare = true}).ok(), large_base == 0);
}

TEST_P(Row, TracesAParameterInTheUpperHalfOfTheBank) {
  const TwinImage twin = Rewrite(*cubin_, "far_parameter", {}, {}).value();
  ASSERT_EQ(twin.layout.roots.size(), 1);
  EXPECT_EQ(twin.layout.roots[0].kind, Root::Kind::kParameter);
  EXPECT_EQ(twin.layout.roots[0].place, 3900 * 8);
  EXPECT_FALSE(test::DisassembleCubin(twin.cubin).empty());
}

TEST(Architectures, AreAllTested) {
  std::vector<int> numbers;
  numbers.reserve(kArchitectures.size());
  for (const Architecture* row : kArchitectures) numbers.push_back(row->number);
  EXPECT_THAT(numbers, testing::ElementsAreArray(test::kArchitectures));
}

}  // namespace
}  // namespace cushadow::sass
