// Frees of the driver's memory: the bad ones are reported, and the good ones may be delayed.
#pragma once

#include <optional>
#include <string_view>

#include "interpose/hook.h"
#include "interpose/quarantined_blocks.h"
#include "report/finding.h"
#include "shadow/map_view.h"

namespace cushadow::interpose {

struct FreeRequest {
  Freeing kind;
  std::string_view call;
  Address address;
  std::optional<CUstream> stream;  // If it is in stream order.
};

CUresult Free(const FreeRequest& request, absl::FunctionRef<CUresult()> submit);

shadow::Epoch EpochNow();
bool StillMapped(CUdeviceptr begin);
void ForgetBlock(Address begin, shadow::Epoch seen);
void ForgetMappings(shadow::Range range, shadow::Epoch seen);
void ReportIfRefused(CUresult result, std::string_view call, Address address);

template <Freeing Kind>
inline constexpr auto kFree = [](auto real, auto begin, auto... stream) {
  FreeRequest request{Kind, CallName(real), Address(begin)};
  ((request.stream = ExplicitStream(real, stream)), ...);
  return Free(request, [&] { return real(begin, stream...); });
};

// For a free that has been made already.
inline constexpr auto kForget = [](auto real, auto begin, auto... rest) {
  return IfSucceeded(real(begin, rest...), [&] { ForgetBlock(Address(begin), EpochNow()); });
};

// Each opening of one handle gives the same address, and needs its own closing.
inline constexpr auto kCloseImport = [](auto real, CUdeviceptr begin) {
  const shadow::Epoch seen = EpochNow();
  const CUresult result = real(begin);
  ReportIfRefused(result, CallName(real), Address(begin));
  return IfSucceeded(result, [&] {
    if (!StillMapped(begin)) ForgetBlock(Address(begin), seen);
  });
};

inline constexpr auto kUnmap = [](auto real, CUdeviceptr begin, size_t bytes) {
  const shadow::Epoch seen = EpochNow();
  const CUresult result = real(begin, bytes);
  ReportIfRefused(result, CallName(real), Address(begin));
  return IfSucceeded(result, [&] { ForgetMappings(RangeOf(begin, bytes), seen); });
};

inline constexpr auto kTrimPool = [](auto real, CUmemoryPool pool, size_t kept) {
  Guarded([&] { ReleaseQuarantinedOf(pool); });
  return real(pool, kept);
};

inline constexpr auto kDestroyPool = [](auto real, CUmemoryPool pool) {
  Guarded([&] { ReleaseQuarantinedOf(pool); });
  return IfSucceeded(real(pool), [&] {
    shadow::Allocations().ChangeGrants([&](shadow::Grants& grants) { grants.ForgetPool(pool); });
    shadow::MapView().ResetPeakOf(pool);
  });
};

}  // namespace cushadow::interpose
