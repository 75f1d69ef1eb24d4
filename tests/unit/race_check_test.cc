// Traces that the fake driver cannot make: other orders of warps, mbarriers and warpgroups.
#include "launch/blocks/race_check.h"

#include <gtest/gtest.h>

#include <cstring>

namespace cushadow::launch {
namespace {

using Event = sass::BlockEvent::Kind;

constexpr uint32_t kTile = 0x800, kFull = 0x400, kEmpty = 0x408, kOfOtherBlock = 1 << 24;

class TraceBuilder {
 public:
  TraceBuilder& Add(uint32_t thread, Event kind, uint32_t operand = 0, uint32_t data = 0) {
    const bool bulk = kind == Event::kBulkLoad || kind == Event::kBulkStore;
    sites_.push_back(
        {{}, {.kind = kind, .bytes = static_cast<uint8_t>(bulk ? 16 : 4), .has_size = bulk}});
    abi::TraceRecord record{static_cast<uint32_t>(sites_.size()), thread, operand};
    const std::array<uint32_t, 2> words{data, 4};
    std::memcpy(record.data.data(), words.data(), sizeof words);
    records_.push_back(record);
    return *this;
  }

  bool Races() const {
    return FindSharedRace({records_, sites_, {256, 1, 1}}, 0x1000, false).race.has_value();
  }

 private:
  std::vector<abi::TraceRecord> records_;
  std::vector<sass::TwinLayout::TracedSite> sites_;
};

TraceBuilder Loading() { return TraceBuilder().Add(200, Event::kBulkLoad, kTile, kFull); }

TraceBuilder Consumed() {
  return Loading().Add(0, Event::kPhaseSeen, kFull).Add(0, Event::kLoad, kTile);
}

TEST(RaceCheck, AWriteRacesWithAnAtomicWhateverCameBefore) {
  TraceBuilder counted;
  counted.Add(0, Event::kStore, kTile, 1).Add(0, Event::kAtomic, kTile);
  EXPECT_FALSE(TraceBuilder(counted).Add(0, Event::kStore, kTile, 2).Races());
  EXPECT_TRUE(counted.Add(64, Event::kStore, kTile, 2).Races());
}

TEST(RaceCheck, OnlyAWaitOnItsMbarrierFollowsABulkLoad) {
  EXPECT_FALSE(Consumed().Races());
  EXPECT_TRUE(Loading().Add(0, Event::kLoad, kTile + 60).Races());
  EXPECT_FALSE(Loading().Add(0, Event::kLoad, kTile + 64).Races());
  EXPECT_TRUE(Loading().Add(0, Event::kPhaseSeen, kEmpty).Add(0, Event::kLoad, kTile).Races());
  EXPECT_TRUE(Consumed().Add(64, Event::kLoad, kTile).Races());
}

TEST(RaceCheck, AStageIsRefilledOnlyAfterItsReaders) {
  const auto refill = [](TraceBuilder trace) {
    return trace.Add(200, Event::kPhaseSeen, kEmpty)
        .Add(200, Event::kBulkLoad, kTile, kFull)
        .Races();
  };
  EXPECT_TRUE(refill(Consumed()));
  EXPECT_FALSE(refill(Consumed().Add(0, Event::kMbarrierArrival, kEmpty)));
  EXPECT_FALSE(refill(Consumed().Add(0, Event::kMbarrierArrival, kEmpty | kOfOtherBlock)));
  EXPECT_TRUE(refill(Consumed().Add(64, Event::kMbarrierArrival, kEmpty)));
  EXPECT_FALSE(refill(Consumed()
                          .Add(0, Event::kGroupSync)
                          .Add(64, Event::kGroupSync)
                          .Add(64, Event::kMbarrierArrival, kEmpty)));
  EXPECT_TRUE(refill(Consumed()
                         .Add(0, Event::kGroupSync)
                         .Add(128, Event::kGroupSync)
                         .Add(128, Event::kMbarrierArrival, kEmpty)));
}

TEST(RaceCheck, TheSourceOfABulkStoreStaysUntilItsWait) {
  TraceBuilder stored;
  stored.Add(0, Event::kBulkStore, kTile).Add(0, Event::kBulkCommit);
  EXPECT_FALSE(TraceBuilder(stored).Add(0, Event::kLoad, kTile).Races());
  EXPECT_TRUE(TraceBuilder(stored).Add(0, Event::kStore, kTile, 1).Races());
  EXPECT_FALSE(stored.Add(0, Event::kAwaitBulk).Add(0, Event::kStore, kTile, 1).Races());
}

TEST(RaceCheck, AThreadsCopiesEndAtTheirMbarrier) {
  TraceBuilder copied;
  copied.Add(0, Event::kCopy, kTile);
  const auto read = [](TraceBuilder trace) {
    return trace.Add(64, Event::kPhaseSeen, kFull).Add(64, Event::kLoad, kTile).Races();
  };
  EXPECT_TRUE(read(TraceBuilder(copied).Add(0, Event::kMbarrierArrival, kFull)));
  EXPECT_FALSE(read(copied.Add(0, Event::kCopiesArrive, kFull)));
}

TEST(RaceCheck, AClustersBarrierOrdersOnlyWhatCameBeforeItsFirstWait) {
  TraceBuilder met;
  met.Add(0, Event::kStore, kTile, 1).Add(0, Event::kClusterWait);
  EXPECT_FALSE(TraceBuilder(met).Add(64, Event::kClusterWait).Add(64, Event::kLoad, kTile).Races());
  met.Add(0, Event::kStore, kTile, 2);
  EXPECT_TRUE(met.Add(64, Event::kClusterWait).Add(64, Event::kLoad, kTile).Races());
}

}  // namespace
}  // namespace cushadow::launch
