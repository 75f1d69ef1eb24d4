// Whatever orders queued work, or lets the host know that it has finished.
#pragma once

#include <algorithm>
#include <span>

#include "frameworks/torch_host.h"
#include "interpose/free_hooks.h"
#include "interpose/hook.h"
#include "launch/driver/captures.h"
#include "launch/driver/streams.h"
#include "launch/monitor/findings.h"
#include "launch/races/downloads.h"
#include "launch/races/races.h"
#include "launch/values/values.h"
#include "shadow/map_view.h"

namespace cushadow::interpose {

using Point = shadow::StreamOrder::Clock;

// The host must not act on the results of a bad kernel, so posts are read before it goes on.
template <class Call, class Reached>
CUresult AfterWait(Call call, Reached reached) {
  shadow::StreamOrder::Tick asked = 0;
  Guarded([&] { asked = shadow::Order().Now(); });
  const CUresult result = call();
  if (result == CUDA_ERROR_NOT_READY) return result;
  Guarded([&] {
    if (result == CUDA_SUCCESS) launch::NoteFinished(reached(), asked);
    launch::DrainPosts();
  });
  return result;
}

inline CUcontext NamedOrCurrent(CUcontext context = nullptr) {
  return launch::AllContexts().WithoutGreen(context != nullptr ? context
                                                               : launch::CurrentContext());
}

inline constexpr auto kAwaitContext = [](auto real, auto... context) {
  const auto reached = [&] {
    CUcontext idle = NamedOrCurrent(context...);
    if (const auto known = launch::AllContexts().Find(idle)) known->NoteIdle();
    return shadow::Order().PointAfterAll(idle);
  };
  return AfterWait([&] { return real(context...); }, reached);
};

inline constexpr auto kAwaitStream = [](auto real, CUstream stream) {
  return AfterWait([&] { return real(stream); },
                   [&] { return launch::AllStreams().Get(ExplicitStream(real, stream)); });
};

inline constexpr auto kAwaitEvent = [](auto real, CUevent event) {
  return AfterWait([&] { return real(event); },
                   [&] { return launch::AllStreams().PointOf(event); });
};

inline constexpr auto kTimeEvents = [](auto real, float* milliseconds, CUevent start, CUevent end) {
  return IfSucceeded(real(milliseconds, start, end), [&] {
    for (CUevent event : {start, end}) launch::NoteFinished(launch::AllStreams().PointOf(event));
  });
};

// What is captured is ordered when its graph is replayed.
template <class Real, class Body>
CUresult IfQueued(CUresult result, Real real, CUstream stream, Body body) {
  return IfSucceeded(result, [&] {
    stream = ExplicitStream(real, stream);
    if (!launch::IsCapturing(stream)) body(launch::AllStreams(), stream);
  });
}

inline constexpr auto kRecordEvent = [](auto real, CUevent event, CUstream stream, auto... flags) {
  return IfQueued(real(event, stream, flags...), real, stream, [&](auto& streams, CUstream named) {
    streams.SetEvent(event, streams.PointOf(named));
  });
};

inline constexpr auto kWaitForEvent = [](auto real, CUstream stream, CUevent event,
                                         unsigned flags) {
  return IfQueued(real(stream, event, flags), real, stream, [&](auto& streams, CUstream named) {
    const Point point = streams.PointOf(event);
    streams.Wait(named, point,
                 point.empty() ? report::StackId::kNone : report::CaptureOuterStack());
  });
};

inline constexpr auto kExportEvent = [](auto real, CUipcEventHandle* handle, CUevent event) {
  return IfSucceeded(real(handle, event), [&] {
    launch::AllStreams().Export(event);
    launch::TheDownloads().Stop();
  });
};

// NVIDIA's libraries create streams for themselves, which mostly stay unused.
inline constexpr auto kCreateStream = [](auto real, auto... arguments) {
  return IfSucceeded(real(arguments...), [] {
    launch::StreamRaces& races = launch::TheStreamRaces();
    if (!races.HasSeveralStreams() && !report::IsOfNvidiaLibrary(report::CaptureStack()))
      races.NoteSecondStream();
  });
};

// For what may hold a stream up until the host or other work has done anything.
inline void NoteUnknownWait(CUstream stream) {
  if (const auto known = launch::AllStreams().Get(stream))
    launch::NoteSideEffects(launch::SideEffects::Unknown(), {shadow::Order().Queue(*known)});
  launch::NoteOpaqueWork(stream);
}

inline constexpr auto kRecordContext = [](auto real, CUcontext context, CUevent event) {
  return IfSucceeded(real(context, event), [&] {
    launch::AllStreams().SetEvent(event, shadow::Order().PointAfterAll(NamedOrCurrent(context)));
  });
};

// A green context's streams are not told from the streams of its primary context, so all work
// counts.
inline constexpr auto kRecordGreenContext = [](auto real, CUgreenCtx context, CUevent event) {
  return IfSucceeded(real(context, event), [&] {
    launch::AllStreams().SetEvent(event, shadow::Order().PointAfterAll());
  });
};

// All later work of the context follows the event, which is nearly as if it had finished.
inline constexpr auto kContextWaits = [](auto real, auto context, CUevent event) {
  return IfSucceeded(real(context, event),
                     [&] { shadow::Order().CountAsFinished(launch::AllStreams().PointOf(event)); });
};

// Any work may be what writes the word or signals the semaphore that the stream waits for.
inline constexpr auto kWaitForSignal = [](auto real, auto... arguments) {
  return IfQueued(real(arguments...), real, StreamIn(arguments...),
                  [](auto& streams, CUstream named) {
                    streams.Wait(named, shadow::Order().PointAfterAll());
                    NoteUnknownWait(named);
                  });
};

// A kernel that is launched later may write the word too.
inline constexpr auto kWaitForValue = [](auto real, CUstream stream, CUdeviceptr word,
                                         auto... rest) {
  return IfQueued(kWaitForSignal(real, stream, word, rest...), real, stream,
                  [&](auto& streams, CUstream named) {
                    const auto range = shadow::MapView().Find(Address(word));
                    if (const auto known = streams.Get(named); known && range)
                      shadow::Order().NoteFlags(*known, {&range->begin, 1}, false, true);
                  });
};

// The host or a kernel may be polling the word.
inline constexpr auto kSignal = [](auto real, auto... arguments) {
  return IfQueued(real(arguments...), real, StreamIn(arguments...),
                  [](auto& streams, CUstream named) {
                    shadow::Order().Signal(streams.PointOf(named));
                    NoteUnknownWait(named);  // The word may lie in a buffer that is uploaded.
                  });
};

inline constexpr auto kWaitAndSignal = [](auto real, CUstream stream, auto... rest) {
  return IfQueued(real(stream, rest...), real, stream, [](auto& streams, CUstream named) {
    shadow::Order().Signal(streams.PointOf(named));
    streams.Wait(named, shadow::Order().PointAfterAll());
    NoteUnknownWait(named);
  });
};

// A function that the driver calls on the host, once all that was queued before it has finished.
template <class Function>
struct HostCall;

template <class... Arguments>
struct HostCall<void (*)(Arguments...)> {
  // The driver passes the user's word last.
  static void Run(Arguments... arguments) {
    std::tuple<Arguments...> all(arguments...);
    void*& word = std::get<sizeof...(Arguments) - 1>(all);
    const std::unique_ptr<HostCall> self(static_cast<HostCall*>(word));
    Guarded([&] { shadow::Order().Finished(self->point); });
    word = self->data;
    std::apply(self->function, all);
  }

  void (*function)(Arguments...);
  void* data;
  Point point;
};

inline constexpr auto kCallOnHost = [](auto real, CUstream stream, auto function, void* data,
                                       auto... flags) {
  using Call = HostCall<decltype(function)>;
  Call* call = nullptr;
  Guarded([&] {
    CUstream named = ExplicitStream(real, stream);
    if (function == nullptr || launch::IsCapturing(named)) return;
    if (Point point = launch::AllStreams().PointOf(named); !point.empty())
      call = new Call{function, data, std::move(point)};
    NoteUnknownWait(named);
  });
  const CUresult result = call != nullptr ? real(stream, &Call::Run, call, flags...)
                                          : real(stream, function, data, flags...);
  if (result != CUDA_SUCCESS) delete call;
  return IfQueued(result, real, stream,
                  [](auto& /*streams*/, CUstream named) { launch::NoteOpaqueWork(named); });
};

inline constexpr auto kDestroyStream = [](auto real, CUstream stream) {
  Guarded([&] {
    ReleaseQuarantinedOf(stream);
    launch::AllCaptures().End(stream);
    frameworks::ReleaseTorchPinnedBlocks();
    launch::AllStreams().Forget(stream);
  });
  return real(stream);
};

inline constexpr auto kDestroyEvent = [](auto real, CUevent event) {
  Guarded([&] { launch::AllStreams().Forget(event); });
  return real(event);
};

}  // namespace cushadow::interpose
