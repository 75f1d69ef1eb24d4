#include "launch/monitor/monitor.h"

#include <pthread.h>
#include <unistd.h>

#include "base/guarded.h"
#include "base/notice.h"
#include "base/options.h"
#include "base/per_process.h"
#include "base/threads.h"
#include "launch/coverage/sampler.h"
#include "launch/coverage/selection.h"
#include "launch/monitor/progress.h"
#include "launch/monitor/questions.h"
#include "launch/monitor/settle.h"
#include "report/channel.h"

namespace cushadow::launch {
namespace {

constexpr long kPollNanoseconds = 5'000'000;
constexpr std::chrono::seconds kReportLimit{10};  // To name a finding's frames and print them.

// A child of vfork shares these with its parent, so the process id tells whose they are.
constinit std::atomic<Monitor*> running{nullptr};
constinit std::atomic<pid_t> running_in{0};

}  // namespace

Monitor* Monitor::Running() { return running_in == getpid() ? running.load() : nullptr; }

bool Monitor::MayBeRunning() { return running.load(std::memory_order_relaxed) != nullptr; }

bool Monitor::Start() {
  auto& monitor = PerProcess<Monitor>();
  if (monitor.started_ || monitor.started_.exchange(true)) return false;
  report::JoinChannel();
  SkipEarlierRequests();
  sem_init(&monitor.wake_, 0, 0);
  running = &monitor;
  running_in = getpid();
  StartQuietThread([&monitor] { monitor.Run(); });
  StartAnswering();
  return true;
}

void Monitor::Run() {
  pthread_setname_np(pthread_self(), "cushadow");
  while (!findings_.closed()) {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += kPollNanoseconds;
    deadline.tv_sec += deadline.tv_nsec / 1'000'000'000;
    deadline.tv_nsec %= 1'000'000'000;
    const bool asked_to_finish = sem_timedwait(&wake_, &deadline) == 0;
    Guarded([&] {
      if (asked_to_finish) {
        SettleAll(std::chrono::milliseconds(finish_limit_ms_));
        findings_.Close();
      } else {
        findings_.Drain();
        Tend();
      }
    });
  }
}

void Monitor::Tend() {
  const auto now = std::chrono::steady_clock::now();
  TheSelection().NoteTime(std::chrono::duration<double>(now - began_).count());
  if (ProcessOptions().watching()) TheSampler().NotePassed(now - std::exchange(tended_, now));
  AnswerRunner(false);
  if (asked_to_list_.exchange(false)) ListUnfinished();
  for (; toggles_ > 0; --toggles_)
    Note(TheSelection().Toggle() ? "full checking is on" : "full checking is off");
}

bool Monitor::Finish(std::chrono::milliseconds limit) {
  finish_limit_ms_ = limit.count();
  sem_post(&wake_);
  const timespec pause{.tv_nsec = 1'000'000};
  const auto began = std::chrono::steady_clock::now();
  const auto patience = [&] {
    return limit + (findings_.any() ? kReportLimit : std::chrono::seconds(1));
  };
  while (!findings_.closed() && std::chrono::steady_clock::now() - began < patience())
    nanosleep(&pause, nullptr);
  return findings_.failed();
}

}  // namespace cushadow::launch
