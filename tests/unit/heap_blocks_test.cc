#include "shadow/heap_blocks.h"

#include <gtest/gtest.h>

namespace cushadow::shadow {
namespace {

Range Bytes(uint64_t begin, uint64_t count) { return {Address(begin), Address(begin + count)}; }

HeapBlocks TenBlocks() {
  HeapBlocks blocks;
  for (uint64_t begin = 1000; begin < 2000; begin += 100) blocks.Add({Address(begin), 64});
  return blocks;
}

TEST(HeapBlocks, ListsTheNeighboursOfTheBlockThatHoldsAnAccess) {
  const HeapBlocks blocks = TenBlocks();
  EXPECT_EQ(blocks.LiveAround(Bytes(1560, 4), 3),
            (std::vector{Bytes(1400, 64), Bytes(1500, 64), Bytes(1600, 64)}));
  EXPECT_EQ(blocks.LiveAround(Bytes(1900, 4), 2), (std::vector{Bytes(1800, 64), Bytes(1900, 64)}));
  EXPECT_EQ(blocks.LiveAround(Bytes(1000, 4), 99).size(), 10);
  EXPECT_TRUE(blocks.LiveAround(Bytes(1561, 4), 3).empty());
  EXPECT_TRUE(blocks.LiveAround(Bytes(996, 4), 3).empty());
}

TEST(HeapBlocks, KnowsWhatWasFreedSinceEvenIfItsMemoryIsReused) {
  HeapBlocks blocks = TenBlocks();
  blocks.Free(Address(1000), report::StackId::kNone);
  const size_t then = blocks.frees();
  blocks.Free(Address(1100), report::StackId::kNone);
  blocks.Add({Address(1100), 8});
  blocks.Add({Address(1200), 8});  // Its predecessor's free went unseen.
  EXPECT_EQ(blocks.FreedSince(then, Bytes(1060, 4)), std::nullopt);
  EXPECT_EQ(blocks.FreedSince(then, Bytes(1160, 4)), Bytes(1100, 64));
  EXPECT_EQ(blocks.FreedSince(then, Bytes(1260, 4)), Bytes(1200, 64));
  EXPECT_EQ(blocks.FreedSince(then, Bytes(1164, 4)), std::nullopt);
}

}  // namespace
}  // namespace cushadow::shadow
