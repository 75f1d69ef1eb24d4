// NCCL's kernels load their pointers from memory, but its calls say exactly which bytes they use.
// Those bytes count as used by the launch that the call makes.
#pragma once

#include <cuda.h>

#include <string_view>
#include <vector>

#include "launch/races/evidence.h"
#include "launch/races/footprint.h"

namespace cushadow::launch {

// What one launch does for the calls that came before it.
struct CollectiveUses {
  Footprint footprint;
  Evidence evidence;  // With its sides and call.
};

// Of one thread, from its outermost call of NCCL or the start of a group to their end.
class OpenCollectives {
 public:
  enum class Scope : uint8_t { kGroup, kCall };

  static void Enter(Scope scope);
  static void Leave(Scope scope);
  // Null outside.
  static OpenCollectives* OfThisThread() { return current_; }

  // Whether a launch now is NCCL's, for several ranks. A group may hold the program's own too.
  bool launches() const { return calls_ != 0 && !alone_; }
  void NoteRanks(int ranks) { alone_ &= ranks == 1; }

  // `call` is a literal.
  void Add(std::string_view call, CUstream stream, shadow::Range range, bool writes);
  // For a launch on the stream. A later one gets only what was added since.
  CollectiveUses Take(CUstream stream);

 private:
  struct Buffer {
    std::string_view call;
    CUstream stream;
    shadow::Range range;
    bool writes;
  };

  static inline constinit thread_local OpenCollectives* current_ = nullptr;

  int groups_ = 0;
  int calls_ = 0;
  bool alone_ = true;
  std::vector<Buffer> buffers_;
};

}  // namespace cushadow::launch
