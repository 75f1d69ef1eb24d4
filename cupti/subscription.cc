#include "cupti/subscription.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "base/guarded.h"
#include "base/locks.h"
#include "base/options.h"
#include "base/per_process.h"
#include "base/status.h"
#include "cupti/launches.h"
#include "cupti/library.h"
#include "launch/coverage/coverage.h"
#include "launch/driver/driver.h"
#include "launch/twins/jit.h"

namespace cushadow::cupti {
namespace {

constexpr int64_t kCountedLaunches = 8192;

// The launches until the counting may stop. Not above 0 once it has, or must not.
constinit std::atomic<int64_t> launches_to_count{0};

struct Subscription {
  Mutex<rank::kCupti, std::recursive_mutex> mutex;
  bool tried ABSL_GUARDED_BY(mutex) = false;
  Library library;
  CUpti_SubscriberHandle handle = nullptr;
  std::span<const Observer> observers;
  size_t buffers_withheld ABSL_GUARDED_BY(mutex) = 0;
  std::atomic<bool> bypassed{false};
};

// How many buffers a new context gets. Zero if CUPTI does not say.
size_t Buffers(const Library& library) {
  size_t count = 0;
  size_t bytes = sizeof count;
  library.get_attribute(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, &bytes, &count);
  return count;
}

void SetBuffers(const Library& library, size_t count) {
  size_t bytes = sizeof count;
  library.set_attribute(CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE, &bytes, &count);
}

// An older CUPTI refuses the calls that it does not know, which its driver lacks too.
void HearLaunches(const Subscription& subscription, bool hears) {
  for (const CUpti_CallbackId id : LaunchCalls())
    subscription.library.enable(hears ? 1 : 0, subscription.handle, CUPTI_CB_DOMAIN_DRIVER_API, id);
}

void NoteBypass(Subscription& subscription) {
  if (subscription.bypassed.exchange(true) || ProcessOptions().watching()) return;
  const Lock lock(subscription.mutex);
  if (subscription.handle != nullptr) HearLaunches(subscription, true);
}

void NoteCall(Subscription& subscription, CUpti_CallbackId id, const CUpti_CallbackData& call) {
  if (call.callbackSite != CUPTI_API_EXIT ||
      *static_cast<const CUresult*>(call.functionReturnValue) != CUDA_SUCCESS)
    return;
  if (!launch::OwnCall::Active()) NoteBypass(subscription);
  if (NoteIfLaunch(id, call) || launch::OwnCall::Active()) return;
  const auto observer = std::ranges::find(subscription.observers, id, &Observer::call);
  if (observer != subscription.observers.end()) observer->note(call.functionParams);
}

void Callback(void* subscription, CUpti_CallbackDomain domain, CUpti_CallbackId id,
              const void* data) {
  Guarded([&] {
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
      NoteCall(*static_cast<Subscription*>(subscription), id,
               *static_cast<const CUpti_CallbackData*>(data));
    } else if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
      const auto& module = *static_cast<const CUpti_ModuleResourceData*>(
          static_cast<const CUpti_ResourceData*>(data)->resourceDescriptor);
      launch::NoteLoadedCubin({module.pCubin, module.cubinSize});
    }
  });
}

// A Python program may yet import a framework, which would then get our copy in place of its own.
bool IsPython() {
  const bool found = launch::RealDlsym(RTLD_DEFAULT, "Py_IsInitialized") != nullptr;
  dlerror();
  return found;
}

// Nsight Systems and compute-sanitizer come in this way, and need the driver's callbacks.
bool AnotherToolIsInjected() {
  const char* path = getenv("CUDA_INJECTION64_PATH");
  return path != nullptr && *path != '\0' && !std::string_view(path).ends_with("libcushadow.so");
}

void EnableCallbacks(const Subscription& subscription, bool needed) {
  const auto enable = [&](CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    subscription.library.enable(1, subscription.handle, domain, id);
  };
  // Watch mode leaves most launches unchecked anyway, and cannot spare the time to count them.
  const Options& options = ProcessOptions();
  const bool counts = needed || !options.watching();
  if (counts) HearLaunches(subscription, true);
  const bool may_stop = counts && !needed && !options.deep() && !options.fail_on_unchecked;
  launches_to_count = may_stop ? kCountedLaunches : 0;
  launch::TheCoverage().SetCuptiCounting(counts);
  for (const Observer& each : subscription.observers) enable(CUPTI_CB_DOMAIN_DRIVER_API, each.call);
  enable(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED);
}

}  // namespace

absl::Status Subscribe(std::span<const Observer> observers, bool needed) {
  auto& subscription = PerProcess<Subscription>();
  const Lock lock(subscription.mutex);
  const std::string& wish = ProcessOptions().cupti;
  if (subscription.tried) return absl::OkStatus();
  if (wish == "off") return absl::CancelledError("it is turned off");
  if (!needed && AnotherToolIsInjected()) return absl::CancelledError("another tool needs it");
  CUSHADOW_ASSIGN_OR_RETURN(subscription.library,
                            OpenLibrary(wish == "auto" ? "" : wish, needed || !IsPython()));
  subscription.tried = true;
  subscription.observers = observers;
  const CUptiResult result =
      subscription.library.subscribe(&subscription.handle, Callback, &subscription);
  if (result != CUPTI_SUCCESS) {
    subscription.handle = nullptr;
    return absl::UnavailableError(absl::StrCat("it refused a subscriber with error ", result));
  }
  EnableCallbacks(subscription, needed);
  launch::SetCubinsAnnounced(true);
  return absl::OkStatus();
}

void StopCountingIfQuiet() {
  if (launches_to_count.load(std::memory_order_relaxed) <= 0 || --launches_to_count != 0) return;
  auto& subscription = PerProcess<Subscription>();
  const Lock lock(subscription.mutex);
  if (subscription.handle == nullptr || subscription.bypassed) return;
  launch::TheCoverage().SetCuptiCounting(false);
  HearLaunches(subscription, false);
}

void NoteContextEnded() {
  auto& subscription = PerProcess<Subscription>();
  const Lock lock(subscription.mutex);
  if (subscription.handle == nullptr || subscription.buffers_withheld != 0) return;
  subscription.buffers_withheld = Buffers(subscription.library);
  if (subscription.buffers_withheld != 0) SetBuffers(subscription.library, 0);
}

void StepAside(const void* function) {
  auto& subscription = PerProcess<Subscription>();
  const Lock lock(subscription.mutex);
  subscription.tried = true;
  if (subscription.handle == nullptr) return;
  launch::SetCubinsAnnounced(false);
  launch::TheCoverage().SetCuptiCounting(false);
  // The program may have set a number of its own since.
  if (subscription.buffers_withheld != 0 && Buffers(subscription.library) == 0)
    SetBuffers(subscription.library, subscription.buffers_withheld);
  subscription.library.unsubscribe(std::exchange(subscription.handle, nullptr));
  if (!subscription.library.Holds(function)) subscription.library.finalize();
}

}  // namespace cushadow::cupti
