#include "base/options.h"

#include <gtest/gtest.h>

namespace cushadow {
namespace {

TEST(Options, AnyPathSurvivesTheEnvironment) {
  const Options written{.json = "/a:b/it's \"here\"=.jsonl", .keep_going = true, .redzone = 0};
  Options read;
  ASSERT_TRUE(read.Parse(written.Serialize()).ok());
  EXPECT_EQ(read.json, written.json);
  EXPECT_TRUE(read.keep_going);
  EXPECT_EQ(read.redzone, 0);
}

TEST(Options, MistakesAreNamed) {
  const auto error = [](std::string_view text) {
    return std::string(Options().Parse(text).message());
  };
  EXPECT_EQ(error("keep_going:full-stacks=0"), "");
  EXPECT_EQ(error("colour=1"), "unknown option 'colour'");
  EXPECT_EQ(error("redzone=-1"), "option 'redzone' needs a whole number, not '-1'");
  EXPECT_EQ(error("json"), "option 'json' needs a value");
  EXPECT_EQ(error("json='a"), "a quote is not closed");
}

}  // namespace
}  // namespace cushadow
