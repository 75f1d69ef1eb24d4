#include "launch/graphs/replay_values.h"

#include <algorithm>
#include <bit>
#include <ranges>

#include "absl/hash/hash.h"
#include "launch/coverage/coverage.h"
#include "launch/driver/driver.h"
#include "launch/graphs/replay_order.h"
#include "launch/host_checks/copies.h"
#include "launch/values/values.h"
#include "shadow/map_view.h"
#include "shadow/range_set.h"

namespace cushadow::launch {
namespace {

constexpr uint64_t kFirstStepped = 4;
constexpr uint64_t kMostSteppedForHoles = 32;
constexpr std::string_view kOddNodes = "its graph has nodes that cannot be run one by one";

shadow::Work InReplay(shadow::Work work, CUstream stream, report::StackId replayed_at) {
  work.queued_at = replayed_at;
  work.stream = reinterpret_cast<uint64_t>(stream);
  work.activity.step = report::finished_steps.load(std::memory_order_relaxed);
  return work;
}

auto RecordedIn(const CapturedNode& node) {
  return [&](Address pointer) -> const report::Allocation* {
    const auto each = std::ranges::find(node.pointers, pointer, &CapturedPointer::pointer);
    return each != node.pointers.end() && each->target.tensor ? &each->target : nullptr;
  };
}

}  // namespace

void ReplayValues::AddStep(const Graph& graph, GraphKernel& kernel, Plan& plan) {
  const CapturedNode& captured = kernel.captured();
  Job job{graph.context, nullptr, WorkOf({.kernel = kernel.shared_name()}, captured, nullptr),
          captured.call, absl::HashOf(kernel.node(), &kernel.kernel())};
  if (!kernel.status().ok() || !kernel.installed() || kernel.IsBare(Edition::kOwn)) {
    job.MakeOpaque();
    plan.obstacle = kOddNodes;
  } else {
    job.AddKernel(*kernel.twin(), kernel.footprint(), kernel.parameters(), RecordedIn(captured));
    const sass::Hazards& hazards = kernel.twin()->layout().hazards;
    if (hazards.polls && !hazards.signals) plan.obstacle = "its graph's nodes may await each other";
  }
  plan.steps.push_back({.kernel = &kernel, .job = std::move(job)});
}

void ReplayValues::AddStep(const Graph& graph, CUgraphNode node, const GraphCopy& copy,
                           Plan& plan) {
  Job job{graph.context, nullptr, WorkOf({.call = copy.call()}, copy.captured(), nullptr), nullptr,
          absl::HashOf(node)};
  AddTransfers({&copy.transfer(), 1}, copy.footprint(), RecordedIn(copy.captured()), job);
  if (!copy.CanRunAlone()) plan.obstacle = kOddNodes;
  plan.steps.push_back({.copy = &copy, .job = std::move(job)});
}

void ReplayValues::AddSteps(const Graph& graph, const GraphPart& part, Plan& plan) {
  if (!part.plain || part.hidden != 0 || !part.awaited.empty() || !part.recorded.empty() ||
      !part.ordered)
    plan.obstacle = kOddNodes;
  plan.may_wait |= part.may_wait;
  plan.writes_unknown |= part.may_wait;
  auto kernel = part.kernels.begin();  // They are in the same order.
  size_t copies = 0;
  for (CUgraphNode node : part.order) {
    if (const auto copy = part.transfers.find(node); copy != part.transfers.end()) {
      AddStep(graph, node, copy->second, plan);
      ++copies;
    } else if (kernel != part.kernels.end() && (*kernel)->node() == node) {
      AddStep(graph, **kernel++, plan);
    }
  }
  if (kernel == part.kernels.end() && copies == part.transfers.size()) return;
  plan.obstacle = kOddNodes;
  plan.writes_unknown = true;
}

// A tensor that outlives the capture may be filled between replays, so only temporaries get poison.
// A framework may also free an output early and keep its address, so only a temporary that the
// graph has read for the last time counts as spent.
void ReplayValues::AddTemporaries(Plan& plan) const {
  shadow::RangeSet later;
  for (const CapturedTensors::Life& life : tensors_.lives | std::views::reverse) {
    const shadow::Range range{life.tensor.begin, life.tensor.end()};
    const std::vector<shadow::Range> left = later.Add(range);
    Step* writer = nullptr;
    Step* reader = nullptr;
    for (size_t i = life.first; i < std::min(life.end.value_or(0), plan.steps.size()); ++i) {
      for (const Region& region : plan.steps[i].job.regions) {
        if (!region.range.Contains(range.begin)) continue;
        if (region.writes()) writer = &plan.steps[i];
        reader = region.writes() ? nullptr : &plan.steps[i];
      }
    }
    if (writer == nullptr) continue;
    plan.steps[life.first].born.push_back(range);
    if (reader == nullptr) continue;
    reader->spent.push_back(range);
    for (const shadow::Range part : left) plan.leftovers.push_back({part, writer->job.work});
  }
}

ReplayValues::Plan ReplayValues::MakePlan(const Graph& graph) const {
  Plan plan;
  const std::vector<CUgraphNode> order = graph.shape.InOrder();
  bool complete = graph.shape.knows_edges && order.size() == graph.parts.size();
  for (CUgraphNode node : order) {
    const auto part = graph.parts.find(node);
    complete &= part != graph.parts.end();
    if (part != graph.parts.end() && part->second.enabled) AddSteps(graph, part->second, plan);
  }
  if (!complete) plan = {.obstacle = kOddNodes, .writes_unknown = true, .may_wait = true};

  shadow::RangeSet used;
  shadow::RangeSet written;
  for (const Step& step : plan.steps) {
    plan.writes_unknown |= step.job.writes_unknown;
    plan.may_wait |= step.job.may_wait;
    for (const Region& region : step.job.regions) {
      used.Add(region.range);
      if (region.writes()) written.Add(region.range);
    }
  }
  plan.used = used.Ranges();
  plan.written = written.Ranges();
  // Only in a chain does the number of nodes tell which ones came before a tensor.
  if (graph.shape.IsChain() && plan.steps.size() == tensors_.nodes) {
    AddTemporaries(plan);
  } else if (!tensors_.lives.empty()) {
    plan.gap = "its graph has branches, and so its temporaries get no poison";
  }
  return plan;
}

bool ReplayValues::WantsSteps() {
  const Stake stake = StakeIn(plan_.value().used);
  return ++replays_ <= kFirstStepped || std::has_single_bit(replays_) || ProcessOptions().nan ||
         stake == Stake::kResults || (stake == Stake::kHoles && stepped_ < kMostSteppedForHoles);
}

// Once a node has been queued, nothing may keep the others from following it.
CUresult ReplayValues::RunSteps(CUstream stream, report::StackId replayed_at) {
  ++stepped_;
  const ExtraLaunches extra;
  for (Step& step : plan_.value().steps) {
    step.job.stream = stream;
    step.job.work = InReplay(std::move(step.job.work), stream, replayed_at);
    Guarded([&] {
      if (step.copy != nullptr) ReleaseGuardedPages(step.copy->transfer());
      for (const shadow::Range each : step.born) PoisonOutput(each, stream);
    });
    const CUresult result =
        step.kernel != nullptr
            ? step.kernel->RunAlone(step.job)
            : FollowValues(step.job, [&] { return step.copy->RunAlone(stream); });
    if (result != CUDA_SUCCESS) return result;
    Guarded([&] {
      for (const shadow::Range each : step.spent) ForgetValues(each);
    });
  }
  // The driver would make a replay on another stream wait for this one.
  Guarded(AwaitIdleGpu);
  return CUDA_SUCCESS;
}

void ReplayValues::MarkOverwritten(report::StackId replayed_at) const {
  for (const Leftover& each : plan_.value().leftovers) {
    const std::vector<shadow::Tensor> tensors = shadow::MapView().TensorsInGraphPool(each.range);
    for (const shadow::Tensor& tensor : tensors) {
      if (tensor.born <= tensors_.ended) continue;
      NoteOverwritten(
          {std::max(each.range.begin, tensor.begin), std::min(each.range.end, tensor.end())},
          tensor, InReplay(each.writer, nullptr, replayed_at));
    }
  }
}

CUresult ReplayValues::Replay(const Graph& graph, CUstream stream, SubmitJob whole) {
  Job job{graph.context, stream, {.call = kUnknownKernels}};
  report::StackId here = report::StackId::kNone;
  bool steps = false;
  const bool planned = Guarded([&] {
    if (!plan_) plan_ = MakePlan(graph);
    here = report::CaptureStack();
    std::string_view why = graph.runs_own_nodes ? plan_->obstacle : kOddNodes;
    steps = why.empty() && WantsSteps();
    if (steps && !AwaitIdleGpu()) why = "other work did not end in time";
    steps &= why.empty();
    if (why.empty()) why = plan_->gap;
    if (!why.empty()) NoteUnfollowed(job, why);
    if (!steps) NoteWrittenUnseen(plan_->written);
    if (!std::exchange(plan_->replayed, true) && !steps)
      EachKernel(graph.parts, [](const GraphKernel& each) { each.NoteUntraced(); });
    job.writes_unknown = plan_->writes_unknown || !graph.runs_own_nodes;
    job.may_wait = plan_->may_wait || !graph.runs_own_nodes;
  });
  if (!planned) return whole();
  const CUresult result = steps ? RunSteps(stream, here) : FollowValues(job, whole);
  if (result == CUDA_SUCCESS) Guarded([&] { MarkOverwritten(here); });
  return result;
}

}  // namespace cushadow::launch
