#include "interpose/free_hooks.h"

#include "interpose/lifetime.h"
#include "launch/driver/captures.h"
#include "launch/driver/idle_point.h"
#include "launch/driver/streams.h"
#include "launch/host_checks/bad_frees.h"
#include "launch/host_checks/quarantine_budget.h"
#include "launch/host_checks/reuse.h"
#include "launch/monitor/findings.h"
#include "launch/races/races.h"
#include "launch/values/values.h"
#include "shadow/map_view.h"
#include "shadow/quarantine.h"

namespace cushadow::interpose {
namespace {

using report::Memory;
using shadow::Block;
using shadow::MapView;

// The driver would take these, for the whole block.
bool IsBadUnbeknownToDriver(const Block& block, Address address) {
  if (block.state == Block::State::kQuarantined) return true;
  if (block.legal()) return false;
  MapView map;
  const shadow::Tensor* tensor = map.LegalTensor(address);
  return tensor != nullptr && tensor->freed_before_block;
}

// Such a stream may end with its context, before a late free.
bool IsOfGreenContext(CUstream stream) {
  CUcontext context = nullptr;
  CUSHADOW_DRIVER(cuStreamGetCtx)(stream, &context);
  return launch::AllContexts().WithoutGreen(context) != context;
}

// A pool's segments are given back on purpose, and its tensors had their own quarantine.
bool MayQuarantine(const FreeRequest& request, const Block& block) {
  if (block.begin != request.address || !block.whole() || block.source != Block::Source::kDriver ||
      Exiting())
    return false;
  if (request.stream)
    return block.memory == Memory::kPooled && request.stream != CU_STREAM_PER_THREAD &&
           !IsOfGreenContext(*request.stream);
  if (request.kind == Freeing::kHost) return block.memory == Memory::kPinned;
  return request.kind == Freeing::kDevice &&
         (block.memory == Memory::kDevice || block.memory == Memory::kManaged);
}

// The context that a free which is not in stream order waits for.
CUcontext ContextOf(const Block& block) {
  return static_cast<CUcontext>(const_cast<void*>(block.owner));
}

bool WaitAsFreeWould(CUcontext context) {
  const std::optional<launch::IdlePoint> idle = launch::IdlePoint::Of(context);
  return idle && idle->Await() == CUDA_SUCCESS;
}

class OneFree {
 public:
  explicit OneFree(const FreeRequest& request) : request_(request) {}

  // Returns the result if the driver is not to be called.
  std::optional<CUresult> Begin() {
    asked_ = shadow::Order().Now();
    {
      const MapView map;
      seen_ = map.epoch();
      block_ = map.BlockAround(request_.address);
    }
    if (!block_) return std::nullopt;
    if (block_->memory == Memory::kPinned) launch::NoteHostFree(block_->range());
    if (IsBadUnbeknownToDriver(*block_, request_.address)) {
      // Natively, the driver would refuse a second free itself.
      const bool refused = launch::ReportBadFree(request_.call, request_.address) ||
                           block_->state == Block::State::kQuarantined;
      judged_ = true;
      return refused ? std::optional(CUDA_ERROR_INVALID_VALUE) : std::nullopt;
    }
    if (block_->begin == request_.address) launch::ForgetValues(block_->range());
    if (!MayQuarantine(request_, *block_) || !QuarantineUnlessCapturing()) {
      if (block_->memory == Memory::kPooled && block_->begin == request_.address) EndUses();
      return std::nullopt;
    }
    launch::ReportRaces();
    launch::DrainPosts();
    return CUDA_SUCCESS;
  }

  void End(CUresult result) {
    if (!judged_) ReportIfRefused(result, request_.call, request_.address);
    if (result == CUDA_SUCCESS && !retired_) Retire();
    launch::ReportRaces();
    launch::DrainPosts();
  }

 private:
  // Once the driver has a pool's block, another thread may get and use it before the call returns.
  void EndUses() {
    if (retired_) return;
    if (!request_.stream && block_->owner != nullptr) launch::NoteIdle(ContextOf(*block_), asked_);
    if (block_->used_cross_stream) block_->freed_at = report::CaptureStack();
    launch::NoteFreed(*block_, request_.stream);
    uses_ended_ = true;
  }

  // The blocks that make room for one in stream order are freed on their streams, whoever has
  // those.
  bool QuarantineUnlessCapturing() {
    if (!request_.stream) return PutInQuarantine();
    bool kept = false;
    launch::AllCaptures().UnlessAny([&] { kept = PutInQuarantine(); });
    return kept;
  }

  // Returns whether other work may still be using it.
  bool Retire() {
    retired_ = true;
    if (!request_.stream && block_ && block_->owner != nullptr)
      launch::NoteIdle(ContextOf(*block_), asked_);
    const std::optional<Block> gone =
        shadow::Allocations().RemoveBlock(request_.address, seen_, report::CaptureStack());
    return gone && !uses_ended_ && launch::NoteFreed(*gone, request_.stream);
  }

  bool PutInQuarantine() {
    const uint64_t budget = launch::QuarantineBudget();
    const uint64_t bytes = block_->bytes + block_->padding;
    if (!shadow::FitsQuarantine(bytes, budget)) return false;
    Quarantined each{.address = request_.address,
                     .bytes = block_->bytes,
                     .padding = block_->padding,
                     .kind = request_.kind,
                     .is_plain = block_->memory == Memory::kDevice,
                     .context = ContextOf(*block_),
                     .stream = request_.stream,
                     .pool = block_->rights.pool};
    if (request_.stream) {
      const std::shared_ptr<launch::Context> context = launch::ContextOf(*request_.stream);
      if (context) each.context = context->handle();
    }
    if (each.context == nullptr || (!request_.stream && !WaitAsFreeWould(each.context)))
      return false;
    if (Retire()) return false;
    Block placeholder = *block_;
    placeholder.state = Block::State::kQuarantined;
    shadow::Allocations().AddBlock(placeholder);
    AddQuarantined(each, budget);
    return true;
  }

  const FreeRequest& request_;
  shadow::StreamOrder::Tick asked_ = 0;
  shadow::Epoch seen_ = 0;
  std::optional<Block> block_;
  bool judged_ = false;
  bool retired_ = false;
  bool uses_ended_ = false;
};

}  // namespace

CUresult Free(const FreeRequest& request, absl::FunctionRef<CUresult()> submit) {
  if (request.address == Address()) return submit();
  OneFree free(request);
  std::optional<CUresult> result;
  Guarded([&] { result = free.Begin(); });
  if (result) return *result;
  result = submit();
  Guarded([&] { free.End(*result); });
  return *result;
}

shadow::Epoch EpochNow() {
  shadow::Epoch now = 0;
  Guarded([&] { now = shadow::Allocations().Now(); });
  return now;
}

bool StillMapped(CUdeviceptr begin) {
  size_t bytes = 0;
  return CUSHADOW_DRIVER(cuMemGetAddressRange)(&begin, &bytes, begin) == CUDA_SUCCESS;
}

void ForgetBlock(Address begin, shadow::Epoch seen) {
  shadow::Allocations().RemoveBlock(begin, seen, report::CaptureStack());
}

void ForgetMappings(shadow::Range range, shadow::Epoch seen) {
  launch::ForgetValues(range);
  shadow::Allocations().Unmap(range, seen, report::CaptureStack());
}

void ReportIfRefused(CUresult result, std::string_view call, Address address) {
  if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)
    Guarded([&] { launch::ReportBadFree(call, address); });
}

}  // namespace cushadow::interpose
