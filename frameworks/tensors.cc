#include "frameworks/tensors.h"

#include "base/options.h"
#include "frameworks/torch_operators.h"
#include "frameworks/torch_shapes.h"
#include "launch/driver/captures.h"
#include "launch/driver/context.h"
#include "launch/driver/streams.h"
#include "launch/graphs/captured_tensors.h"
#include "launch/host_checks/reuse.h"
#include "launch/values/values.h"

namespace cushadow::frameworks {
namespace {

report::StackId Here(report::NativeDepth depth) {
  static const bool watching = ProcessOptions().watching();
  return watching ? report::CaptureOuterStack(depth) : report::CaptureStack(depth);
}

}  // namespace

shadow::Tensor NewTensor(const void* data, uint64_t bytes, uint64_t block_bytes,
                         std::optional<CUstream> stream) {
  shadow::Allocations().PrefetchTensor(Address(data));
  shadow::Tensor tensor(
      {.begin = Address(data), .bytes = bytes, .allocated_at = Here(report::NativeDepth::kShallow)},
      block_bytes - bytes);
  tensor.shape = ShapeBeingMade(bytes);
  tensor.captured = stream ? launch::CapturedGraph(*stream) != nullptr
                           : launch::AllCaptures().HasOneOfThisThread();
  if (stream) tensor.pool_stream = launch::StreamKeyOf(*stream);
  return tensor;
}

void NoteUnwritten(const shadow::Tensor& tensor, std::optional<CUstream> stream) {
  if (!launch::FollowsValues()) return;
  const std::optional<shadow::Block> block = shadow::MapView().BlockAround(tensor.begin);
  if (stream && block && block->memory != report::Memory::kManaged && !tensor.captured)
    return OperatorWritesItsTensors() ? launch::PoisonOutput(tensor.range(), *stream)
                                      : launch::PoisonFresh(tensor.range(), stream);
  launch::ForgetValues(tensor.range());
  if (stream && tensor.captured) launch::NoteCapturedTensor(launch::CapturedGraph(*stream), tensor);
}

std::optional<FreedTensor> FreeTensor(const void* data) {
  shadow::Allocations().PrefetchTensor(Address(data));
  const std::optional<shadow::Tensor> gone =
      shadow::Allocations().RemoveTensor(Address(data), Here(report::NativeDepth::kBrief));
  if (!gone) return std::nullopt;
  if (launch::FollowsValues()) {
    launch::ForgetValues(gone->range());
    if (gone->captured) launch::NoteCapturedTensorFreed(gone->begin);
  }
  const bool in_use = launch::NoteFreed(*gone, std::nullopt);
  return FreedTensor{*gone,
                     !in_use && gone->state == shadow::Tensor::State::kInPool && !gone->captured};
}

}  // namespace cushadow::frameworks
