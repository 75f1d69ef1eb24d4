#pragma once

#include <dlfcn.h>

#include "launch/driver.h"

namespace cushadow::frameworks {

// Python loads extensions privately, so their symbols are found only through their own handles.
// Null if the library is not loaded or lacks the symbol.
template <class T>
T TorchSymbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = launch::RealDlsym(handle != nullptr ? handle : RTLD_NEXT, name);
  if (symbol == nullptr) dlerror();
  return reinterpret_cast<T>(symbol);
}

}  // namespace cushadow::frameworks
