// A stand-in for libcupti.so.13, for tests: one subscriber, to the fake driver's callbacks.

#include "../fake_driver/tracing.h"

using cushadow::fake::BuffersForContext, cushadow::fake::TheSubscriber;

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

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t* /*bytes*/,
                                      void* value) {
  if (attribute != CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE)
    return CUPTI_ERROR_INVALID_PARAMETER;
  *static_cast<size_t*>(value) = BuffersForContext();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* /*bytes*/,
                                      void* value) {
  if (attribute != CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_PRE_ALLOCATE_VALUE)
    return CUPTI_ERROR_INVALID_PARAMETER;
  BuffersForContext() = *static_cast<size_t*>(value);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() { return cuptiUnsubscribe(nullptr); }
