#include "launch/driver/mailbox.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace cushadow::launch {
namespace {

// Returns whether the copy is whole.
bool Copy(abi::Post& shared, abi::Post& copy) {
  constexpr size_t kSealed = offsetof(abi::Post, seal) / sizeof(uint32_t);
  std::array<uint32_t, kSealed + 1> words{};
  uint32_t sum = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    words[i] =
        std::atomic_ref(reinterpret_cast<uint32_t*>(&shared)[i]).load(std::memory_order_acquire);
    if (i < kSealed) sum += words[i] * abi::SealFactor(i * sizeof(uint32_t));
  }
  std::memcpy(&copy, words.data(), sizeof words);
  return sum == copy.seal;
}

}  // namespace

bool Mailbox::Collect(bool last, std::vector<abi::Post>& posts) {
  bool whole = true;
  uint32_t next = collected_;
  for (uint32_t looked = 0; looked < abi::kMailboxPosts; ++looked, ++next) {
    abi::Post& shared = ring_[next % abi::kMailboxPosts];
    const uint32_t ticket = std::atomic_ref(shared.ticket).load(std::memory_order_acquire);
    const auto ahead = static_cast<int32_t>(ticket - (next + 1));
    if (ahead < 0 && !last) break;
    if (ahead < 0) continue;
    abi::Post post{};
    const bool sealed = Copy(shared, post) && post.ticket == ticket;
    if (!sealed && ahead == 0 && !last) break;
    whole &= sealed && ahead == 0;
    if (sealed) posts.push_back(post);
    collected_ = ticket;
    next = ticket - 1;
  }
  return whole;
}

bool Mailbox::HasBacklog() const {
  return std::ranges::any_of(ring_, [&](abi::Post& each) {
    const uint32_t ticket = std::atomic_ref(each.ticket).load(std::memory_order_acquire);
    return static_cast<int32_t>(ticket - collected_) > 0;
  });
}

}  // namespace cushadow::launch
