#include "launch/kernels.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/foresight.h"
#include "base/options.h"
#include "base/per_process.h"
#include "base/status.h"
#include "launch/driver.h"
#include "launch/monitor.h"
#include "launch/selection.h"
#include "launch/trust.h"
#include "report/notice.h"
#include "report/symbols.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {
namespace {

constexpr int kMaxVariants = 6;

// Its count of references lies just before it.
template <class T>
void NoteShared(const std::shared_ptr<T>& object) {
  constexpr size_t kCounts = 16;
  Foresight::Note(reinterpret_cast<const char*>(object.get()) - kCounts, kCounts + sizeof(T));
}

}  // namespace

std::atomic<int64_t>& Kernel::left_out() {
  if (left_out_ == nullptr)
    left_out_ = &TheMonitor().coverage().LeftOut(name_, ReasonFor(TheSelection().otherwise()));
  return *left_out_;
}

std::optional<absl::StatusOr<std::shared_ptr<Twin>>> Kernel::Known(
    const Context& context, std::optional<sass::Variant> variant) {
  const std::lock_guard lock(mutex_);
  const bool bare = variant && variant->bare;
  int others = 0;
  for (auto built = twins_.begin(); built != twins_.end(); ++built) {
    if (built->context.get() != &context || built->variant.bare != bare) continue;
    if (variant && built->variant != *variant && ++others < kMaxVariants) continue;
    Foresight::Note(twins_.data(), twins_.size() * sizeof(Built));
    if (built->twin.ok()) NoteShared(*built->twin);
    if (bare || !built->twin.ok() || built == twins_.begin()) return built->twin;
    std::rotate(twins_.begin(), built, built + 1);
    return twins_.front().twin;
  }
  return std::nullopt;
}

absl::StatusOr<std::shared_ptr<Twin>> Kernel::TwinIn(const std::shared_ptr<Context>& context,
                                                     std::optional<sass::Variant> variant) {
  if (auto known = Known(*context, variant)) return *std::move(known);
  if (!module_)
    return absl::NotFoundError("its module was loaded in a way that cushadow does not see");
  const std::lock_guard building(BuildLock());
  if (auto known = Known(*context, variant)) return *std::move(known);
  if (!variant) {
    variant = {.all_slow = ProcessOptions().debug_slow_path,
               .posts_once = ProcessOptions().debug_shrink != 0};
  }
  absl::Status trust;
  if (sass::FamilyOf(context->architecture()))
    trust = TrustTwins(context->device(), context->architecture());
  absl::StatusOr<std::shared_ptr<Twin>> twin =
      trust.ok() ? Twin::Build(*module_, name_, context, *variant, called_) : trust;
  if (absl::IsUnavailable(twin.status())) return twin;
  const std::lock_guard lock(mutex_);
  std::erase_if(twins_, [](const Built& built) { return built.context->destroyed(); });
  twins_.insert(twin.ok() && !variant->bare ? twins_.begin() : twins_.end(),
                {context, *variant, twin});
  return twin;
}

std::shared_ptr<Twin> Kernel::Extend(const std::shared_ptr<Context>& context,
                                     const std::shared_ptr<Twin>& twin) {
  const std::lock_guard building(BuildLock());
  const uint64_t address = twin->stray_call();
  twin->NoteStrayCall(0);
  if (!module_->HasFunctionAt(address, context) || !tried_calls_.insert(address).second)
    return twin;
  called_.push_back(address);
  const sass::Variant variant = twin->layout().variant;
  const auto larger = Twin::Build(*module_, name_, context, variant, called_);
  if (!larger.ok()) {
    called_.pop_back();
    if (absl::IsUnavailable(larger.status())) {
      tried_calls_.erase(address);
    } else {
      report::Notice(absl::StrCat("a function that ", report::Demangle(name_),
                                  " calls cannot be checked: ", larger.status().message()));
    }
    return twin;
  }
  // The smaller ones may still be running, or be in a graph.
  const std::lock_guard lock(mutex_);
  const auto outdated = [&](const Built& built) {
    return built.context == context && !built.variant.bare;
  };
  std::ranges::copy_if(twins_, std::back_inserter(replaced_), outdated);
  std::erase_if(twins_, outdated);
  twins_.insert(twins_.begin(), {context, variant, larger});
  return *larger;
}

const std::vector<sass::Parameter>& Kernel::ParametersIn(const Context& context) {
  std::call_once(parameters_read_, [&] {
    if (!module_) return;
    const std::lock_guard building(BuildLock());
    if (const auto cubin = module_->CubinOf(name_, context, false); cubin.ok())
      parameters_ = sass::ParametersOf(**cubin, name_);
  });
  return parameters_;
}

void Kernel::CopyAttributes(Twin& twin, CUfunction handle) {
  if (twin.HasAttributes(attributes_version_)) return;
  std::unique_lock lock(mutex_);
  const uint64_t version = attributes_version_;
  const std::optional<CUfunc_cache> cache = cache_;
  lock.unlock();
  twin.CopyAttributes(handle, version, cache);
}

absl::Status Kernel::Refresh(Twin& twin, CUfunction handle, CUstream stream) {
  CopyAttributes(twin, handle);
  return twin.has_constants() && variables_exposed() ? twin.MirrorConstants(stream)
                                                     : absl::OkStatus();
}

void Kernel::NoteAttributesChanged(std::optional<CUfunc_cache> cache) {
  const std::lock_guard lock(mutex_);
  ++attributes_version_;
  if (cache) cache_ = cache;
}

void Kernel::UnloadTwins() {
  std::unique_lock lock(mutex_);
  std::vector<Built> twins = std::exchange(twins_, {});
  std::ranges::copy(std::exchange(replaced_, {}), std::back_inserter(twins));
  lock.unlock();
  for (const auto& [context, variant, twin] : twins) {
    if (twin.ok()) (*twin)->Unload();
  }
}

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
  NoteShared(known->second.kernel);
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
