#pragma once

#include <span>
#include <vector>

#include "sass/abi/twin_abi.h"

namespace cushadow::launch {

// A ring in host memory where one context's twins post accesses. Reading it needs no
// driver call, so it works after a fault and during exit. One reader at a time.
class Mailbox {
 public:
  explicit Mailbox(std::span<abi::Post, abi::kMailboxPosts> ring) : ring_(ring) {}

  // Appends the new posts. Returns false if some were overwritten before we read them.
  // A post that a kernel began and never finished holds up later ones, unless `last`.
  bool Collect(bool last, std::vector<abi::Post>& posts);
  // Whether any post that is not yet collected has begun to arrive.
  bool HasBacklog() const;

 private:
  const std::span<abi::Post, abi::kMailboxPosts> ring_;
  uint32_t collected_ = 0;
};

}  // namespace cushadow::launch
