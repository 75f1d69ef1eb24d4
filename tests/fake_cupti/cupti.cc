// A stand-in for libcupti.so.13, for tests: one subscriber, to the fake driver's callbacks.

#include "../fake_driver/tracing.h"

using cushadow::fake::TheSubscriber;

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback,
                           void* user) {
  if (TheSubscriber().callback != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  TheSubscriber() = {callback, user};
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&TheSubscriber());
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*handle*/) {
  TheSubscriber() = {};
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle /*handle*/,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  TheSubscriber().enabled.at(domain).set(id, enable != 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() { return cuptiUnsubscribe(nullptr); }
