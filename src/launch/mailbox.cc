#include "launch/mailbox.h"

#include <atomic>

namespace cushadow::launch {

bool Mailbox::Collect(bool last, std::vector<abi::Post>& posts) {
  bool whole = true;
  uint32_t next = collected_;
  for (uint32_t looked = 0; looked < abi::kMailboxPosts; ++looked, ++next) {
    abi::Post& post = memory()[next % abi::kMailboxPosts];
    const uint32_t ticket = std::atomic_ref(post.ticket).load(std::memory_order_acquire);
    const auto ahead = static_cast<int32_t>(ticket - (next + 1));
    if (ahead < 0 && !last) break;
    if (ahead < 0) continue;
    whole &= ahead == 0;
    posts.push_back(post);
    collected_ = ticket;
    next = ticket - 1;
  }
  return whole;
}

}  // namespace cushadow::launch
