#include "base/options.h"

#include <gtest/gtest.h>

#include <csignal>

#include "base/signal_names.h"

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

TEST(Options, FiltersAndNumbersSurviveTheEnvironment) {
  const Options written{
      .watch_budget = 0.25, .kernel_names = {"kne=a", "kns=b"}, .launch_skip = 1UL << 40};
  Options read;
  ASSERT_TRUE(read.Parse(written.Serialize()).ok());
  EXPECT_EQ(read.watch_budget, 0.25);
  EXPECT_EQ(read.launch_skip, 1UL << 40);
  EXPECT_TRUE(read.Selects("a") && read.Selects("abc"));
  EXPECT_FALSE(read.Selects("aa"));
}

TEST(Options, Signals) {
  for (const char* name : {"USR1", "SIGUSR1", "usr1", "10"}) EXPECT_EQ(SignalNumber(name), SIGUSR1);
  for (const char* name : {"KILL", "9", "0", "RTMIN+99", "RTMIN+USR1", "-1", ""})
    EXPECT_EQ(SignalNumber(name), -1) << name;
  EXPECT_EQ(SignalNumber("RTMIN+3"), SIGRTMIN + 3);
  EXPECT_EQ(SignalNumber("off"), 0);
}

TEST(Options, MistakesAreNamed) {
  const auto error = [](std::string_view text) {
    return std::string(Options().Parse(text).message());
  };
  EXPECT_EQ(error("keep_going:full-stacks=0"), "");
  EXPECT_EQ(error("colour=1"), "unknown option 'colour'");
  EXPECT_EQ(error("redzone=-1"), "option 'redzone' needs a whole number, not '-1'");
  EXPECT_EQ(error("nan:mode=wach"), "option 'mode' takes full, deep or watch, not 'wach'");
  EXPECT_EQ(error("start-after=nan"),
            "option 'start-after' needs a number that is not negative, not 'nan'");
  EXPECT_EQ(error("kernel-name=fill"),
            "option 'kernel-name' takes kne=MANGLED_NAME, kns=PART or regex=RE, not 'fill'");
  EXPECT_EQ(error("json"), "option 'json' needs a value");
  EXPECT_EQ(error("json='a"), "a quote is not closed");
}

TEST(Options, ReadBackASignalThatWasTheOthersDefault) {
  Options options;
  ASSERT_TRUE(options.Set("list-signal", "USR1").ok());
  ASSERT_TRUE(options.Set("toggle-signal", "RTMIN+1").ok());
  Options again;
  ASSERT_TRUE(again.Parse(options.Serialize()).ok());
  EXPECT_EQ(again.toggle_signal, "RTMIN+1");
  EXPECT_EQ(again.list_signal, "USR1");
  EXPECT_FALSE(Options().Parse("toggle-signal=RTMIN+1").ok());
}

}  // namespace
}  // namespace cushadow
