#include "launch/twins/kernels.h"

#include <mutex>

#include "base/per_process.h"
#include "launch/driver/driver.h"

namespace cushadow::launch {
namespace {

// A launch of no blocks runs nothing, and fails for its handle before it fails for its size.
bool IsRefused(void* handle) {
  const ScopedContext scope(CurrentContext());
  CUstream stream = nullptr;
  if (CUSHADOW_DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS)
    return false;
  const CUresult result = CUSHADOW_DRIVER(cuLaunchKernel)(static_cast<CUfunction>(handle), 0, 1, 1,
                                                          1, 1, 1, 0, stream, nullptr, nullptr);
  CUSHADOW_DRIVER(cuStreamDestroy)(stream);
  return result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

}  // namespace

void Kernels::AddModule(void* handle, std::shared_ptr<Module> module) {
  CUcontext context = module->is_library() ? nullptr : AllContexts().WithoutGreen(CurrentContext());
  const Lock lock(mutex_);
  modules_[handle] = {std::make_shared<Loaded>(Loaded{std::move(module)}), context};
}

void Kernels::AddModuleAlias(void* handle, void* library) {
  CUcontext context = AllContexts().WithoutGreen(CurrentContext());
  const Lock lock(mutex_);
  const auto known = modules_.find(library);
  if (known == modules_.end()) return;
  const std::shared_ptr<Loaded> loaded = known->second.loaded;
  if (std::exchange(modules_[handle], {loaded, context}).loaded != loaded)
    loaded->aliases.push_back(handle);
}

std::shared_ptr<Module> Kernels::FindModule(void* handle) {
  const Lock lock(mutex_);
  const auto known = modules_.find(handle);
  return known == modules_.end() ? nullptr : known->second.loaded->module;
}

void Kernels::RemoveModule(void* handle, bool unload_twins) {
  std::shared_ptr<Loaded> loaded;
  {
    const Lock lock(mutex_);
    auto gone = modules_.extract(handle);
    if (!gone) return;
    loaded = std::move(gone.mapped().loaded);
    // The driver may have given one of these handles to something else.
    for (void* alias : loaded->aliases) {
      if (const auto it = modules_.find(alias); it != modules_.end() && it->second.loaded == loaded)
        modules_.erase(it);
    }
    for (void* kernel : loaded->kernel_handles) {
      if (const auto it = kernels_.find(kernel);
          it != kernels_.end() && it->second.owner == loaded) {
        NoteEnded(kernel);
      }
    }
  }
  if (!unload_twins) return;
  for (const auto& [name, kernel] : loaded->kernels) kernel->UnloadTwins();
  loaded->module->RetireVariables(std::nullopt, shadow::Allocations().Now());
}

void Kernels::RemoveContext(CUcontext context, shadow::Epoch seen) {
  std::vector<std::shared_ptr<Loaded>> ended;
  std::vector<std::shared_ptr<Module>> libraries;
  {
    const Lock lock(mutex_);
    for (const auto& [handle, each] : modules_) {
      if (each.context == nullptr) libraries.push_back(each.loaded->module);
      if (each.context == context && !each.loaded->module->is_library())
        ended.push_back(each.loaded);
    }
    const auto belongs = [&](const auto& each) { return each.second.context == context; };
    absl::erase_if(modules_, belongs);
    std::vector<void*> handles;
    for (const auto& each : kernels_) {
      if (belongs(each)) handles.push_back(each.first);
    }
    for (void* handle : handles) NoteEnded(handle);
    for (const auto& [handle, each] : modules_) {
      Loaded& loaded = *each.loaded;
      std::erase_if(loaded.aliases, [&](void* alias) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return !modules_.contains(alias);
      });
      std::erase_if(loaded.kernel_handles, [&](void* kernel) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return !kernels_.contains(kernel);
      });
      for (const auto& [name, kernel] : loaded.kernels) kernel->ForgetEndedContexts();
    }
  }
  for (const auto& loaded : ended) loaded->module->RetireVariables(std::nullopt, seen);
  for (const auto& library : libraries) library->RetireVariables(context, seen);
  // This can be left to the next context's end, so it does not wait for a twin to be built.
  if (BuildLock().raw().try_lock()) {
    const Lock building(BuildLock(), std::adopt_lock);
    for (const auto& library : libraries) library->ForgetEndedContexts();
  }
}

void Kernels::NoteEnded(void* handle) {
  constexpr size_t kRemembered = 1 << 16;
  if (ended_.size() == kRemembered) ended_.clear();
  ended_.insert(handle);
  Unbind(handle);
}

bool Kernels::HasEnded(void* handle) {
  const Lock lock(mutex_);
  return ended_.contains(handle);
}

void Kernels::Bind(void* handle, const Handle& meaning) {
  if (std::exchange(kernels_[handle], meaning).kernel != meaning.kernel)
    meaning.owner->kernel_handles.push_back(handle);
  std::shared_ptr<Kernel> kernel = meaning.kernel;
  const Lock lock(launch_mutex_);
  for_launches_[handle].swap(kernel);
}

void Kernels::Unbind(void* handle) {
  {
    const Lock lock(launch_mutex_);
    for_launches_.erase(handle);
  }
  kernels_.erase(handle);
}

void Kernels::AddKernel(void* handle, void* module, const std::string& name) {
  const Lock lock(mutex_);
  ended_.erase(handle);
  const auto owner = modules_.find(module);
  if (owner == modules_.end()) {
    Unbind(handle);
    return;
  }
  const auto& [loaded, context] = owner->second;
  std::shared_ptr<Kernel>& kernel = loaded->kernels[name];
  if (!kernel) kernel = std::make_shared<Kernel>(loaded->module, name);
  Bind(handle, {kernel, loaded, context});
}

void Kernels::AddKernelAlias(void* handle, void* kernel) {
  Get(kernel);
  CUcontext context = AllContexts().WithoutGreen(CurrentContext());
  const Lock lock(mutex_);
  ended_.erase(handle);
  const auto known = kernels_.find(kernel);
  if (known != kernels_.end()) {
    Bind(handle, {known->second.kernel, known->second.owner, context});
  } else {
    Unbind(handle);
  }
}

std::shared_ptr<Kernel> Kernels::Find(void* handle) {
  const Lock lock(launch_mutex_);
  const auto known = for_launches_.find(handle);
  if (known == for_launches_.end()) return nullptr;
  return known->second;
}

// A graph shows a library's kernel as a function of a module that the program never asked for.
void Kernels::AddFunctionOfLibrary(void* handle, std::string_view name) {
  std::vector<void*> namesakes;
  {
    const Lock lock(mutex_);
    for (const auto& [other, meaning] : kernels_) {
      if (meaning.context == nullptr && meaning.kernel->name() == name) namesakes.push_back(other);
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
    // For an unknown module, AddKernel would undo what another thread has just learned.
    FindModule(module) ? AddKernel(handle, module, name) : AddFunctionOfLibrary(handle, name);
  } else if (CUSHADOW_DRIVER(cuKernelGetName)(&name, static_cast<CUkernel>(handle)) ==
                 CUDA_SUCCESS &&
             CUSHADOW_DRIVER(cuKernelGetLibrary)(&library, static_cast<CUkernel>(handle)) ==
                 CUDA_SUCCESS) {
    AddKernel(handle, library, name);
  }
  std::shared_ptr<Kernel> found = Find(handle);
  return found ? found : std::make_shared<Kernel>(nullptr, name != nullptr ? name : "(unnamed)");
}

std::shared_ptr<Kernel> Kernels::GetUnproven(void* handle) {
  if (std::shared_ptr<Kernel> known = Find(handle)) return known;
  return HasEnded(handle) && IsRefused(handle) ? std::make_shared<Kernel>(nullptr, "(unloaded)")
                                               : Get(handle);
}

Kernels& AllKernels() { return PerProcess<Kernels>(); }

}  // namespace cushadow::launch
