#include "launch/values/nan_tracker.h"

#include <algorithm>

#include "launch/coverage/coverage.h"
#include "launch/monitor/findings.h"
#include "launch/races/evidence.h"

namespace cushadow::launch {
namespace {

constexpr size_t kLongestPath = 8;
constexpr size_t kMostInputs = 16;

bool IsOfScaler(const Job& job) {
  return report::NameOf(job.work.activity.operator_name).starts_with("aten::_amp_");
}

}  // namespace

const NanTracker::Trail* NanTracker::TrailIn(shadow::Range range) const {
  const auto next = trails_.lower_bound(range.end);
  if (next == trails_.begin()) return nullptr;
  const Trail& last = std::prev(next)->second;
  return last.end > range.begin ? &last : nullptr;
}

void NanTracker::Erase(shadow::Range range) {
  while (TrailIn(range) != nullptr) trails_.erase(std::prev(trails_.lower_bound(range.end)));
}

// A NaN that came of poison is not in the zeroed copy.
const Scan& NanTracker::Look(shadow::Range range, ElementType type, Probes& probes) {
  for (const Garbage& each : garbage_.In(range)) {
    if (each.zeroed && each.range.begin <= range.begin && range.end <= each.range.end)
      return probes.Look({each.zeroed->Of(range.begin), each.zeroed->Of(range.end)}, Scan::kMatched,
                         NanWords(type), true);
  }
  return probes.Look(range, Scan::kMatched, NanWords(type), true);
}

bool NanTracker::CheckDownload(const Job& job, shadow::Range download, Probes& probes) {
  const Trail* trail = TrailIn(download);
  const auto source = std::ranges::find_if(
      job.regions, [&](const Region& each) { return each.range.Contains(download.begin); });
  if (source == job.regions.end()) return true;
  const ElementType type = trail != nullptr ? trail->type : source->type;
  if (type == ElementType::kUnknown)
    TheCoverage().CountPartlyChecked(job.name(), "its elements' type is unknown, so are its NaNs");
  if (trail == nullptr || !IsFloat(type)) return true;
  const Scan& scan = Look(download, type, probes);
  if (!probes.Await()) return false;
  if (scan.matched == 0 || (trail->birth && trail->birth->after_scaler && has_scaler_)) return true;
  if (!trail->birth) {
    TheCoverage().CountPartlyChecked(job.name(), "it took a NaN that no known launch had made");
    return true;
  }
  report::Nan bug{trail->birth->inputs, {}, trail->length, ActorOf(job.work)};
  for (const shadow::Work& each : trail->path) bug.path.push_back(ActorOf(each));
  ReportFinding({ActorOf(trail->birth->maker), std::move(bug)});
  return true;
}

bool NanTracker::CheckInputs(const Job& job, Probes& probes) {
  has_scaler_ |= IsOfScaler(job);
  std::vector<std::pair<const Region*, const Scan*>> scans;
  for (const Region& each : job.regions) {
    if (each.reads() && each.on_device && IsFloat(each.type))
      scans.emplace_back(&each, &Look(each.range, each.type, probes));
  }
  if (!scans.empty() && !probes.Await()) return false;
  for (const auto& [region, scan] : scans) {
    if (scan->matched == 0) {
      Erase(region->range);
    } else if (TrailIn(region->range) == nullptr) {
      trails_[region->range.begin] = {region->range.end, region->type};
    }
  }
  return std::ranges::all_of(job.downloads,
                             [&](shadow::Range each) { return CheckDownload(job, each, probes); });
}

// An input that is also written may be only an output with an old NaN, and one of an unknown type
// only a workspace.
std::optional<NanTracker::Trail> NanTracker::Inherited(const Job& job) const {
  std::optional<Trail> best;
  int best_rank = -1;
  for (const Region& each : job.regions) {
    const Trail* trail = each.reads() ? TrailIn(each.range) : nullptr;
    if (trail == nullptr) continue;
    const int rank = (IsFloat(trail->type) ? 2 : 0) + (each.writes() ? 0 : 1);
    if (rank <= best_rank) continue;
    best = *trail;
    best_rank = rank;
  }
  if (!best) return best;
  if (best->path.size() == kLongestPath) best->path.erase(best->path.begin() + kLongestPath / 2);
  best->path.push_back(job.work);
  ++best->length;
  return best;
}

NanTracker::Trail NanTracker::Born(const Job& job) const {
  // A copy or a memset makes none, and an input that we cannot see may have held it.
  if (!job.work.kernel || job.reads_unknown || job.Strayed()) return {};
  auto birth = std::make_shared<Birth>(Birth{
      job.work, {}, job.work.activity.forward_at != report::StackId::kNone || IsOfScaler(job)});
  for (const Region& region : job.regions) {
    if (!region.reads() || birth->inputs.size() == kMostInputs) continue;
    const std::span<const report::View> views =
        job.call ? std::span(job.call->views) : std::span<const report::View>();
    const auto view = std::ranges::find_if(
        views, [&](const report::View& each) { return region.range.Contains(each.data); });
    if (view != views.end()) {
      birth->inputs.push_back(*view);
    } else if (const auto shape = report::ShapeOf(region.allocation.shape)) {
      birth->inputs.push_back({"", region.allocation.begin, *shape});
    }
  }
  return {.birth = std::move(birth)};
}

bool NanTracker::CheckOutputs(const Job& job, Probes& probes) {
  std::vector<std::pair<const Region*, const Scan*>> scans;
  for (const Region& each : job.regions) {
    // A store through an unknown pointer mostly goes to an argument all the same.
    const bool may_be_written = job.writes_unknown && TrailIn(each.range) == nullptr;
    if ((!each.writes() && !may_be_written) || !each.on_device) continue;
    scans.emplace_back(&each, IsFloat(each.type) ? &Look(each.range, each.type, probes) : nullptr);
  }
  if (scans.empty()) return true;
  if (!probes.Await(job.may_wait)) return false;
  const std::optional<Trail> inherited = Inherited(job);
  for (const auto& [region, scan] : scans) {
    // A workspace takes a NaN from one of an operator's kernels to the next.
    const bool carries = scan != nullptr ? scan->matched != 0
                                         : inherited && inherited->type != ElementType::kUnknown &&
                                               (region->type == ElementType::kUnknown ||
                                                region->type == ElementType::kByte);
    // The job may have written only another part of it.
    if (carries && !inherited && TrailIn(region->range) != nullptr) continue;
    Erase(region->range);
    if (!carries) continue;
    Trail& trail = trails_[region->range.begin] = inherited ? *inherited : Born(job);
    trail.end = region->range.end;
    trail.type = scan != nullptr ? region->type : ElementType::kUnknown;
  }
  return true;
}

}  // namespace cushadow::launch
