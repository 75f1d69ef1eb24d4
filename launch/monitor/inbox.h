#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "base/locks.h"
#include "launch/monitor/history.h"
#include "sass/abi/twin_abi.h"
#include "shadow/heap_blocks.h"

namespace cushadow::launch {

// Collects the posts of all contexts, and passes on only those that may be new findings.
// Thread-safe.
class Inbox {
 public:
  // For an access with abi::kOutsideHeap, the block that it was meant for.
  using HeapBlock = std::optional<shadow::HeapBlocks::Block>;
  using Visit =
      absl::FunctionRef<void(const abi::Post& post, int device,
                             const std::optional<PastLaunch>& launch, const HeapBlock& meant)>;

  // `last` is as in Mailbox::Collect.
  void Take(bool last, Visit visit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kFindings);

  // For an access that went ahead, and has turned out to be bad. The access counts as posted.
  void AddPost(const abi::Post& post, uint32_t flags = 0, const HeapBlock& meant = {});
  // The post's launch was counted as checked, and no longer is.
  void Retract(const abi::Post& post, const std::optional<PastLaunch>& launch,
               std::string_view reason);
  void NotePartlyChecked(const abi::Post& post, const std::optional<PastLaunch>& launch,
                         std::string_view reason);

 private:
  bool IsNewlyListed(const abi::Post& post, bool retracted);
  void Sort(const abi::Post& post, int device, const HeapBlock& meant, Visit visit)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kFindings);
  bool IsRepeat(const abi::Post& post, const PastLaunch& launch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(rank::kFindings);

  absl::flat_hash_set<size_t> handled_
      ABSL_GUARDED_BY(rank::kFindings);  // Hashes of posts that would give nothing new.

  Mutex<rank::kTable> mutex_;
  std::vector<std::pair<abi::Post, HeapBlock>> added_posts_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::tuple<uint64_t, uint64_t, bool>> listed_
      ABSL_GUARDED_BY(mutex_);  // Launches, their replays, and whether they were retracted.
};

Inbox& TheInbox();

}  // namespace cushadow::launch
