// Shows one GPU as several at the shared CUDA runtime. Told of more devices by the driver's
// functions alone, the runtime refuses to start.
#pragma once

#include <string_view>

namespace cushadow::interpose {

// Before main: makes sure that the runtime's names lead here, or ends the process.
void LoadVirtualDevices();

// Before the driver is initialised: hides all GPUs but the first.
void HideOtherGpus();

// At the end: warns if the program never could have seen them.
void WarnIfVirtualDevicesUnused();

// Our function for a name of the runtime's. Null without virtual devices, or if we have none.
void* FindRuntimeHook(std::string_view name);

}  // namespace cushadow::interpose
