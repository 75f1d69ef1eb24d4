// As much of libnvidia-ml.so.1 as cushadow asks for: a GPU with one Xid and some ECC errors.

#include <cstdint>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming): NVML's names.
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus, const void** device) {
  *device = bus;
  return 0;
}

int nvmlEventSetCreate(const void** events) {
  *events = events;
  return 0;
}

int nvmlDeviceRegisterEvents(void* /*device*/, uint64_t /*kinds*/, void* /*events*/) { return 0; }

int nvmlEventSetWait_v2(void* /*events*/, uint64_t* event, unsigned /*patience*/) {
  constexpr int kTimeout = 10;
  static bool told = false;
  event[2] = 94;
  return std::exchange(told, true) ? kTimeout : 0;
}

int nvmlDeviceGetTotalEccErrors(void* /*device*/, int uncorrected, int /*since*/, uint64_t* count) {
  *count = uncorrected != 0 ? 2 : 1234;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
