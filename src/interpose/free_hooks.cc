#include "interpose/free_hooks.h"

#include "base/per_process.h"
#include "interpose/lifetime.h"
#include "launch/bad_frees.h"
#include "launch/quarantine_budget.h"
#include "launch/reuse.h"
#include "launch/streams.h"
#include "shadow/quarantine.h"

namespace cushadow::interpose {
namespace {

using report::Memory;
using shadow::Record;
using View = shadow::AllocationMap::View;

struct Held {
  uint64_t address;
  Freeing kind;
  CUcontext context;
  std::optional<CUstream> stream;
  const void* pool;
};

// Kept apart, since a free in stream order must not lead to one that waits for the device.
struct Quarantines {
  shadow::Quarantine<Held> waiting, in_order;
};

void Release(std::span<const Held> blocks) {
  for (const Held& held : blocks) {
    shadow::Allocations().RemoveBlock(held.address, UINT64_MAX, report::StackId::kNone);
    const launch::ScopedContext scope(held.context);
    if (held.stream) {
      CUSHADOW_DRIVER(cuMemFreeAsync)(held.address, *held.stream);
    } else if (held.kind == Freeing::kHost) {
      CUSHADOW_DRIVER(cuMemFreeHost)(reinterpret_cast<void*>(held.address));
    } else {
      CUSHADOW_DRIVER(cuMemFree)(held.address);
    }
  }
}

// The driver would take these, for the whole block.
bool IsBadUnbeknownToDriver(const Record& block, uint64_t address) {
  if (block.held) return true;
  if (!block.pool || block.open) return false;
  View map(shadow::Allocations());
  const Record* tensor = map.Owner(address);
  return tensor != nullptr && tensor->counted;
}

// A pool's segments are given back on purpose, and its tensors had their own quarantine.
bool MayHold(const FreeRequest& request, const Record& block) {
  if (block.begin != request.address || block.pool || block.of_graph || block.registered ||
      Exiting())
    return false;
  if (request.stream)
    return block.memory == Memory::kPooled && request.stream != CU_STREAM_PER_THREAD;
  if (request.kind == Freeing::kHost) return block.memory == Memory::kPinned;
  return request.kind == Freeing::kDevice &&
         (block.memory == Memory::kDevice || block.memory == Memory::kManaged);
}

// The context that a free which is not in stream order waits for.
CUcontext ContextOf(const Record& block) {
  return static_cast<CUcontext>(const_cast<void*>(block.owner));
}

bool WaitAsFreeWould(CUcontext context) {
  const launch::ScopedContext scope(context);
  return CUSHADOW_DRIVER(cuCtxSynchronize)() == CUDA_SUCCESS;
}

class OneFree {
 public:
  explicit OneFree(const FreeRequest& request) : request_(request) {}

  // Returns the result if the driver is not to be called.
  std::optional<CUresult> Begin() {
    asked_ = shadow::Order().Now();
    {
      const View map(shadow::Allocations());
      seen_ = map.epoch();
      block_ = map.Block(request_.address);
    }
    if (!block_) return std::nullopt;
    if (IsBadUnbeknownToDriver(*block_, request_.address)) {
      // Natively, the driver would refuse a second free itself.
      const bool refused = launch::ReportBadFree(request_.call, request_.address) || block_->held;
      judged_ = true;
      return refused ? std::optional(CUDA_ERROR_INVALID_VALUE) : std::nullopt;
    }
    return MayHold(request_, *block_) && Hold() ? std::optional(CUDA_SUCCESS) : std::nullopt;
  }

  void End(CUresult result) {
    if (!judged_) ReportIfRefused(result, request_.call, request_.address);
    if (result == CUDA_SUCCESS && !retired_) Retire();
    launch::TheMonitor().Drain();
  }

 private:
  // Returns whether other work may still be using it.
  bool Retire() {
    retired_ = true;
    if (!request_.stream && block_ && block_->owner != nullptr)
      launch::NoteIdle(ContextOf(*block_), asked_);
    const std::optional<Record> gone =
        shadow::Allocations().RemoveBlock(request_.address, seen_, report::CaptureStack());
    return gone && launch::NoteFreed(*gone, request_.stream);
  }

  bool Hold() {
    const uint64_t budget = launch::QuarantineBudget();
    const uint64_t bytes = block_->bytes + block_->padding;
    if (!shadow::FitsQuarantine(bytes, budget)) return false;
    Held held{request_.address, request_.kind, ContextOf(*block_), request_.stream,
              block_->rights.pool};
    if (request_.stream) {
      const std::shared_ptr<launch::Context> context = launch::ContextOf(*request_.stream);
      if (context) held.context = context->handle();
    }
    if (held.context == nullptr || (!request_.stream && !WaitAsFreeWould(held.context)))
      return false;
    if (Retire()) return false;
    Record placeholder = *block_;
    placeholder.pool = placeholder.held = true;
    shadow::Allocations().AddBlock(placeholder);
    Quarantines& all = PerProcess<Quarantines>();
    Release((request_.stream ? all.in_order : all.waiting).Hold(held, bytes, budget));
    launch::TheMonitor().Drain();
    return true;
  }

  const FreeRequest& request_;
  shadow::StreamOrder::Tick asked_ = 0;
  shadow::Epoch seen_ = 0;
  std::optional<Record> block_;
  bool judged_ = false;
  bool retired_ = false;
};

}  // namespace

CUresult Free(const FreeRequest& request, absl::FunctionRef<CUresult()> submit) {
  if (request.address == 0) return submit();
  OneFree free(request);
  std::optional<CUresult> result;
  launch::Guarded([&] { result = free.Begin(); });
  if (result) return *result;
  result = submit();
  launch::Guarded([&] { free.End(*result); });
  return *result;
}

// During a capture, a free would be captured or refused.
bool ReleaseHeld() {
  if (launch::AllContexts().capturing()) return false;
  Quarantines& all = PerProcess<Quarantines>();
  const auto in_order = all.in_order.TakeAll();
  const auto waiting = all.waiting.TakeAll();
  Release(in_order);
  Release(waiting);
  return !in_order.empty() || !waiting.empty();
}

void ReleaseHeldOf(CUstream stream) {
  Release(PerProcess<Quarantines>().in_order.TakeIf(
      [&](const Held& held) { return held.stream == stream; }));
}

void ReleaseHeldOf(CUmemoryPool pool) {
  if (launch::AllContexts().capturing()) return;
  Release(PerProcess<Quarantines>().in_order.TakeIf(
      [&](const Held& held) { return held.pool == pool; }));
}

shadow::Epoch EpochNow() {
  shadow::Epoch now = 0;
  launch::Guarded([&] { now = shadow::Allocations().Now(); });
  return now;
}

bool StillMapped(CUdeviceptr begin) {
  size_t bytes = 0;
  return CUSHADOW_DRIVER(cuMemGetAddressRange)(&begin, &bytes, begin) == CUDA_SUCCESS;
}

void ForgetBlock(uint64_t begin, shadow::Epoch seen) {
  shadow::Allocations().RemoveBlock(begin, seen, report::CaptureStack());
}

void ForgetMappings(shadow::Range range, shadow::Epoch seen) {
  shadow::Allocations().Unmap(range, seen, report::CaptureStack());
}

void ReportIfRefused(CUresult result, std::string_view call, uint64_t address) {
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)
    launch::Guarded([&] { launch::ReportBadFree(call, address); });
}

}  // namespace cushadow::interpose
