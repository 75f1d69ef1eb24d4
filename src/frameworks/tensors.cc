#include "frameworks/tensors.h"

#include "base/options.h"
#include "launch/context.h"
#include "launch/reuse.h"
#include "launch/streams.h"

namespace cushadow::frameworks {
namespace {

report::StackId Here(report::NativeDepth depth) {
  static const bool watching = ProcessOptions().watching();
  return watching ? report::CaptureOuterStack(depth) : report::CaptureStack(depth);
}

}  // namespace

shadow::Record NewTensor(const void* data, uint64_t bytes, uint64_t block_bytes,
                         std::optional<CUstream> stream) {
  shadow::Allocations().PrefetchTensor(reinterpret_cast<uint64_t>(data));
  shadow::Record tensor{{.begin = reinterpret_cast<uint64_t>(data),
                         .bytes = bytes,
                         .allocated_at = Here(report::NativeDepth::kShallow)},
                        block_bytes - bytes};
  tensor.private_pool = tensor.open = launch::AllContexts().capturing();
  if (stream) tensor.home = launch::HomeOf(*stream);
  return tensor;
}

std::optional<FreedTensor> FreeTensor(const void* data) {
  shadow::Allocations().PrefetchTensor(reinterpret_cast<uint64_t>(data));
  const std::optional<shadow::Record> gone = shadow::Allocations().RemoveTensor(
      reinterpret_cast<uint64_t>(data), Here(report::NativeDepth::kBrief));
  if (!gone) return std::nullopt;
  const bool in_use = launch::NoteFreed(*gone, std::nullopt);
  return FreedTensor{*gone, !in_use && !gone->private_pool && !gone->open};
}

}  // namespace cushadow::frameworks
