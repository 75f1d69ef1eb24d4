#include "launch/twins/twin.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/options.h"
#include "base/status.h"
#include "launch/driver/driver.h"
#include "sass/analysis/own_shared.h"
#include "sass/image/bytes.h"

namespace cushadow::launch {
namespace {

constexpr auto kSharedMemoryMode = static_cast<CUfunction_attribute>(17);  // After CUDA 13.0.
constexpr std::array kSettableAttributes = {CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                                            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
                                            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
                                            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
                                            CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
                                            kSharedMemoryMode};

using sass::kReservedShared;

constinit std::atomic<bool> device_heap_in_use{false};
constinit std::atomic<bool> heap_is_used_unseen{false};

}  // namespace

bool Twin::DeviceHeapInUse() { return device_heap_in_use.load(std::memory_order_relaxed); }

bool Twin::HeapIsUsedUnseen() { return heap_is_used_unseen; }

absl::StatusOr<std::shared_ptr<Twin>> Twin::Build(Module& module, const std::string& name,
                                                  const std::shared_ptr<Context>& context,
                                                  const sass::Variant& variant,
                                                  const std::vector<uint64_t>& called,
                                                  MayLoad may_load_into) {
  const ScopedContext scope(context->handle());
  const bool may_load = may_load_into(*context);
  const auto found = module.CodeOf(name, *context, may_load);
  module.FindFunctions(found.value_or(nullptr), context);
  const auto calls = found.ok() ? (*found)->directory().CallsOf(name) : sass::Directory::Calls();
  if (calls.allocates) device_heap_in_use = true;
  if (!may_load)
    return absl::UnavailableError("its twin could not be loaded while other kernels kept running");
  CUSHADOW_ASSIGN_OR_RETURN(Code* const code, found);
  sass::Linkage linkage{module.Addresses(code->directory(), context), called, !variant.bare};
  if (calls.launches)
    linkage.addresses.merge(module.Descriptors(name, code->directory(), *context));
  auto twin = BuildFrom(module, *code, name, context, linkage, variant);
  if (!twin.ok() && !code->directory().function_slots.empty()) {
    linkage.guesses = false;  // The obstacle may be in a function that it never calls.
    twin = BuildFrom(module, *code, name, context, linkage, variant);
  }
  if (calls.allocates && (calls.launches || !twin.ok() || !(*twin)->layout().has_checks()))
    heap_is_used_unseen = true;
  return twin;
}

absl::StatusOr<std::shared_ptr<Twin>> Twin::BuildFrom(Module& module, Code& code,
                                                      const std::string& name,
                                                      const std::shared_ptr<Context>& context,
                                                      const sass::Linkage& linkage,
                                                      const sass::Variant& variant) {
  const sass::SymbolAddresses& variables = linkage.addresses;
  CUSHADOW_ASSIGN_OR_RETURN(sass::TwinImage image, code.TwinOf(name, linkage, variant));
  auto twin = std::make_shared<Twin>();
  twin->name_ = name;
  twin->context_ = context;
  if (image.cubin.empty()) return twin;
  twin->layout_ = std::move(image.layout);
  CUSHADOW_RETURN_IF_ERROR(context->Prepare());
  if (twin->layout_.unbounded_stack && twin->layout_.has_checks()) context->ReserveStack();
  for (const auto& [symbol, variable] : code.directory().variables) {
    if (variable.bank_offset && variables.contains(symbol))
      twin->constants_address_ = variables.at(symbol) - *variable.bank_offset;
  }
  if (ProcessOptions().debug_damage) sass::Damage(image.cubin);
  absl::Status status = twin->Load(image.cubin);
  if (status.ok() && image.reads_user_constants)
    status = twin->FindConstants(code.directory(), variables);
  if (status.ok()) status = twin->FindVariables(module, image, variables);
  if (status.ok()) return twin;
  twin->Unload();
  return status;
}

uint32_t Twin::SharedLimit(uint32_t dynamic_bytes) const {
  constexpr uint32_t kGranule = 128;
  const uint32_t end = Shared(dynamic_bytes).end();
  return layout_.uses_reserved_shared ? sass::RoundUp(end, kGranule) + kReservedShared : end;
}

absl::Status Twin::Load(const std::string& image) {
  CUresult result = CUSHADOW_DRIVER(cuModuleLoadData)(&module_, image.data());
  if (result == CUDA_SUCCESS)
    result = CUSHADOW_DRIVER(cuModuleGetFunction)(&function_, module_, name_.c_str());
  int static_bytes = 0;
  if (result == CUDA_SUCCESS)
    result = CUSHADOW_DRIVER(cuFuncGetAttribute)(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                                                 function_);
  shared_ = {
      sass::FindArchitecture(context_->architecture())->reserved_shared_first ? kReservedShared : 0,
      static_cast<uint32_t>(static_bytes)};
  absl::Status status = DriverStatus(result, "load its twin");
  return status.ok() || result == CUDA_ERROR_OUT_OF_MEMORY ? status
                                                           : absl::InternalError(status.message());
}

absl::Status Twin::FindVariables(Module& module, const sass::TwinImage& image,
                                 sass::SymbolAddresses variables) {
  for (const auto& [symbol, name] : image.copies) {
    CUdeviceptr address = 0;
    size_t bytes = 0;
    if (CUSHADOW_DRIVER(cuModuleGetGlobal)(&address, &bytes, module_, name.c_str()) != CUDA_SUCCESS)
      continue;
    TrackVariable(&module, Address(address), bytes);
    variables[symbol] = address;
  }
  for (const sass::Root& root : layout_.roots) {
    const auto address = variables.find(root.place);
    const bool known = root.kind == sass::Root::Kind::kVariable && address != variables.end();
    variable_roots_.emplace_back(known ? address->second : 0);
  }
  // A variable that is not in the map would be reported as a wild pointer.
  for (const sass::TwinLayout::Class& each : layout_.classes) {
    for (const sass::RootId id : each.lineage.added) {
      const sass::Root& root = layout_.roots[id];
      if (root.kind == sass::Root::Kind::kVariable && image.copies.contains(root.place) &&
          variable_roots_[id] == Address())
        return absl::NotFoundError("it uses a variable that cannot be found");
    }
  }
  return absl::OkStatus();
}

absl::Status Twin::FindConstants(const sass::Directory& directory,
                                 const sass::SymbolAddresses& variables) {
  std::vector<Constant> all;
  for (const auto& [symbol, variable] : directory.variables) {
    const auto address = variables.find(symbol);
    if (!variable.bank_offset || address == variables.end()) continue;
    Constant& constant = all.emplace_back(Constant{.original = address->second});
    const std::string& name = variable.name;
    if (CUSHADOW_DRIVER(cuModuleGetGlobal)(&constant.twin, &constant.bytes, module_,
                                           name.c_str()) != CUDA_SUCCESS) {
      return absl::InternalError(absl::StrCat("its twin lacks the constant ", name));
    }
  }
  // Both banks have the same layout, so one copy usually serves them all.
  std::ranges::sort(all, {}, &Constant::twin);
  for (const Constant& constant : all) {
    if (constants_.empty() ||
        constant.twin - constants_.back().twin != constant.original - constants_.back().original) {
      constants_.push_back(constant);
    } else {
      constants_.back().bytes = constant.twin + constant.bytes - constants_.back().twin;
    }
  }
  return absl::OkStatus();
}

void Twin::CopyAttributes(CUfunction original, const Settings& settings) {
  const ScopedContext scope(context_->handle());
  int unused = 0;
  if (CUSHADOW_DRIVER(cuFuncGetAttribute)(&unused, CU_FUNC_ATTRIBUTE_NUM_REGS, original) !=
      CUDA_SUCCESS) {
    CUSHADOW_DRIVER(cuKernelGetFunction)(&original, reinterpret_cast<CUkernel>(original));
  }
  const bool all = attributes_version_ == 0 || settings.cache;
  for (const CUfunction_attribute attribute : kSettableAttributes) {
    if (!all && (settings.attributes >> attribute & 1) == 0) continue;
    int wanted = 0;
    int current = 0;
    if (CUSHADOW_DRIVER(cuFuncGetAttribute)(&wanted, attribute, original) == CUDA_SUCCESS &&
        CUSHADOW_DRIVER(cuFuncGetAttribute)(&current, attribute, function_) == CUDA_SUCCESS &&
        wanted != current) {
      CUSHADOW_DRIVER(cuFuncSetAttribute)(function_, attribute, wanted);
    }
  }
  if (settings.cache) CUSHADOW_DRIVER(cuFuncSetCacheConfig)(function_, *settings.cache);
  attributes_version_.store(settings.version, std::memory_order_release);
}

absl::Status Twin::CopyConstants(CUstream stream) const {
  for (const Constant& constant : constants_) {
    CUSHADOW_RETURN_IF_ERROR(
        DriverStatus(CUSHADOW_DRIVER(cuMemcpyDtoDAsync)(constant.twin, constant.original,
                                                        constant.bytes, stream),
                     "copy its constants"));
  }
  return absl::OkStatus();
}

void Twin::Unload() {
  if (module_ == nullptr || context_->destroyed()) return;
  const ScopedContext scope(context_->handle());
  CUSHADOW_DRIVER(cuModuleUnload)(std::exchange(module_, nullptr));
}

}  // namespace cushadow::launch
