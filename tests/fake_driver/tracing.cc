#include "tracing.h"

#include <deque>
#include <string>

namespace cushadow::fake {
namespace {

thread_local int depth = 0;

void Tell(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  const Subscriber& subscriber = TheSubscriber();
  if (subscriber.enabled.at(domain)[id]) subscriber.callback(subscriber.user, domain, id, data);
}

}  // namespace

Subscriber& TheSubscriber() {
  static Subscriber subscriber;
  return subscriber;
}

CUresult Traced(CUpti_CallbackId id, const void* arguments, const char* kernel,
                const std::function<CUresult()>& body) {
  const bool outermost = depth++ == 0;
  CUresult result = CUDA_ERROR_UNKNOWN;
  CUpti_CallbackData call{CUPTI_API_ENTER, "cuFunction", arguments, &result, kernel};
  if (outermost) Tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
  result = body();
  call.callbackSite = CUPTI_API_EXIT;
  if (outermost) Tell(CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
  --depth;
  return result;
}

void AnnounceCubin(std::string_view cubin) {
  CUpti_ModuleResourceData module{.cubinSize = cubin.size(), .pCubin = cubin.data()};
  const CUpti_ResourceData resource{.resourceDescriptor = &module};
  Tell(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &resource);
}

size_t& BuffersForContext() {
  static size_t count = 3;
  return count;
}

void KeepBuffersOfContext() {
  constexpr size_t kBytes = 1 << 18;
  static auto* const kept = new std::deque<std::string>;
  if (TheSubscriber().callback != nullptr && BuffersForContext() != 0)
    kept->emplace_back(BuffersForContext() * kBytes, '.');
}

}  // namespace cushadow::fake
