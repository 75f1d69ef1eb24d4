#include "report/stacks/stack.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "absl/strings/match.h"

namespace cushadow::report {
namespace {

// Frames of equal size, so that both paths capture at the same stack pointer.
volatile int calls = 0;
[[gnu::noinline]] StackId Inner() {
  const StackId id = CaptureStack(NativeDepth::kDeep);
  calls = calls + 1;
  return id;
}
[[gnu::noinline]] StackId ThroughLeft() {
  const StackId id = Inner();
  calls = calls + 2;
  return id;
}
[[gnu::noinline]] StackId ThroughRight() {
  const StackId id = Inner();
  calls = calls + 3;
  return id;
}

TEST(Stack, RecurringStacksStayApart) {
  for (int round = 0; round < 40; ++round) {
    const bool left = round % 3 == 0;
    const Stack stack = ResolveStack((left ? ThroughLeft : ThroughRight)());
    const auto inner = std::ranges::find_if(
        stack, [](const Frame& frame) { return absl::StrContains(frame.function, "Inner"); });
    ASSERT_NE(inner, stack.end());
    EXPECT_TRUE(absl::StrContains(inner[1].function, left ? "Left" : "Right")) << round;
  }
}

// Each bit of `path` chooses one of two calls, whose frames are alike.
[[gnu::noinline]] StackId Follow(unsigned path, int bits) {
  if (bits == 0) return Inner();
  StackId id{};
  if (path % 2 == 0) {
    id = Follow(path / 2, bits - 1);
    calls = calls + 4;
  } else {
    calls = calls + 5;
    id = Follow(path / 2, bits - 1);
    calls = calls * 3 % 7;
  }
  return id;
}

TEST(Stack, StacksThatShareTheirInnerFramesStayApart) {
  constexpr int kBits = 5;  // More of them than are remembered for one place.
  std::map<StackId, unsigned> paths;
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    const unsigned path = random() % (round < 1000 ? 12 : 1 << kBits);
    ASSERT_EQ(paths.emplace(Follow(path, kBits), path).first->second, path) << round;
  }
  EXPECT_EQ(paths.size(), 1 << kBits);
}

}  // namespace
}  // namespace cushadow::report
