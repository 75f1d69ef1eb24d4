// The bytes that one launch or copy is known to have touched. Only these can make a race certain.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "launch/twins/twin.h"
#include "report/finding.h"
#include "shadow/stream_order.h"

namespace cushadow::launch {

// How much of a kernel's operands is measured.
enum class Reach : uint8_t {
  kNone,
  kPrefix,  // The first kPrefixBytes from each pointer, exactly.
  kWhole,   // A sample of all.
};
inline constexpr int kPrefixGranuleBits = 2;
inline constexpr uint64_t kPrefixBytes = abi::kWitnessCells << kPrefixGranuleBits;

struct Evidence {
  struct CopySide {
    report::Runs runs;
    bool writes;
  };
  // One access of one thread.
  struct Touch {
    Address begin;
    uint32_t bytes;
    const sass::TwinLayout::SlowSite* site;
  };

  void AddSide(shadow::Range range, bool writes);

  shadow::Work work;
  report::ScopeId scope = report::ScopeId::kNone;
  shadow::StreamOrder::Mark mark;

  absl::InlinedVector<CopySide, 2> sides;

  std::shared_ptr<const Twin> twin;  // Null for a copy.
  Reach reach = Reach::kNone;
  std::vector<Touch> touches;  // By address.
  bool awaits_witnesses = false;
  bool wanted = false;  // A suspicion is waiting for its witnesses.
};

inline report::Actor ActorOf(const shadow::Work& work) {
  return {.kernel = work.kernel ? *work.kernel : "",
          .call = std::string(work.call),
          .device = work.device,
          .launched_at = work.queued_at,
          .captured_at = work.captured_at,
          .activity = work.activity};
}

// An access of each side to the same byte.
struct Clash {
  Address address;
  report::Access earlier, later;
};

// Within `range`. If the later is a `dependent` launch, only what it does before its wait counts,
// against what the earlier does after its trigger.
std::optional<Clash> FindClash(const Evidence& earlier, const Evidence& later, shadow::Range range,
                               bool dependent);

}  // namespace cushadow::launch
