#include "launch/coverage/coverage.h"

#include <algorithm>
#include <tuple>

#include "base/guarded.h"
#include "base/locks.h"
#include "report/stacks/symbols.h"
#include "report/summary.h"

namespace cushadow::launch {
namespace {

// A program may make ever new kernels.
constexpr size_t kMaxNames = 4096;
constexpr std::string_view kOtherKernels = "(other kernels)";

}  // namespace

void Coverage::CountUnchecked(std::string_view kernel, std::string_view reason,
                              int64_t launches) noexcept {
  try {
    const Lock lock(mutex_);
    if (unchecked_.size() >= kMaxNames && !unchecked_.contains(kernel)) kernel = kOtherKernels;
    unchecked_[kernel][reason] += launches;
  } catch (const std::exception&) {
    MarkIncomplete();
  }
}

void Coverage::CountPartlyChecked(std::string_view kernel, std::string_view reason,
                                  int64_t launches) {
  const Lock lock(mutex_);
  const bool listed = partly_checked_.size() < kMaxNames || partly_checked_.contains(kernel);
  partly_checked_[listed ? kernel : kOtherKernels][reason] += launches;
}

bool Coverage::AllChecked() {
  const Lock lock(mutex_);
  return !incomplete_ && unchecked_.empty() &&
         std::ranges::all_of(left_out_, [](const auto& each) { return each.second == 0; });
}

std::atomic<int64_t>& Coverage::LeftOut(const std::string& kernel, std::string_view reason) {
  const Lock lock(mutex_);
  const bool listed = left_out_.size() < kMaxNames || left_out_.contains({kernel, reason});
  return left_out_[{listed ? kernel : std::string(kOtherKernels), reason}];
}

void Coverage::NoteFallback(const std::string& reason) {
  const Lock lock(mutex_);
  fallbacks_.insert(reason);
}

void Coverage::NoteShrunk(const std::string& kernel, bool noticed) {
  const Lock lock(mutex_);
  shrunk_[kernel] |= noticed;
}

bool Coverage::Noticed(const std::string& kernel) {
  const Lock lock(mutex_);
  const auto known = shrunk_.find(kernel);
  return known != shrunk_.end() && known->second;
}

report::Summary Coverage::Summarize() {
  const Lock lock(mutex_);
  const uint64_t checked = checked_;
  report::Summary summary{.launches = checked,
                          .checked_launches = checked,
                          .fallbacks = {fallbacks_.begin(), fallbacks_.end()},
                          .block_bounds_launches = block_bounds_,
                          .incomplete = incomplete_ || IsCheckingDisabled()};
  if (cupti_counting_) summary.cupti_launches = seen_by_cupti_;
  const auto add = [&](const std::string& kernel, std::string reason, uint64_t launches) {
    if (launches == 0) return;
    summary.unchecked.push_back({report::Demangle(kernel), std::move(reason), launches});
    summary.launches += launches;
  };
  for (const auto& [kernel, reasons] : unchecked_) {
    for (const auto& [reason, launches] : reasons) add(kernel, reason, launches);
  }
  for (const auto& [row, launches] : left_out_) add(row.first, std::string(row.second), launches);
  for (const auto& [kernel, reasons] : partly_checked_) {
    for (const auto& [reason, launches] : reasons) {
      if (launches != 0)
        summary.partly_checked.push_back({report::Demangle(kernel), reason, launches});
    }
  }
  for (auto* rows : {&summary.unchecked, &summary.partly_checked}) {
    std::ranges::sort(*rows, [](const auto& a, const auto& b) {
      return std::tie(b.launches, a.kernel, a.reason) < std::tie(a.launches, b.kernel, b.reason);
    });
  }
  for (const auto& [kernel, noticed] : shrunk_)
    (noticed ? summary.noticed : summary.unnoticed).push_back(report::Demangle(kernel));
  summary.incomplete |= !shrunk_.empty();
  return summary;
}

}  // namespace cushadow::launch
