#include "launch/progress.h"

#include <algorithm>
#include <future>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/threads.h"
#include "launch/blame.h"
#include "launch/monitor.h"
#include "launch/streams.h"

namespace cushadow::launch {
namespace {

using State = report::Launch::State;
using Mark = shadow::StreamOrder::Mark;

// A launch has finished once the next has begun or, if launches may overlap, this many have.
constexpr int kPassed = 3;
int Weight(bool overlaps) { return overlaps ? 1 : kPassed; }

Unfinished Stamped(LaunchRecord record) {
  if (record.stamp == StampSlot::kNone) return {std::move(record)};
  const uint64_t began = AllStamps().Read(record.stamp);
  return {std::move(record), {}, began != 0 ? State::kBegan : State::kQueued, began};
}

// A graph's kernels keep their stamps from one replay to the next, so a stamp that is older than
// those before it is an earlier replay's.
class Replay {
 public:
  explicit Replay(const Unfinished& replay)
      : replay_(replay), outline_(replay.record.outline->nodes), nodes_(outline_.size()) {}

  void AppendUnfinished(std::vector<Unfinished>& all) {
    const std::vector<uint32_t> order = Sorted();
    for (const uint32_t index : order) Reach(index);
    for (const uint32_t index : std::views::reverse(order)) {
      Node& node = nodes_[index];
      for (const GraphOutline::Edge& edge : outline_[index].edges) {
        const Node& next = nodes_[edge.to];
        node.later = std::max(node.later, next.later + (next.began ? Weight(edge.overlaps) : 0));
      }
      if (node.later < kPassed) all.insert(all.end(), node.kernels.rbegin(), node.kernels.rend());
    }
  }

 private:
  struct Node {
    std::vector<Unfinished> kernels;
    uint64_t earliest = 1;  // That a stamp of this replay can be.
    bool began = false;
    int later = 0;  // The weight of those after it that have begun.
  };
  static constexpr uint64_t kNotYet = UINT64_MAX;

  std::vector<uint32_t> Sorted() const {
    std::vector<uint32_t> waits(outline_.size());
    for (const GraphOutline::Node& node : outline_) {
      for (const GraphOutline::Edge& edge : node.edges) ++waits[edge.to];
    }
    std::vector<uint32_t> order;
    for (uint32_t i = 0; i < waits.size(); ++i) {
      if (waits[i] == 0) order.push_back(i);
    }
    for (size_t next = 0; next < order.size(); ++next) {
      for (const GraphOutline::Edge& edge : outline_[order[next]].edges) {
        if (--waits[edge.to] == 0) order.push_back(edge.to);
      }
    }
    return order;
  }

  void Reach(uint32_t index) {
    Node& node = nodes_[index];
    if (replay_.state == State::kQueued) node.earliest = kNotYet;
    uint64_t latest = node.earliest;
    for (const uint64_t id : outline_[index].kernels) {
      std::optional<LaunchRecord> record = TheMonitor().history().Find(id);
      if (!record) continue;
      Unfinished& kernel = node.kernels.emplace_back(Stamped(*std::move(record)));
      kernel.captured_at = std::exchange(kernel.record.launched_at, replay_.record.launched_at);
      kernel.record.mark = replay_.record.mark;
      kernel.record.epoch = replay_.record.epoch;
      if (node.earliest == kNotYet ||
          (kernel.state == State::kBegan && kernel.began < node.earliest))
        kernel.state = State::kQueued;
      node.began |= kernel.state == State::kBegan;
      latest = kernel.state == State::kQueued ? kNotYet : std::max(latest, kernel.began);
    }
    for (const GraphOutline::Edge& edge : outline_[index].edges)
      nodes_[edge.to].earliest = std::max(nodes_[edge.to].earliest, latest);
  }

  const Unfinished& replay_;
  const std::vector<GraphOutline::Node>& outline_;
  std::vector<Node> nodes_;
};

bool IsFinished(const Mark& mark, std::span<const Mark> idle) {
  return !mark.timeline || shadow::Order().IsFinished(mark) ||
         std::ranges::any_of(idle, [&](const Mark& each) {
           return each.timeline == mark.timeline && each.tick >= mark.tick;
         });
}

// In a job that hangs, the driver may not answer.
shadow::StreamOrder::Clock IdlePointsInTime() {
  std::packaged_task<shadow::StreamOrder::Clock()> ask([] { return AllStreams().IdlePoints(); });
  auto answer = ask.get_future();
  StartQuietThread(std::move(ask));
  const bool in_time = answer.wait_for(std::chrono::seconds(1)) == std::future_status::ready;
  return in_time ? answer.get() : shadow::StreamOrder::Clock();
}

}  // namespace

report::Launch Unfinished::Describe(bool with_tensors) const {
  return {.kernel = record.twin ? record.twin->name() : *record.name,
          .state = state,
          .checked = record.checked,
          .device = record.device,
          .stream = record.mark.timeline->handle,
          .launched_at = record.launched_at,
          .captured_at = captured_at,
          .forward_at = record.forward_at,
          .tensors = with_tensors ? TensorsOf(record) : decltype(report::Launch::tensors)()};
}

std::vector<Unfinished> UnfinishedLaunches(std::span<const Mark> idle) {
  History& history = TheMonitor().history();
  std::vector<Unfinished> all;
  absl::flat_hash_map<const void*, int> later;  // By stream.
  for (uint64_t id = history.NextId(); id-- > 0;) {
    std::optional<LaunchRecord> record = history.Find(id);
    if (!record) break;
    const void* const stream = record->mark.timeline.get();
    if (later[stream] >= kPassed || IsFinished(record->mark, idle)) continue;
    Unfinished launch = Stamped(*std::move(record));
    if (launch.state == State::kBegan) later[stream] += Weight(launch.record.overlaps);
    if (launch.record.outline) {
      Replay(launch).AppendUnfinished(all);
    } else {
      all.push_back(std::move(launch));
    }
  }
  std::ranges::reverse(all);
  // What has no stamp has not begun either, if it follows a launch that has not.
  absl::flat_hash_set<const void*> waiting;
  for (Unfinished& launch : all) {
    const void* const stream = launch.record.mark.timeline.get();
    const bool in_graph = launch.captured_at != report::StackId::kNone;
    if (launch.state == State::kQueued) waiting.insert(stream);
    if (launch.state == State::kUnknown && !in_graph && waiting.contains(stream))
      launch.state = State::kQueued;
  }
  return all;
}

void ListUnfinished() {
  constexpr size_t kMost = 256;
  std::vector<Unfinished> all = UnfinishedLaunches(IdlePointsInTime());
  std::ranges::stable_sort(all, {}, &Unfinished::state);
  std::vector<report::Launch> listed;
  for (const Unfinished& each : all | std::views::take(kMost))
    listed.push_back(each.Describe(each.state != State::kQueued));
  report::Reporter::ListUnfinished(listed, all.size() - listed.size());
}

}  // namespace cushadow::launch
