// Modules, libraries, and the handles of their kernels and variables.
#pragma once

#include "interpose/hook.h"
#include "interpose/lifetime.h"
#include "launch/twins/kernels.h"

namespace cushadow::interpose {

void TrackImage(void* handle, bool is_library, const void* image, bool borrowed,
                launch::JitOptions jit);
void TrackImageFile(void* handle, bool is_library, const char* path, launch::JitOptions jit);
bool PromisesToKeepImage(const CUlibraryOption* options, void* const* values, unsigned count);
void TrackExposedVariable(void* module, const CUdeviceptr* address, const size_t* bytes);

// What follows the image or its path, in each of the loading functions.
inline launch::JitOptions JitOptionsIn() { return {}; }
inline launch::JitOptions JitOptionsIn(unsigned count, CUjit_option* options, void** values) {
  return {count, options, values};
}
launch::JitOptions JitOptionsIn(CUjit_option* options, void** values, unsigned count,
                                auto... /*rest*/) {
  return {count, options, values};
}

inline constexpr auto kLoadModule = [](auto real, CUmodule* out, const void* image, auto... rest) {
  return IfSucceeded(real(out, image, rest...),
                     [&] { TrackImage(*out, false, image, false, JitOptionsIn(rest...)); });
};

inline constexpr auto kLoadLibrary =
    [](auto real, CUlibrary* out, const void* image, CUjit_option* jit_options, void** jit_values,
       unsigned jit_count, CUlibraryOption* options, void** values, unsigned count) {
      return IfSucceeded(
          real(out, image, jit_options, jit_values, jit_count, options, values, count), [&] {
            TrackImage(*out, true, image, PromisesToKeepImage(options, values, count),
                       {jit_count, jit_options, jit_values});
          });
    };

template <bool IsLibrary>
inline constexpr auto kLoadFile = [](auto real, auto* out, const char* path, auto... rest) {
  return IfSucceeded(real(out, path, rest...),
                     [&] { TrackImageFile(*out, IsLibrary, path, JitOptionsIn(rest...)); });
};

// At exit, the end of the context unloads all twins at once.
inline constexpr auto kUnload = [](auto real, auto module) {
  Guarded([&] { launch::AllKernels().RemoveModule(module, !Exiting()); });
  return real(module);
};

inline constexpr auto kGetLibraryModule = [](auto real, CUmodule* out, CUlibrary library) {
  return IfSucceeded(real(out, library),
                     [&] { launch::AllKernels().AddModuleAlias(*out, library); });
};

inline constexpr auto kGetKernel = [](auto real, auto* out, auto module, const char* name) {
  return IfSucceeded(real(out, module, name),
                     [&] { launch::AllKernels().AddKernel(*out, module, name); });
};

inline constexpr auto kGetKernelFunction = [](auto real, CUfunction* out, CUkernel kernel) {
  return IfSucceeded(real(out, kernel), [&] { launch::AllKernels().AddKernelAlias(*out, kernel); });
};

inline constexpr auto kGetVariable = [](auto real, CUdeviceptr* address, size_t* bytes, auto module,
                                        const char* name) {
  size_t own_bytes = 0;  // The program need not ask for the size, but we must know it.
  if (bytes == nullptr && address != nullptr) bytes = &own_bytes;
  return IfSucceeded(real(address, bytes, module, name),
                     [&] { TrackExposedVariable(module, address, bytes); });
};

inline constexpr auto kSetCachePreference = [](auto real, auto kernel, auto setting, auto... rest) {
  return IfSucceeded(real(kernel, setting, rest...),
                     [&] { launch::AllKernels().Get(kernel)->NoteSet(setting); });
};

inline constexpr auto kSetKernelAttribute = [](auto real, CUfunction_attribute attribute, int value,
                                               CUkernel kernel, CUdevice device) {
  return IfSucceeded(real(attribute, value, kernel, device), [&] {
    launch::AllKernels().Get(kernel)->NoteSet({kernel, attribute, value, device});
  });
};

inline constexpr auto kSetFunctionAttribute = [](auto real, CUfunction function,
                                                 CUfunction_attribute attribute, int value) {
  return IfSucceeded(real(function, attribute, value), [&] {
    launch::AllKernels().Get(function)->NoteSet({function, attribute, value});
  });
};

}  // namespace cushadow::interpose
