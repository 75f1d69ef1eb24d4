#include "launch/coverage/sampler.h"

#include <algorithm>
#include <random>

#include "absl/hash/hash.h"
#include "base/per_process.h"
#include "launch/driver/stamps.h"

namespace cushadow::launch {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxKinds = 1 << 16;
constexpr size_t kMaxTimed = 1024;
constexpr uint8_t kMaxVariants = 8;  // Scalars that keep changing are counters, rates or seeds.
constexpr uint8_t kTimings = 4;
constexpr Sampler::Nanoseconds kSavingTime = 250ms;  // The budget of any earlier time lapses.

}  // namespace

Sampler::Sampler(double percent)
    : share_(percent / 100),
      most_credit_(static_cast<int64_t>(share_ * kSavingTime.count())),
      credit_(most_credit_) {}

// The chance falls with the credit, which spreads the samples over all launches.
bool Sampler::Draw() {
  static thread_local std::minstd_rand random(
      std::chrono::steady_clock::now().time_since_epoch().count());
  const double level = static_cast<double>(random()) / std::minstd_rand::modulus;
  return level * static_cast<double>(most_credit_) <
         static_cast<double>(credit_.load(std::memory_order_relaxed));
}

Sampler::Nanoseconds Sampler::CostOf(const Kind& kind) const {
  int64_t cost = kind.bare_times != 0 ? kind.bare / 4 : 0;
  if (kind.checked_times != 0)
    cost = kind.bare_times != 0 ? int64_t{kind.checked} - kind.bare : kind.checked / 4;
  // A single timing may include a pause of the program's.
  if (kind.checked_times <= 1) cost = std::min(cost, most_credit_);
  return Nanoseconds(std::max<int64_t>(cost, 0));
}

Sampler::Choice Sampler::Choose(uint64_t shape, uint64_t scalars, bool suspect) {
  if (suspect) return {};
  uint64_t key = absl::Hash<std::pair<uint64_t, uint64_t>>()({shape, scalars});
  const Lock lock(mutex_);
  auto known = kinds_.find(key);
  if (known == kinds_.end()) {
    if (kinds_.size() >= kMaxKinds) kinds_.clear();
    known = kinds_.try_emplace(shape).first;
    if (known->second.variants < kMaxVariants) {
      ++known->second.variants;
      kinds_.try_emplace(key);
      return {};
    }
    key = shape;
  }
  const Kind& kind = known->second;
  const bool check = Draw();
  if (check) Pay(CostOf(kind));
  return {check, check, (check ? kind.checked_times : kind.bare_times) < kTimings ? key : 0};
}

void Sampler::Time(const Choice& choice, uint64_t id) {
  if (choice.to_time == 0) return;
  const Lock lock(mutex_);
  if (timed_.size() == kMaxTimed) timed_.pop_front();
  timed_.push_back({choice, id});
}

void Sampler::Learn(const Choice& choice, uint64_t nanoseconds) {
  const auto known = kinds_.find(choice.to_time);
  if (known == kinds_.end()) return;
  uint32_t& best = choice.check ? known->second.checked : known->second.bare;
  uint8_t& times = choice.check ? known->second.checked_times : known->second.bare_times;
  best = std::min<uint64_t>(best, nanoseconds);
  times = std::min<int>(times + 1, kTimings);
}

void Sampler::NotePassed(Nanoseconds time) {
  const auto earned = static_cast<int64_t>(share_ * static_cast<double>(time.count()));
  credit_ += std::min(earned, most_credit_ - credit_);
  const Stamps& stamps = AllStamps();
  const Lock lock(mutex_);
  std::erase_if(timed_, [&](const Timed& each) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const uint64_t began = stamps.Read(Stamps::OfLaunch(each.id));
    const uint64_t next = stamps.Read(Stamps::OfLaunch(each.id + 1));
    if (began > 1 && next > began) Learn(each.choice, next - began);
    return next != 0;
  });
}

Sampler& TheSampler() { return PerProcess<Sampler>(); }

}  // namespace cushadow::launch
