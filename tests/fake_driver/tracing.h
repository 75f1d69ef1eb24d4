// The callbacks that the fake CUPTI offers, for a few of the driver's functions.
#pragma once

#include <cupti.h>

#include <array>
#include <bitset>
#include <functional>
#include <string_view>

namespace cushadow::fake {

struct Subscriber {
  CUpti_CallbackFunc callback = nullptr;
  void* user = nullptr;
  std::array<std::bitset<CUPTI_DRIVER_TRACE_CBID_SIZE>, CUPTI_CB_DOMAIN_SIZE> enabled;
};

Subscriber& TheSubscriber();

// Runs `body` between its callbacks, unless the driver is calling itself.
CUresult Traced(CUpti_CallbackId id, const void* arguments, const char* kernel,
                const std::function<CUresult()>& body);

void AnnounceCubin(std::string_view cubin);

// How many buffers CUPTI gives a context. As with the real one, they outlive it.
size_t& BuffersForContext();
void KeepBuffersOfContext();

}  // namespace cushadow::fake
