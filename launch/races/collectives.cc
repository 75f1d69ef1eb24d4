#include "launch/races/collectives.h"

#include "launch/driver/streams.h"
#include "shadow/map_view.h"

namespace cushadow::launch {

void OpenCollectives::Enter(Scope scope) {
  if (current_ == nullptr) current_ = new OpenCollectives;
  ++(scope == Scope::kGroup ? current_->groups_ : current_->calls_);
}

void OpenCollectives::Leave(Scope scope) {
  if (current_ == nullptr) return;
  int& depth = scope == Scope::kGroup ? current_->groups_ : current_->calls_;
  depth = std::max(depth - 1, 0);
  if (current_->groups_ == 0 && current_->calls_ == 0) delete std::exchange(current_, nullptr);
}

void OpenCollectives::Add(std::string_view call, CUstream stream, shadow::Range range,
                          bool writes) {
  if (range.begin < range.end) buffers_.push_back({call, stream, range, writes});
}

CollectiveUses OpenCollectives::Take(CUstream stream) {
  CollectiveUses uses;
  std::erase_if(buffers_, [&](const Buffer& each) {
    if (StreamKeyOf(each.stream) != StreamKeyOf(stream)) return false;
    const std::optional<shadow::Range> around = shadow::MapView().Find(each.range.begin);
    if (!around) return true;
    uses.footprint.Add(around->begin, *around, {.reads = !each.writes, .writes = each.writes});
    uses.evidence.AddSide(each.range, each.writes);
    uses.evidence.work.call = each.call;
    return true;
  });
  return uses;
}

}  // namespace cushadow::launch
