// What include/cushadow.h calls.

#include "frameworks/tensors.h"
#include "launch/bad_frees.h"
#include "launch/guarded.h"
#include "launch/reuse.h"
#include "report/notice.h"

namespace cushadow::frameworks {
namespace {

void Declare(const void* address, size_t bytes, std::optional<CUstream> stream) {
  if (bytes == 0) return;
  // Its next owner may be any stream.
  const shadow::Record block = NewTensor(address, bytes, bytes, std::nullopt);
  if (stream) {
    launch::CheckReissue({block.begin, block.end()}, stream);
  } else {
    launch::ForgetUses({block.begin, block.end()});
  }
  if (!shadow::Allocations().AddTensor(block))
    report::Notice("a declared block is ignored, since it does not lie within one CUDA allocation");
}

void Withdraw(const void* address) {
  const auto begin = reinterpret_cast<uint64_t>(address);
  if (address == nullptr || FreeTensor(address)) return;
  const std::optional<shadow::Record> around =
      shadow::AllocationMap::View(shadow::Allocations()).Block(begin);
  if (around && around->pool) launch::ReportBadFree("cushadow_freed", begin);
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void cushadow_on_allocate(const void* address, size_t bytes,
                                                         CUstream /*unused*/) {
  launch::Guarded([&] { Declare(address, bytes, std::nullopt); });
}

[[gnu::visibility("default")]] void cushadow_on_allocate_for_stream(const void* address,
                                                                    size_t bytes, CUstream stream) {
  launch::Guarded([&] { Declare(address, bytes, stream); });
}

[[gnu::visibility("default")]] void cushadow_on_free(const void* address, size_t /*unused*/,
                                                     CUstream /*unused*/) {
  launch::Guarded([&] { Withdraw(address); });
}
}

}  // namespace cushadow::frameworks
