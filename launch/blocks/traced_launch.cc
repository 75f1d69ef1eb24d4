#include "launch/blocks/traced_launch.h"

#include <bit>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "base/schedule.h"
#include "launch/blocks/barrier_check.h"
#include "launch/blocks/race_check.h"
#include "launch/coverage/coverage.h"
#include "launch/driver/driver.h"
#include "launch/monitor/findings.h"
#include "launch/monitor/posts.h"
#include "launch/values/values.h"
#include "report/channel.h"
#include "report/stacks/stack.h"

namespace cushadow::launch {
namespace {

struct Table {
  struct Shape {
    uint64_t launches = 0;
    bool due = false;
    bool judged = false;
    bool of_library = false;
  };

  Mutex<rank::kTable> mutex;
  absl::flat_hash_map<size_t, Shape> shapes ABSL_GUARDED_BY(mutex);
  // The contexts whose memory for traces is taken, and the launch if it outlasted its wait.
  std::map<const Context*, std::unique_ptr<TracedLaunch>> taken ABSL_GUARDED_BY(mutex);
};

Table& TheTable() { return PerProcess<Table>(); }

void CountUntraced(const Twin& twin, std::string_view why) {
  TheCoverage().CountPartlyChecked(
      twin.name(), absl::StrCat("it was not checked for races in shared memory, since ", why));
}

uint64_t BlocksOf(const LaunchShape& shape) {
  return uint64_t{shape.sizes[0]} * shape.sizes[1] * shape.sizes[2];
}

size_t KeyOf(const Twin& twin, const LaunchShape& shape) {
  return absl::HashOf(twin.name(), shape.kernel, std::bit_width(BlocksOf(shape)), shape.sizes[3],
                      shape.sizes[4], shape.sizes[5], shape.shared_bytes);
}

// Counts a launch that has something to trace, but in a way that a trace would not explain.
bool CanBeTraced(const Twin& twin, const LaunchShape& shape) {
  constexpr std::array kObstacles{
      "", "it uses mbarriers, bulk copies or clusters in a way that is not modelled",
      "it has a barrier of an unusual form"};
  const sass::Hazards& hazards = twin.layout().hazards;
  const report::SharedMemory shared = twin.Shared(shape.shared_bytes);
  if (!twin.layout().has_checks() || (shared.end() == shared.begin && !hazards.has_barriers))
    return false;
  if (hazards.unmodelled == sass::Unmodelled::kNo && BlocksOf(shape) < UINT32_MAX) return true;
  CountUntraced(twin, hazards.unmodelled == sass::Unmodelled::kNo
                          ? "its grid is too large"
                          : kObstacles[static_cast<int>(hazards.unmodelled)]);
  return false;
}

std::unique_ptr<TracedLaunch> TakeLeftIn(const Context& context) {
  Table& table = TheTable();
  const Lock lock(table.mutex);
  const auto left = table.taken.find(&context);
  return left != table.taken.end() ? std::move(left->second) : nullptr;
}

report::Access AccessAt(const BlockTrace& trace, Moment moment, std::array<uint32_t, 3> block) {
  using enum sass::BlockEvent::Kind;
  const sass::BlockEvent& event = trace.EventAt(moment);
  report::Access access{.operation = report::Operation::kWrite,
                        .address = Address(uint64_t{trace.AddressAt(moment)}),
                        .bytes = trace.BytesAt(moment),
                        .block = block,
                        .thread = trace.IndicesAt(moment)};
  if (event.kind == kLoad || event.kind == kBulkStore) access.operation = report::Operation::kRead;
  if (event.kind == kAtomic) access.operation = report::Operation::kAtomic;
  AddSource(trace.sites[trace.SiteAt(moment)].place, access);
  return access;
}

}  // namespace

TracedLaunch::TracedLaunch(std::shared_ptr<Context> context, const LaunchShape& shape, size_t key)
    : context_(std::move(context)), shape_(shape), key_(key) {}

TracedLaunch::~TracedLaunch() {
  Table& table = TheTable();
  const Lock lock(table.mutex);
  table.taken.erase(context_.get());
}

std::unique_ptr<TracedLaunch> TracedLaunch::Begin(const std::shared_ptr<Context>& context,
                                                  const Twin& twin, const LaunchShape& shape) {
  if (!CanBeTraced(twin, shape)) return nullptr;
  const size_t key = KeyOf(twin, shape);
  Table& table = TheTable();
  {
    const Lock lock(table.mutex);
    Table::Shape& known = table.shapes[key];
    known.due |= IsDueAgain(++known.launches) && !known.of_library;
    if (!known.due) return nullptr;
  }
  JudgeLeftIn(*context);
  {
    const Lock lock(table.mutex);
    if (table.taken.try_emplace(context.get()).second) {
      table.shapes[key].due = false;
      return std::make_unique<TracedLaunch>(context, shape, key);
    }
    if (table.shapes[key].judged) return nullptr;
  }
  CountUntraced(twin, "another launch was still being traced");
  return nullptr;
}

void TracedLaunch::NoteInGraph(const Twin& twin, const LaunchShape& shape) {
  if (!CanBeTraced(twin, shape)) return;
  {
    Table& table = TheTable();
    const Lock lock(table.mutex);
    if (table.shapes[KeyOf(twin, shape)].judged) return;
  }
  CountUntraced(twin, "it ran only in a graph whose nodes were not run one by one");
}

abi::TraceRequest TracedLaunch::Aim(std::shared_ptr<const Twin> twin, report::Actor actor) {
  twin_ = std::move(twin);
  actor_ = std::move(actor);
  scope_ = report::CurrentScope();
  const auto blocks = static_cast<uint32_t>(BlocksOf(shape_));
  request_ = {context_->trace_address(), shape_.sizes[0], shape_.sizes[1], {1}};
  // The program cannot change a closed library's kernel, so one block of it is enough.
  of_library_ = report::IsOfNvidiaLibrary(actor_.launched_at);
  if (of_library_) return request_;
  if (blocks > 1) request_.blocks[1] = blocks;
  if (blocks > 2) request_.blocks[2] = 2 + absl::HashOf(key_, this) % (blocks - 2);
  return request_;
}

CUresult TracedLaunch::Restart(CUstream stream) const {
  return CUSHADOW_DRIVER(cuMemsetD8Async)(context_->trace_counts(), 0,
                                          sizeof(abi::DevicePage::traced), stream);
}

void TracedLaunch::Finish(std::unique_ptr<TracedLaunch> launch) {
  if (AwaitIdleGpu()) return launch->Judge();
  Table& table = TheTable();
  const Lock lock(table.mutex);
  table.taken[launch->context_.get()] = std::move(launch);
}

void TracedLaunch::JudgeLeftIn(const Context& context) {
  if (std::unique_ptr<TracedLaunch> left = TakeLeftIn(context)) Finish(std::move(left));
}

void TracedLaunch::Judge() const {
  if (!twin_->layout().trace_offset) return CountUntraced(*twin_, "its twin could not trace");
  const std::string counts =
      context_->destroyed()
          ? ""
          : context_->Read(context_->trace_counts(), sizeof(abi::DevicePage::traced));
  if (counts.empty()) return CountUntraced(*twin_, "its trace could not be read");
  DrainPosts();  // An overrun may be the cause of what looks like a race.
  bool by_flags = false;
  for (uint32_t slot = 0; slot < abi::kTracedBlocks && request_.blocks[slot] != 0; ++slot)
    by_flags |= JudgeBlock(slot, sass::Read<uint32_t>(counts, slot * sizeof(uint32_t)));
  if (by_flags) CountUntraced(*twin_, "its threads may order themselves through flags");
  Table& table = TheTable();
  const Lock lock(table.mutex);
  table.shapes[key_].judged = true;
  table.shapes[key_].of_library = of_library_;
}

bool TracedLaunch::JudgeBlock(uint32_t slot, uint32_t records) const {
  const BlockTrace trace{context_->trace().subspan(size_t{slot} * abi::kTraceRecords,
                                                   std::min(records, abi::kTraceRecords)),
                         twin_->layout().traced,
                         {shape_.sizes[3], shape_.sizes[4], shape_.sizes[5]}};
  if (!trace.IsSound()) {
    CountUntraced(*twin_, "its trace could not be read");
    return false;
  }
  const uint32_t number = request_.blocks[slot] - 1;
  const std::array block{number % request_.grid_x, number / request_.grid_x % request_.grid_y,
                         number / request_.grid_x / request_.grid_y};
  const auto at = [&](Moment moment) { return AccessAt(trace, moment, block); };
  if (const std::optional<Mismatch> mismatch = FindBarrierMismatch(trace)) {
    ReportFinding({actor_,
                   report::BarrierMisuse{.barrier = report::Arrival{at(mismatch->behind)},
                                         .other = report::Arrival{at(mismatch->ahead)}},
                   scope_});
    return false;
  }
  // Those libraries come as machine code, which may rely on what its own warps do.
  const RaceVerdict verdict =
      FindSharedRace(trace, twin_->SharedLimit(shape_.shared_bytes), of_library_);
  if (!verdict.race) return verdict.by_flags;
  // Or on how long a warpgroup's product takes, as cuDNN's attention does for its next tile's
  // number.
  if (of_library_ && std::ranges::any_of(trace.sites, [](const auto& each) {
        return each.event.kind == sass::BlockEvent::Kind::kGroupSync;
      }))
    return true;
  const Conflict& race = *verdict.race;
  report::SharedRace bug{at(race.later), at(race.earlier), twin_->Shared(shape_.shared_bytes),
                         Address(uint64_t{race.address})};
  if (trace.ThreadAt(race.later) / kWarpThreads == trace.ThreadAt(race.earlier) / kWarpThreads)
    bug.missing = report::SharedRace::Missing::kWarpSync;
  if (race.unfinished_copy) bug.missing = report::SharedRace::Missing::kWaitForCopy;
  ReportFinding({actor_, std::move(bug), scope_});
  return verdict.by_flags;
}

}  // namespace cushadow::launch
