// The bounds of memory from malloc and new in a kernel. Twins post their calls (sass::HeapCalls),
// and ask about accesses as about any memory that is not in the map.
#pragma once

#include <optional>
#include <vector>

#include "launch/driver/context.h"
#include "report/finding.h"
#include "shadow/heap_blocks.h"

namespace cushadow::launch {

inline constexpr std::string_view kHeapHasNoBounds =
    "its accesses to memory from malloc in a kernel have no bounds";

// One context's. Only the thread that answers questions uses it.
class DeviceHeap {
 public:
  struct Ruling {
    std::vector<shadow::Range> legal;  // If empty, the access is bad or cannot be judged.
    bool bad = false;
    std::optional<shadow::HeapBlocks::Block> meant;
  };

  // Returns whether there were new ones.
  bool ReadCalls(Context& context);

  // `answered` is kept for the question's class and launch: HeapBlocks::frees at its first answer.
  Ruling Rule(shadow::Range access, std::optional<size_t>& answered, Context& context);

 private:
  static constexpr int kMostCredit = 4096;

  Ruling Judge(shadow::Range access, std::optional<size_t> answered, Context& context);

  shadow::HeapBlocks blocks_;
  bool has_all_calls_ = true;
  // Questions that may be asked beyond each first one, which bounds the time that kernels wait.
  int credit_ = kMostCredit;
};

// Whether each kernel that may have called malloc so far was a twin that posts its calls.
bool AllMallocsWerePosted();

// Not even the driver tells where the heap lies, nor the buffers for the arguments of a launch by a
// kernel. This is the unknown memory around an address that may be in either.
std::optional<shadow::Range> UnknownMemoryAround(Address address);

}  // namespace cushadow::launch
