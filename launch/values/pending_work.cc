#include "launch/values/pending_work.h"

#include <algorithm>
#include <thread>

#include "launch/driver/driver.h"
#include "launch/monitor/faults.h"
#include "launch/monitor/settle.h"

namespace cushadow::launch {

void PendingWork::Add(const std::shared_ptr<Context>& context, CUstream stream, bool may_wait) {
  const auto known = AllStreams().Get(stream, context.get());
  if (!known) return;
  CUresult result = CUDA_SUCCESS;
  {
    const Lock lock(mutex_);
    auto marker = std::ranges::find(markers_, known, &Marker::stream);
    if (marker == markers_.end()) {
      marker = std::ranges::find_if(
          markers_, [&](const Marker& each) { return !each.stream && each.context == context; });
    }
    if (marker == markers_.end()) marker = markers_.insert(markers_.end(), {context});
    if (marker->event == nullptr) {
      const ScopedContext scope(context->handle());
      result = CUSHADOW_DRIVER(cuEventCreate)(&marker->event, CU_EVENT_DISABLE_TIMING);
    }
    if (result == CUDA_SUCCESS) result = CUSHADOW_DRIVER(cuEventRecord)(marker->event, stream);
    lost_track_ |= result != CUDA_SUCCESS;
    if (result == CUDA_SUCCESS) marker->stream = known;
    marker->may_wait |= may_wait;
  }
  NoteIfFault(result);
}

PendingWork::Look PendingWork::Query(bool give_up) {
  Look look{.idle = calls_ == 0};
  const Lock lock(mutex_);
  std::erase_if(markers_, [](const Marker& each) { return each.context->destroyed(); });
  for (Marker& each : markers_) {
    if (!each.stream) continue;
    const ScopedContext scope(each.context->handle());
    const CUresult state = CUSHADOW_DRIVER(cuEventQuery)(each.event);
    if (state == CUDA_SUCCESS) {
      each = {each.context, each.event};
      continue;
    }
    each.overdue |= give_up;
    look = {false, look.may_wait || each.may_wait, look.overdue || each.overdue,
            state == CUDA_ERROR_NOT_READY ? look.error : state};
  }
  return lost_track_ ? Look{false, true, true, look.error} : look;
}

bool PendingWork::AnyMayWait() {
  const Lock lock(mutex_);
  return lost_track_ || calls_ != 0 || std::ranges::any_of(markers_, [](const Marker& each) {
           return each.may_wait || each.overdue;
         });
}

bool PendingWork::IsOnlyOn(const Context& context, CUstream stream) {
  const auto known = AllStreams().Get(stream, &context);
  const Lock lock(mutex_);
  return !lost_track_ && calls_ == 0 && std::ranges::all_of(markers_, [&](const Marker& each) {
    return !each.stream || (each.stream == known && !each.may_wait && !each.overdue);
  });
}

bool PendingWork::Await() {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  const std::chrono::microseconds patience = patience_;
  const auto less = std::max<std::chrono::microseconds>(patience / 2, 2ms);
  for (bool doubted = false;;) {
    const Look look = Query(false);
    NoteIfFault(look.error);
    const auto waited = std::chrono::steady_clock::now() - began;
    // A kernel that waits for the program may give up by itself, as XLA's timers do after 0.1 s.
    if (look.idle && doubted)
      patience_ = waited > 50ms ? less : std::min(patience + patience / 8, kFullPatience);
    if (look.idle || look.overdue || look.error != CUDA_SUCCESS) return look.idle;
    doubted |= look.may_wait;
    if (waited > (look.may_wait ? patience : kSettleLimit)) {
      patience_ = less;
      return Query(true).idle;
    }
    if (waited > 2ms) std::this_thread::sleep_for(waited / 50);
  }
}

}  // namespace cushadow::launch
