// Initialisation, each device's one context, and cuGetProcAddress.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iostream>

#include "base/cpu/instructions.h"
#include "state.h"
#include "tracing.h"

namespace cushadow::fake {
namespace {

State& TheState() {
  static auto* const state = new State();
  return *state;
}

struct ContextStack {
  std::array<CUcontext, 16> contexts;
  size_t top;
};
thread_local ContextStack stack;

bool IsNamedBy(const char* variable, const QueuedLaunch& launch) {
  const char* name = getenv(variable);
  return name != nullptr && launch.function->name == name;
}

}  // namespace

int CurrentDevice() {
  const int* references = reinterpret_cast<int*>(stack.contexts[stack.top]);
  const Locked state;
  return references != nullptr && *references > 0 ? references - state->context_references.data()
                                                  : -1;
}

const Memory& TheMemory() { return TheState().memory; }

Locked::Locked() : state_(TheState()), lock_(state_.mutex) {}

CUresult Locked::Synchronize() const {
  for (; !state_.queue.empty(); state_.queue.pop_front()) {
    try {
      state_.queue.front().grid.code = state_.code;
      if (state_.fault != CUDA_SUCCESS) continue;
      const QueuedLaunch& launch = state_.queue.front();
      if (launch.write) {
        launch.write();
        continue;
      }
      Execute(launch.grid, state_.memory);
      if (IsNamedBy("FAKE_BREAKS_IN", launch)) state_.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
      if (IsNamedBy("FAKE_HANGS_IN", launch)) {
        while (true) pause();
      }
    } catch (const Stop& stop) {
      state_.fault = stop.error;
    } catch (const std::exception& error) {
      std::cerr << "fake driver: " << state_.queue.front().function->name << ": " << error.what()
                << "\n";
      if (dynamic_cast<const Unsupported*>(&error) == nullptr || getenv("FAKE_GIVES_UP") == nullptr)
        state_.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
  }
  return state_.fault;
}

CUresult AwaitQueue() {
  // The first other thread that waits is never scheduled again.
  static std::atomic<bool> starved = false;
  if (gettid() != getpid() && getenv("FAKE_STARVES_A_WAITER") != nullptr && !starved.exchange(true))
    pause();
  return Locked().Synchronize();
}

}  // namespace cushadow::fake

using cushadow::fake::Locked;
using cushadow::fake::stack;

CUresult cuInit(unsigned /*flags*/) {
  static std::atomic_flag initialized;
  const char* tool = getenv("CUDA_INJECTION64_PATH");
  if (tool != nullptr && !initialized.test_and_set())
    reinterpret_cast<int (*)()>(dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection"))();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  const char* given = getenv("FAKE_DEVICES");
  *count = given != nullptr ? std::stoi(given) : 1;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult /*error*/, const char** name) {
  *name = "an error of the fake driver";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

// Goes past a preloaded dlsym, as the real driver's own table does.
CUresult cuGetProcAddress(const char* name, void** out, int /*version*/, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* /*status*/) {
  const auto look_up =
      reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_NEXT, "dlsym", CUSHADOW_FIRST_GLIBC));
  void* self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  for (const char* suffix :
       {flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? "_ptsz" : "_v2", "_v2", ""}) {
    *out = look_up(self, (std::string(name) + suffix).c_str());
    if (*out != nullptr) return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const char* minor = getenv("FAKE_MINOR");
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR && minor != nullptr)
    *value = std::stoi(minor);
  if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS && getenv("FAKE_PAGEABLE") != nullptr)
    *value = 1;
  if (attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ||
      attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)
    *value = 1;
  if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) *value = 48 << 10;
  if (attribute == CU_DEVICE_ATTRIBUTE_WARP_SIZE) *value = cushadow::fake::kLanes;
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE && getenv("FAKE_EXCLUSIVE") != nullptr)
    *value = CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  int count = 0;
  cuDeviceGetCount(&count);
  *device = ordinal;
  return ordinal < count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (cuDeviceGet(&device, device) != CUDA_SUCCESS) return CUDA_ERROR_INVALID_DEVICE;
  if (const char* path = getenv("FAKE_EXCLUSIVE")) {
    static const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (flock(file, LOCK_EX | LOCK_NB) != 0) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  }
  *context = reinterpret_cast<CUcontext>(&++Locked()->context_references.at(device));
  return CUDA_SUCCESS;
}

// Work that is still queued is lost, as it may be on a GPU.
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  const Locked state;
  const bool ends = --state->context_references.at(device) == 0;
  if (std::ranges::max(state->context_references) > 0) {
    if (ends) state->memory.FreePlainBlocksOf(device);
    return CUDA_SUCCESS;
  }
  state->queue.clear();
  state->memory.UnmapAll();
  cushadow::fake::EndModules();
  cushadow::fake::KeepBuffersOfContext();
  state->fault = CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  Locked()->context_references.at(device) = 1;
  return cuDevicePrimaryCtxRelease(device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = Locked()->context_references.at(device) > 0 ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext /*peer*/, unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuCtxDisablePeerAccess(CUcontext /*peer*/) { return CUDA_SUCCESS; }

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = stack.contexts[stack.top];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  stack.contexts[stack.top] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  stack.contexts.at(++stack.top) = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = stack.contexts.at(stack.top--);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = cushadow::fake::CurrentDevice();
  return *device >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSynchronize() {
  return cushadow::fake::SpoilCaptures() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                         : cushadow::fake::AwaitQueue();
}

CUresult cuCtxRecordEvent(CUcontext /*context*/, CUevent /*event*/) {
  return cushadow::fake::SpoilCaptures() ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuCtxGetLimit(size_t* value, CUlimit /*limit*/) {
  *value = Locked()->stack_limit;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit /*limit*/, size_t value) {
  Locked()->stack_limit = value;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* id, int bytes, CUdevice device) {
  snprintf(id, bytes, "0000:%02d:00.0", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int bytes, CUdevice /*device*/) {
  snprintf(name, bytes, "Fake GPU");
  return CUDA_SUCCESS;
}
