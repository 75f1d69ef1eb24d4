#include "launch/driver/context.h"

#include "base/options.h"
#include "base/per_process.h"
#include "base/status.h"
#include "base/threads.h"
#include "launch/driver/captures.h"
#include "launch/driver/driver.h"
#include "launch/driver/health.h"
#include "launch/driver/idle_point.h"
#include "sass/abi/slow_frame.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {
namespace {

constexpr size_t kReplayBatch = 4096;

template <class T>
absl::StatusOr<CUdeviceptr> MapForDevice(std::span<T> memory) {
  const CUresult result = CUSHADOW_DRIVER(cuMemHostRegister)(
      memory.data(), memory.size_bytes(),
      CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  if (result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) {
    CUSHADOW_RETURN_IF_ERROR(DriverStatus(result, "pin cushadow's memory"));
  }
  CUdeviceptr address = 0;
  CUSHADOW_RETURN_IF_ERROR(
      DriverStatus(CUSHADOW_DRIVER(cuMemHostGetDevicePointer)(&address, memory.data(), 0),
                   "map cushadow's memory"));
  return address;
}

// The null stream would wait for the program's work.
template <class Work>
CUresult InOwnStream(Work work) {
  CUstream stream = nullptr;
  CUresult result = CUSHADOW_DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING);
  if (result == CUDA_SUCCESS) result = work(stream);
  if (result == CUDA_SUCCESS) result = CUSHADOW_DRIVER(cuStreamSynchronize)(stream);
  if (stream != nullptr) CUSHADOW_DRIVER(cuStreamDestroy)(stream);
  return result;
}

}  // namespace

Context::Context(CUcontext handle) : handle_(handle) {
  const ScopedContext scope(handle);
  if (CUSHADOW_DRIVER(cuCtxGetDevice)(&device_) == CUDA_SUCCESS)
    architecture_ = ArchitectureOf(device_);
}

void Context::PrepareAhead(int device) {
  constexpr int kPopulate = 23;  // MADV_POPULATE_WRITE, which the wheel's old glibc lacks.
  struct Once {
    std::atomic_flag done;
  };
  if (ArchitectureOf(device) == 0) return;
  ListenForXids(device);
  if (PerProcess<Once>().done.test_and_set()) return;
  StartQuietThread(
      [map = shadow::AllocationTreeMemory()] { madvise(map.data(), map.size_bytes(), kPopulate); });
}

absl::Status Context::MapHostMemory() {
  CUSHADOW_ASSIGN_OR_RETURN(map_, MapForDevice(shadow::AllocationTreeMemory()));
  CUSHADOW_ASSIGN_OR_RETURN(stamps_, MapForDevice(AllStamps().memory()));
  CUSHADOW_ASSIGN_OR_RETURN(mapped_host_page_, MapForDevice(host_page_.span()));
  if (ProcessOptions().deep()) {
    CUSHADOW_ASSIGN_OR_RETURN(mapped_trace_, MapForDevice(trace_.span()));
  }
  return absl::OkStatus();
}

absl::Status Context::AllocateDevicePage() {
  CUdeviceptr page = 0;
  CUresult result = CUSHADOW_DRIVER(cuMemAlloc)(&page, sizeof(abi::DevicePage));
  const auto clear = [&](CUstream stream) {
    return CUSHADOW_DRIVER(cuMemsetD8Async)(page, 0, sizeof(abi::DevicePage), stream);
  };
  if (result == CUDA_SUCCESS) result = InOwnStream(clear);
  if (result == CUDA_SUCCESS) {
    device_page_ = page;
  } else if (page != 0) {
    CUSHADOW_DRIVER(cuMemFree)(page);
  }
  return DriverStatus(result, "allocate cushadow's memory");
}

absl::Status Context::Prepare() {
  // The map is pinned once for all contexts, and the end of the one that did so unpins it.
  const uint64_t removed = AllContexts().removed();
  if (mapped_after_ == removed) return absl::OkStatus();
  const Lock lock(mutex_);
  const ScopedContext scope(handle_);
  if (device_page_ == 0) CUSHADOW_RETURN_IF_ERROR(AllocateDevicePage());
  ListenForXids(device_);
  CUSHADOW_RETURN_IF_ERROR(MapHostMemory());
  mapped_after_ = removed;
  return absl::OkStatus();
}

void Context::FillAddresses(abi::LaunchHeader& header) const {
  header.device_page = device_page_;
  header.host_page = mapped_host_page_;
  header.map = map_;
}

bool Context::IsOurs(Address address) {
  const Lock lock(mutex_);
  const auto within = [&](uint64_t begin, size_t bytes) {
    return begin != 0 && address - Address(begin) < bytes;
  };
  return within(device_page_, sizeof(abi::DevicePage)) ||
         within(mapped_host_page_, sizeof(abi::HostPage)) ||
         within(mapped_trace_, trace().size_bytes()) ||
         within(map_, shadow::AllocationTreeMemory().size_bytes()) ||
         within(stamps_, AllStamps().memory().size_bytes()) ||
         std::ranges::any_of(replay_batches_, [&](uint64_t batch) {
           return within(batch, kReplayBatch * sizeof(abi::Replay));
         });
}

void Context::ReserveStack() {
  constexpr size_t kBytes = sass::frame::kBytes + sass::frame::kFittingTensorMapBytes;
  if (reserved_stack_ != 0) return;
  AllCaptures().UnlessAny([&] {
    const ScopedContext scope(handle_);
    size_t limit = 0;
    if (CUSHADOW_DRIVER(cuCtxGetLimit)(&limit, CU_LIMIT_STACK_SIZE) == CUDA_SUCCESS &&
        CUSHADOW_DRIVER(cuCtxSetLimit)(CU_LIMIT_STACK_SIZE, limit + kBytes) == CUDA_SUCCESS)
      reserved_stack_ = kBytes;
  });
}

std::string Context::Read(uint64_t address, size_t bytes) const {
  const ScopedContext scope(handle_);
  std::string content(bytes, '\0');
  const auto copy = [&](CUstream stream) {
    return CUSHADOW_DRIVER(cuMemcpyDtoHAsync)(content.data(), address, bytes, stream);
  };
  return InOwnStream(copy) == CUDA_SUCCESS ? content : "";
}

ReplaySlot Context::TakeReplaySlot() {
  const Lock lock(mutex_);
  if (replay_slots_.size() < kReplayBatch / 2) {
    const ScopedContext scope(handle_);
    const std::span<abi::Replay> records = replay_pages_.emplace_back(kReplayBatch).span();
    const absl::StatusOr<CUdeviceptr> batch = MapForDevice(records);
    if (!batch.ok()) {
      replay_pages_.pop_back();
      return {};
    }
    replay_batches_.push_back(*batch);
    for (size_t i = 0; i < kReplayBatch; ++i)
      replay_slots_.push_back({&records[i], *batch + i * sizeof(abi::Replay)});
  }
  const ReplaySlot slot = replay_slots_.front();
  replay_slots_.pop_front();
  return slot;
}

void Context::ReturnReplaySlot(ReplaySlot slot) {
  const Lock lock(mutex_);
  if (!destroyed_) replay_slots_.push_back(slot);
}

std::shared_future<void> Context::BeginWait(bool leaving) {
  std::optional<IdlePoint> point = IdlePoint::Of(handle_);
  if (!point && !leaving) return {};
  // The driver's wait has no time limit, so another thread does it.
  std::packaged_task<void()> wait([point = point.value_or(IdlePoint(handle_)),
                                   result = last_wait_] { *result = point.Await(); });
  const Lock lock(mutex_);
  idle_ = wait.get_future().share();
  StartQuietThread(std::move(wait));
  return idle_;
}

bool Context::HasUnmetWait() {
  const Lock lock(mutex_);
  return idle_.valid() && idle_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void Context::NoteIdle() {
  const Lock lock(mutex_);
  idle_ = {};
}

bool Context::AwaitTwins(std::chrono::milliseconds limit, bool leaving) {
  if (!unsettled_.exchange(false)) return true;
  const std::shared_future<void> idle = BeginWait(leaving);
  if (idle.valid() && idle.wait_for(limit) == std::future_status::ready) return true;
  unsettled_ = true;
  return !idle.valid();
}

void Context::MarkDestroyed() {
  const Lock lock(mutex_);
  destroyed_ = true;
  replay_slots_.clear();
  host_page_.Discard();
  trace_.Discard();
  for (SharedPages<abi::Replay>& pages : replay_pages_) pages.Discard();
}

std::shared_ptr<Context> Contexts::Current() { return Get(CurrentContext()); }

void Contexts::AddGreen(CUcontext green, CUcontext primary) {
  const Lock lock(mutex_);
  primaries_[green] = primary;
  has_green_ = true;
}

void Contexts::RemoveGreen(CUcontext green) {
  const Lock lock(mutex_);
  primaries_.erase(green);
}

CUcontext Contexts::WithoutGreen(CUcontext handle) {
  if (!has_green_.load(std::memory_order_relaxed)) return handle;
  const Lock lock(mutex_);
  const auto known = primaries_.find(handle);
  return known == primaries_.end() ? handle : known->second;
}

std::shared_ptr<Context> Contexts::Find(CUcontext handle) {
  handle = WithoutGreen(handle);
  const Lock lock(mutex_);
  const auto known = contexts_.find(handle);
  return known == contexts_.end() ? nullptr : known->second;
}

std::shared_ptr<Context> Contexts::Get(CUcontext handle) {
  handle = WithoutGreen(handle);
  if (std::shared_ptr<Context> known = Find(handle); known || handle == nullptr) return known;
  auto fresh = std::make_shared<Context>(handle);
  if (fresh->architecture() == 0) return nullptr;  // The handle of a context that has ended.
  const Lock lock(mutex_);
  return contexts_.try_emplace(handle, std::move(fresh)).first->second;
}

std::vector<std::shared_ptr<Context>> Contexts::All() {
  const Lock lock(mutex_);
  std::vector<std::shared_ptr<Context>> all;
  all.reserve(contexts_.size());
  for (const auto& [handle, context] : contexts_) all.push_back(context);
  return all;
}

void Contexts::Remove(CUcontext handle) {
  std::shared_ptr<Context> gone;
  {
    const Lock lock(mutex_);
    if (auto entry = contexts_.extract(handle)) gone = std::move(entry.mapped());
    absl::erase_if(primaries_, [&](const auto& each) { return each.second == handle; });
    ++removed_;
  }
  if (gone) gone->MarkDestroyed();
}

Contexts& AllContexts() { return PerProcess<Contexts>(); }

}  // namespace cushadow::launch
