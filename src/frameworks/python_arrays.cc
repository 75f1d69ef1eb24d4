#include "frameworks/python_arrays.h"

#include "base/per_process.h"
#include "frameworks/tensors.h"
#include "launch/devices.h"
#include "launch/fallbacks.h"
#include "launch/guarded.h"
#include "launch/quarantine_budget.h"
#include "launch/reuse.h"
#include "shadow/quarantine.h"

namespace cushadow::frameworks {
namespace {

struct Held : shadow::Quarantine<Object> {};
enum Flags : uint8_t { kOnHost = 1, kForAllDevices = 2 };

}  // namespace

void Issue(void* data, size_t bytes, size_t block_bytes, CUstream stream, int flags) {
  launch::Guarded([&] {
    const std::optional<CUstream> home =
        (flags & kOnHost) != 0 ? std::nullopt : std::optional(stream);
    shadow::Record tensor = NewTensor(data, bytes, block_bytes, home);
    tensor.counted = true;
    tensor.device = launch::DeviceOf(nullptr);
    if ((flags & kForAllDevices) == 0)
      tensor.rights = shadow::Rights::OfDeviceMemory(tensor.device);
    launch::CheckReissue({tensor.begin, tensor.end()}, home);
    // CuPy's one pool serves all virtual devices.
    shadow::Allocations().AddTensor(tensor, launch::HasVirtualDevices());
  });
}

void Retire(void* data, Object owner, int hold) {
  launch::Guarded([&] {
    const std::optional<FreedTensor> freed = FreeTensor(data);
    if (!freed || !freed->may_hold || hold == 0) return;
    Python<"Py_IncRef", void>(owner);
    const uint64_t bytes = freed->record.bytes + freed->record.padding;
    for (Object each : PerProcess<Held>().Hold(owner, bytes, launch::QuarantineBudget()))
      Drop(each);
  });
}

void GiveWay() {
  launch::NoteOutOfMemory();
  launch::Guarded([] {
    for (Object each : PerProcess<Held>().TakeAll()) Drop(each);
  });
}

void FallBack(const char* reason) {
  launch::Guarded([&] { launch::NoteFallback(reason); });
}

}  // namespace cushadow::frameworks
