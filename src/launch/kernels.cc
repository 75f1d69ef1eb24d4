#include "launch/kernels.h"

#include <mutex>

#include "base/foresight.h"
#include "base/per_process.h"
#include "launch/driver.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {

void Kernels::AddModule(void* handle, std::shared_ptr<Module> module) {
  const std::lock_guard lock(mutex_);
  modules_[handle] = std::make_shared<Loaded>(Loaded{std::move(module)});
}

void Kernels::AddModuleAlias(void* handle, void* library) {
  const std::lock_guard lock(mutex_);
  const auto known = modules_.find(library);
  if (known == modules_.end()) return;
  const std::shared_ptr<Loaded> loaded = known->second;
  if (std::exchange(modules_[handle], loaded) != loaded) loaded->aliases.push_back(handle);
}

std::shared_ptr<Module> Kernels::FindModule(void* handle) {
  const std::lock_guard lock(mutex_);
  const auto known = modules_.find(handle);
  return known == modules_.end() ? nullptr : known->second->module;
}

void Kernels::RemoveModule(void* handle, bool unload_twins) {
  std::shared_ptr<Loaded> loaded;
  {
    const std::lock_guard lock(mutex_);
    auto gone = modules_.extract(handle);
    if (!gone) return;
    loaded = std::move(gone.mapped());
    // After a context's end, the driver may have given one of these handles to something else.
    for (void* alias : loaded->aliases) {
      if (const auto it = modules_.find(alias); it != modules_.end() && it->second == loaded)
        modules_.erase(it);
    }
    for (void* kernel : loaded->kernel_handles) {
      if (const auto it = kernels_.find(kernel); it != kernels_.end() && it->second.owner == loaded)
        kernels_.erase(it);
    }
  }
  if (!unload_twins) return;
  for (const auto& [name, kernel] : loaded->kernels) kernel->UnloadTwins();
  if (loaded->module->variables_in_map()) {
    shadow::AllocationMap& map = shadow::Allocations();
    map.RemoveOwnedBy(loaded->module.get(), map.Now(),
                      report::CaptureStack(report::NativeDepth::kShallow));
  }
}

void Kernels::Bind(void* handle, const Handle& meaning) {
  if (std::exchange(kernels_[handle], meaning).kernel != meaning.kernel)
    meaning.owner->kernel_handles.push_back(handle);
}

void Kernels::AddKernel(void* handle, void* module, const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto owner = modules_.find(module);
  if (owner == modules_.end()) {
    kernels_.erase(handle);
    return;
  }
  std::shared_ptr<Kernel>& kernel = owner->second->kernels[name];
  if (!kernel) kernel = std::make_shared<Kernel>(owner->second->module, name);
  Bind(handle, {kernel, owner->second, owner->second->module->IsLibrary(module)});
}

void Kernels::AddKernelAlias(void* handle, void* kernel) {
  Get(kernel);
  const std::lock_guard lock(mutex_);
  const auto known = kernels_.find(kernel);
  if (known != kernels_.end()) {
    Bind(handle, {known->second.kernel, known->second.owner});
  } else {
    kernels_.erase(handle);
  }
}

std::shared_ptr<Kernel> Kernels::Find(void* handle) {
  const std::lock_guard lock(mutex_);
  const auto known = kernels_.find(handle);
  if (known == kernels_.end()) return nullptr;
  Foresight::Note(*known);
  Foresight::NoteShared(known->second.kernel);
  return known->second.kernel;
}

// A graph shows a library's kernel as a function of a module that the program never asked for.
void Kernels::AddFunctionOfLibrary(void* handle, std::string_view name) {
  std::vector<void*> namesakes;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [other, meaning] : kernels_) {
      if (meaning.of_library && meaning.kernel->name() == name) namesakes.push_back(other);
    }
  }
  for (void* kernel : namesakes) {
    CUfunction function = nullptr;
    CUSHADOW_DRIVER(cuKernelGetFunction)(&function, static_cast<CUkernel>(kernel));
    if (function == handle) return AddKernelAlias(handle, kernel);
  }
}

std::shared_ptr<Kernel> Kernels::Get(void* handle) {
  if (std::shared_ptr<Kernel> known = Find(handle)) return known;
  // A handle that was enumerated, not asked for by name. Only newer drivers can say what it is.
  const char* name = nullptr;
  CUmodule module = nullptr;
  CUlibrary library = nullptr;
  if (handle == nullptr) return std::make_shared<Kernel>(nullptr, "(null)");
  if (CUSHADOW_DRIVER(cuFuncGetName)(&name, static_cast<CUfunction>(handle)) == CUDA_SUCCESS &&
      CUSHADOW_DRIVER(cuFuncGetModule)(&module, static_cast<CUfunction>(handle)) == CUDA_SUCCESS) {
    AddKernel(handle, module, name);
    if (!Find(handle)) AddFunctionOfLibrary(handle, name);
  } else if (CUSHADOW_DRIVER(cuKernelGetName)(&name, static_cast<CUkernel>(handle)) ==
                 CUDA_SUCCESS &&
             CUSHADOW_DRIVER(cuKernelGetLibrary)(&library, static_cast<CUkernel>(handle)) ==
                 CUDA_SUCCESS) {
    AddKernel(handle, library, name);
  }
  std::shared_ptr<Kernel> found = Find(handle);
  return found ? found : std::make_shared<Kernel>(nullptr, name != nullptr ? name : "(unnamed)");
}

Kernels& AllKernels() { return PerProcess<Kernels>(); }

}  // namespace cushadow::launch
