// Holds views, which are computed from strides, against plain sets of bytes.

#include "report/view.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "report/elements.h"
#include "shadow/call_views.h"

namespace cushadow::report {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Address kStorageBegin(uint64_t{1} << 40);
constexpr int64_t kStorageBytes = 4 * 6 * 6 * 6;
constexpr shadow::Range kStorage{kStorageBegin, kStorageBegin + kStorageBytes};

View Floats(Numbers sizes, Numbers strides) {
  return {.data = kStorageBegin, .shape = {"float32", 4, std::move(sizes), std::move(strides)}};
}

// A slice of a cube of 6, with steps, flips, expansions and its axes in any order.
View RandomSlice(std::mt19937& random) {
  View view = Floats({}, {});
  std::array<int64_t, 3> pitches = {36, 6, 1};
  std::shuffle(pitches.begin(), pitches.end(), random);
  for (const int64_t pitch : pitches) {
    const auto first = static_cast<int64_t>(random() % 6);
    const auto step = static_cast<int64_t>(random() % 5) - 2;
    const int64_t room = step == 0 ? 3 : (step > 0 ? 5 - first : first) / std::abs(step) + 1;
    view.data = view.data + 4 * first * pitch;
    view.shape.sizes.push_back(1 + static_cast<int64_t>(random() % room));
    view.shape.strides.push_back(step * pitch);
  }
  return view;
}

Address ElementAt(const View& view, const Numbers& index) {
  Address address = view.data;
  for (size_t i = 0; i < index.size(); ++i)
    address = address + 4 * index[i] * view.shape.strides[i];
  return address;
}

void AddBytes(const View& view, std::set<Address>& bytes) {
  const Numbers& sizes = view.shape.sizes;
  for (int64_t n = 0; n < view.shape.Elements(); ++n) {
    const Numbers index = {n % sizes[0], n / sizes[0] % sizes[1], n / sizes[0] / sizes[1]};
    for (int byte = 0; byte < 4; ++byte) bytes.insert(ElementAt(view, index) + byte);
  }
}

TEST(Views, AdmitExactlyTheBytesOfTheirElements) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    shadow::Call call;
    std::set<Address> bytes;
    for (unsigned i = 0; i <= seed % 3; ++i)
      AddBytes(call.views.emplace_back(RandomSlice(random)), bytes);
    const shadow::StorageViews views = shadow::StorageViews::Of(call, kStorage).value();
    std::set<Address> listed;
    for (const shadow::Range& range : views.Listed(kStorage.begin, 1000)) {
      for (Address at = range.begin; at < range.end; at = at + 1) listed.insert(at);
    }
    ASSERT_EQ(listed, bytes) << "seed " << seed;
    for (Address at = kStorage.begin; at < kStorage.end; at = at + 4) {
      const bool first = bytes.contains(at);
      const bool second = bytes.contains(at + 4);
      ASSERT_EQ(views.Touches({at, at + 8}), first || second) << "seed " << seed;
      const std::optional<shadow::Range> outside = views.FirstOutside({at, at + 8});
      ASSERT_EQ(outside.has_value(), !first || !second) << "seed " << seed;
      ASSERT_TRUE(!outside || outside->begin == at + (first ? 4 : 0)) << "seed " << seed;
    }
  }
}

TEST(Views, BoundNothingWhereTheCallMayUseTheStorage) {
  const View part = Floats({4}, {1});
  EXPECT_TRUE(shadow::StorageViews::Of({.views = {part}}, kStorage));
  EXPECT_FALSE(shadow::StorageViews::Of({.views = {part}, .complete = false}, kStorage));
  EXPECT_FALSE(shadow::StorageViews::Of({{part}, {kStorageBegin + 100}}, kStorage));
  EXPECT_FALSE(shadow::StorageViews::Of({.views = {part, Floats({0}, {1})}}, kStorage));
}

TEST(Views, HaveAMiddleThatLeavesOutTheFirstGapAndTheEnds) {
  const auto views = shadow::StorageViews::Of({.views = {Floats({8, 2}, {6, 1})}}, kStorage);
  const shadow::Range hull = views.value().HullAround(kStorageBegin).value();
  EXPECT_EQ(views->MiddleOf(hull, 4), (shadow::Range{kStorageBegin + 24, kStorageBegin + 172}));
  EXPECT_EQ(views->MiddleOf(hull, 40), (shadow::Range{kStorageBegin + 40, kStorageBegin + 136}));
  EXPECT_FALSE(views->MiddleOf(hull, 88));
}

TEST(Views, CountTheGapsOfInterleavedAxesAsTheirOwn) {
  const Runs runs(Floats({3, 3}, {3, 2}));
  for (int element = 0; element <= 10; ++element)
    EXPECT_TRUE(runs.Hold(kStorageBegin + 4 * element)) << element;
  EXPECT_FALSE(runs.Hold(kStorageBegin + 44));
}

TEST(Elements, HaveAnIndexThatLeadsBackToTheAddress) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const View view = RandomSlice(random);
    std::set<Address> bytes;
    AddBytes(view, bytes);
    for (Address at = kStorage.begin - 64; at < kStorage.end + 64; at = at + 4) {
      const std::optional<Numbers> index = IndexAt(view, at);
      ASSERT_TRUE(!index || ElementAt(view, *index) == at) << "seed " << seed;
      bool within = index.has_value();
      for (size_t i = 0; within && i < 3; ++i)
        within = (*index)[i] >= 0 && (*index)[i] < view.shape.sizes[i];
      const bool single = view.shape.strides == Numbers(3) || Runs(view).count() == 1;
      ASSERT_TRUE(within == bytes.contains(at) || (single && !index)) << "seed " << seed;
    }
  }
}

TEST(Elements, ShowAnOffsetThatWrapped) {
  const View large = Floats({3, int64_t{1} << 30}, {int64_t{1} << 30, 1});
  EXPECT_THAT(Observations(large, kStorageBegin - (int64_t{4} << 31) + 20),
              ElementsAre(HasSubstr("element [2, 5] less 2^32 elements")));
  EXPECT_THAT(Observations(large, kStorageBegin - (int64_t{1} << 31)),
              ElementsAre(HasSubstr("2^32")));
  EXPECT_THAT(Observations(Floats({3, 8}, {8, 1}), kStorageBegin - (int64_t{4} << 31)),
              ElementsAre(HasSubstr("the offset is negative")));
}

TEST(Elements, SayNothingOfAPlainOverrun) {
  EXPECT_THAT(Observations(Floats({3, 8}, {8, 1}), kStorageBegin + 96), IsEmpty());
  EXPECT_THAT(Observations(Floats({3, 8}, {16, 1}), kStorageBegin + 32),
              ElementsAre(HasSubstr("its strides are [16, 1]")));
}

}  // namespace
}  // namespace cushadow::report
