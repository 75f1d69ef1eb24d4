#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <tuple>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "frameworks/torch_blocks.h"

namespace cushadow::frameworks {

// The latest frees of PyTorch's tensors, and the blocks that we hold because they lie in one.
// Thread-safe. The caller releases what it gets back.
class TorchQuarantine {
 public:
  using Released = absl::InlinedVector<DataPtr, 4>;

  // Blocks of one kind can stand in for each other: size in granules, stream and device.
  using Kind = std::tuple<uint64_t, CUstream, int>;
  static Kind KindOf(const TorchBlock& block, uint64_t asked, CUstream stream);

  void NoteFree(shadow::Range range);

  // Forgets the frees in the range. If there were any, returns how far they go on after it.
  std::optional<uint64_t> TakeFrees(shadow::Range range, uint64_t enough = 0);

  // Holds `block` in place of one that has been held for long enough, if there is one. That saves
  // a free and an allocation.
  bool Exchange(const Kind& kind, TorchBlock& block, uint64_t budget);

  Released Hold(const Kind& kind, const TorchBlock& block, uint64_t budget);
  Released TakeAll();
  bool empty() const { return !used_.load(std::memory_order_relaxed); }

 private:
  struct Free {
    uint64_t end;
    uint64_t number;
  };
  struct Held {
    DataPtr pointer;
    uint64_t bytes;
    uint64_t frees_before;
    uint64_t freed_bytes_before;
  };
  // Of small or of large blocks.
  struct Share {
    absl::flat_hash_map<Kind, absl::InlinedVector<Held, 1>> kinds;  // Oldest first.
    uint64_t bytes = 0;
    uint64_t count = 0;
    uint64_t freed_bytes = 0;
  };

  bool Cut(shadow::Range range);
  Share& ShareOf(uint64_t bytes);

  std::mutex mutex_;
  absl::btree_map<uint64_t, Free> frees_;
  uint64_t free_count_ = 0;
  std::array<Share, 2> shares_;
  std::atomic<bool> used_{false};
};

}  // namespace cushadow::frameworks
