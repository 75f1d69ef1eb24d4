#include "interpose/quarantined_blocks.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "base/per_process.h"
#include "launch/driver/captures.h"
#include "launch/driver/context.h"
#include "launch/driver/driver.h"
#include "shadow/allocation_map.h"
#include "shadow/quarantine.h"

namespace cushadow::interpose {
namespace {

using Blocks = shadow::Quarantine<Quarantined>;

struct Quarantines {
  // Kept apart, since a free in stream order must not lead to one that waits for the device.
  Blocks waiting, in_order;
  Blocks served;  // Have left `waiting`, and may be handed out again.
};

constexpr uint64_t kServedBudget = 16 << 20;

constinit std::atomic<bool> told_apart{false};

// Natively, a block that is smaller than a page of the driver's keeps going to the same gap. Blocks
// that queue up in quarantine fill pages, which take the driver some 50 times as long to make.
bool IsWorthKeeping(uint64_t bytes) {
  return bytes >= (128 << 10) && bytes < (2 << 20) && !told_apart.load(std::memory_order_relaxed);
}

void RemoveFromMap(const Quarantined& block) {
  shadow::Allocations().RemoveBlock(block.address, UINT64_MAX, report::StackId::kNone);
}

void Release(std::span<const Quarantined> blocks) {
  for (const Quarantined& each : blocks) {
    RemoveFromMap(each);
    const launch::ScopedContext scope(each.context);
    if (each.stream) {
      CUSHADOW_DRIVER(cuMemFreeAsync)(each.address.word(), *each.stream);
    } else if (each.kind == Freeing::kHost) {
      CUSHADOW_DRIVER(cuMemFreeHost)(each.address.pointer());
    } else {
      CUSHADOW_DRIVER(cuMemFree)(each.address.word());
    }
  }
}

}  // namespace

void AddQuarantined(const Quarantined& block, uint64_t budget) {
  Quarantines& all = PerProcess<Quarantines>();
  for (const Quarantined& each : (block.stream ? all.in_order : all.waiting)
                                     .Add(block, block.bytes + block.padding, budget)) {
    if (each.is_plain && IsWorthKeeping(each.bytes)) {
      Release(all.served.Add(each, each.bytes, std::min(budget, kServedBudget)));
    } else {
      Release({&each, 1});
    }
  }
}

// During a capture, the driver may refuse an allocation.
std::optional<Address> TakeServedBlock(uint64_t bytes, uint64_t padding) {
  if (!IsWorthKeeping(bytes) || launch::AllCaptures().any()) return std::nullopt;
  const std::shared_ptr<launch::Context> context = launch::AllContexts().Current();
  if (!context) return std::nullopt;
  bool found = false;
  const Blocks::Released taken =
      PerProcess<Quarantines>().served.TakeIf([&](const Quarantined& each) {
        return each.bytes == bytes && each.padding == padding &&
               each.context == context->handle() && !std::exchange(found, true);
      });
  if (taken.empty()) return std::nullopt;
  RemoveFromMap(taken.front());
  return taken.front().address;
}

void NoteBlocksAreToldApart() { told_apart = true; }

// During a capture, a free would be captured or refused.
bool ReleaseQuarantined() {
  Quarantines& all = PerProcess<Quarantines>();
  Blocks::Released in_order;
  if (!launch::AllCaptures().UnlessAny([&] { Release(in_order = all.in_order.TakeAll()); }))
    return false;
  const Blocks::Released waiting = all.waiting.TakeAll();
  const Blocks::Released served = all.served.TakeAll();
  Release(waiting);
  Release(served);
  return !in_order.empty() || !waiting.empty() || !served.empty();
}

void ReleaseQuarantinedOf(CUstream stream) {
  Release(PerProcess<Quarantines>().in_order.TakeIf(
      [&](const Quarantined& each) { return each.stream == stream; }));
}

void ReleaseQuarantinedOf(CUmemoryPool pool) {
  launch::AllCaptures().UnlessAny([&] {
    Release(PerProcess<Quarantines>().in_order.TakeIf(
        [&](const Quarantined& each) { return each.pool == pool; }));
  });
}

void ForgetQuarantinedOf(CUcontext context) {
  Quarantines& all = PerProcess<Quarantines>();
  for (Blocks* blocks : {&all.waiting, &all.in_order, &all.served})
    blocks->TakeIf([&](const Quarantined& each) { return each.context == context; });
}

}  // namespace cushadow::interpose
