#include "launch/monitor.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

#include "base/interned.h"
#include "base/options.h"
#include "base/per_process.h"
#include "base/threads.h"
#include "launch/blame.h"
#include "launch/faults.h"
#include "launch/guarded.h"
#include "launch/progress.h"
#include "launch/sampler.h"
#include "launch/selection.h"
#include "report/channel.h"
#include "report/notice.h"
#include "report/suppressor.h"

namespace cushadow::launch {
namespace {

constexpr long kPollNanoseconds = 5'000'000;
constexpr std::chrono::seconds kReportLimit{10};  // To name a finding's frames and print them.

// A child of vfork shares these with its parent, so the process id tells whose they are.
constinit std::atomic<Monitor*> running{nullptr};
constinit std::atomic<pid_t> running_in{0};

// What the program printed before its bug is worth having, unless a thread is in the midst of it.
void FlushStdout() {
  if (ftrylockfile(stdout) != 0) return;
  fflush_unlocked(stdout);
  funlockfile(stdout);
}

}  // namespace

void ExitNow(int status) {
  while (true) syscall(SYS_exit_group, status);
}

Monitor& TheMonitor() { return PerProcess<Monitor>(); }

Monitor* Monitor::Running() { return running_in == getpid() ? running.load() : nullptr; }

bool Monitor::Start() {
  Monitor& monitor = TheMonitor();
  if (monitor.started_.exchange(true)) return false;
  report::JoinChannel();
  monitor.answered_ = report::LatestRequest();
  sem_init(&monitor.wake_, 0, 0);
  running = &monitor;
  running_in = getpid();
  StartQuietThread([&monitor] { monitor.Watch(); });
  return true;
}

void Monitor::Watch() {
  pthread_setname_np(pthread_self(), "cushadow");
  while (!finished_) {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += kPollNanoseconds;
    deadline.tv_sec += deadline.tv_nsec / 1'000'000'000;
    deadline.tv_nsec %= 1'000'000'000;
    const bool asked_to_finish = sem_timedwait(&wake_, &deadline) == 0;
    Guarded([&] {
      if (asked_to_finish) {
        SettleAll(std::chrono::milliseconds(finish_limit_ms_));
        Finish();
      } else {
        Drain();
        Tend();
      }
    });
  }
}

void Monitor::Tend() {
  const auto now = std::chrono::steady_clock::now();
  TheSelection().NoteTime(std::chrono::duration<double>(now - began_).count());
  if (ProcessOptions().watching()) TheSampler().NotePassed(now - std::exchange(tended_, now));
  AnswerHost(false);
  if (asked_to_list_.exchange(false)) ListUnfinished();
  for (; toggles_ > 0; --toggles_)
    report::Note(TheSelection().Toggle() ? "full checking is on" : "full checking is off");
}

void Monitor::Handle(const abi::Post& post, int device) {
  std::optional<LaunchRecord> launch = history_.Find(post.launch);
  report::StackId captured_at = report::StackId::kNone;
  if (launch && post.replay != post.launch) {
    const LaunchRecord replay = history_.Find(post.replay)
                                    .value_or(LaunchRecord{{.epoch = shadow::Allocations().Now(),
                                                            .scope = report::CurrentScope()}});
    captured_at = std::exchange(launch->launched_at, replay.launched_at);
    launch->epoch = replay.epoch;
    launch->scope = replay.scope;
  }
  if (post.expired != 0 || abi::IsStrayCall(post)) {
    if (launch && abi::IsStrayCall(post)) launch->twin->NoteStrayCall(post.address);
    ClearIfLarge(retracted_);
    if (retracted_.insert({post.launch, post.replay}).second) {
      coverage_.CountChecked(-1);
      coverage_.CountUnchecked(launch ? launch->twin->name() : kForgottenKernel,
                               abi::IsStrayCall(post)
                                   ? "it called a function that its twin did not have"
                                   : "it outlived its copy of the allocation map");
    }
    return;
  }
  if (ProcessOptions().debug_shrink != 0) {
    if (launch && (post.descriptor & abi::kShared) == 0)
      coverage_.NoteShrunk(launch->twin->name(), true);
    return;
  }
  // Blame takes the map's lock for long, which a bug that stays must not do at each launch.
  ClearIfLarge(suppressed_sites_);
  if (launch) {
    const report::StackId origin = post.replay != post.launch ? captured_at : launch->launched_at;
    if (report::TheSuppressor().Suppressed(launch->twin->name(), origin, launch->forward_at) ==
            report::kAllKinds &&
        !suppressed_sites_.emplace(launch->twin->name(), origin, post.site).second)
      return;
  }
  reporting_ = true;
  report::Finding finding = Blame(post, device, launch);
  finding.captured_at = captured_at;
  ReportLocked(std::move(finding), launch ? launch->epoch : shadow::Allocations().Now());
}

bool Monitor::Report(const report::Finding& finding) {
  const std::lock_guard lock(drain_mutex_);
  DrainLocked(false);
  if (HasStoodDown() && !finding.fault) return false;
  reporting_ = true;
  return ReportLocked(finding, shadow::Allocations().Now());
}

bool Monitor::ReportLocked(report::Finding finding, shadow::Epoch epoch) {
  using Standing = report::Reporter::Standing;
  if (!finding.scope) finding.scope = report::CurrentScope();
  const Standing standing = reporter_.Admit(finding);
  if (standing == Standing::kWaived) return false;
  if (standing == Standing::kFresh) {
    if (finding.allocation && finding.HasAccess())
      finding.adjacent = AdjacentTo(*finding.allocation, epoch);
    reporter_.Report(finding);
  }
  if (reporter_.failed() && !ProcessOptions().keep_going && !finding.leak) {
    reporter_.Close(coverage_.Summarize());
    FlushStdout();
    ExitNow(kFindingStatus);
  }
  return !ProcessOptions().report_only;
}

void Monitor::AnswerHost(bool settle) {
  const uint64_t request = report::LatestRequest();
  if (answered_.exchange(request) == request && !settle) return;
  for (const std::shared_ptr<Context>& context : AllContexts().All()) {
    if (settle) Settle(*context);
  }
  Drain();
  reporter_.Answer(coverage_.Summarize(), request);
}

void Monitor::DrainLocked(bool last) {
  std::vector<abi::Post> posts;
  for (const std::shared_ptr<Context>& context : AllContexts().All()) {
    posts.clear();
    if (!context->mailbox().Collect(last, posts)) {
      report::Notice(
          "kernels found bad accesses faster than they could be reported; some are left out");
      coverage_.MarkIncomplete();
    }
    for (const abi::Post& post : posts) Handle(post, context->device());
  }
}

void Monitor::Drain() {
  const std::lock_guard lock(drain_mutex_);
  DrainLocked(false);
}

void Monitor::Settle(Context& context) {
  if (!AllContexts().capturing()) context.Settle(kExitLimit);
  Drain();
  NoteIfFault(context.last_wait());
}

void Monitor::SettleAll(std::chrono::milliseconds limit) {
  for (const std::shared_ptr<Context>& context : AllContexts().All()) {
    if (context->Settle(limit)) continue;
    report::Notice("kernels were still running when the process ended");
    coverage_.MarkIncomplete();
  }
  Drain();
  for (const std::shared_ptr<Context>& context : AllContexts().All())
    NoteIfFault(context->last_wait());
}

bool Monitor::Finish() {
  const std::lock_guard lock(drain_mutex_);
  DrainLocked(true);
  reporter_.Close(coverage_.Summarize());
  finished_ = true;
  return reporter_.failed();
}

bool Monitor::FinishFromAnywhere(std::chrono::milliseconds limit) {
  finish_limit_ms_ = limit.count();
  sem_post(&wake_);
  const timespec pause{.tv_nsec = 1'000'000};
  const auto began = std::chrono::steady_clock::now();
  const auto patience = [&] {
    return limit + (reporting_ ? kReportLimit : std::chrono::seconds(1));
  };
  while (!finished_ && std::chrono::steady_clock::now() - began < patience())
    nanosleep(&pause, nullptr);
  return reporter_.failed();
}

}  // namespace cushadow::launch
