// Our subscription to CUPTI's callbacks. CUPTI takes one subscriber, so ours yields to any other.
// Thread-safe.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"

namespace cushadow::cupti {

// Hears of one of the driver's functions, after a call that we did not make has succeeded.
struct Observer {
  uint32_t call;                        // CUPTI's number for the function.
  void (*note)(const void* arguments);  // They lie in order, as in a structure.
};

// Tries once in a process, unless no CUPTI could be found. `observers` must last. `needed` says
// that CUPTI is our only view of the driver.
absl::Status Subscribe(std::span<const Observer> observers, bool needed);

// CUPTI's callbacks slow every launch. Code that goes around us also gets its kernels or its memory
// that way, so launches are counted only early in a process, and again once an observer has heard a
// call. For the hooks of launches, outside all locks.
void StopCountingIfQuiet();

// CUPTI gives each new context buffers for a profiler's records, and keeps 9 MiB of host memory
// for them after its end. From this call on, it gives none while we are its subscriber.
void NoteContextEnded();

// Before the program first uses `function` of some copy of CUPTI. There is no way back.
void StepAside(const void* function);

}  // namespace cushadow::cupti
