#include "launch/twins/module.h"

#include <algorithm>

#include "base/locks.h"
#include "base/per_process.h"
#include "base/status.h"
#include "launch/driver/devices.h"
#include "launch/driver/driver.h"
#include "launch/twins/descriptors.h"
#include "sass/image/bytes.h"
#include "shadow/map_view.h"

namespace cushadow::launch {

Mutex<rank::kBuild>& BuildLock() { return PerProcess<Mutex<rank::kBuild>>(); }

Module::Module(void* handle, bool is_library, std::string_view image, bool borrowed, JitOptions jit)
    : handle_(handle),
      is_library_(is_library),
      copy_(borrowed ? "" : image),
      image_(borrowed ? image : copy_),
      jit_(std::move(jit)) {}

absl::StatusOr<Code*> Module::CodeIn(const sass::ImageEntry& entry) {
  std::shared_ptr<Code>& code = code_[entry.payload.data()];
  if (!code) {
    CUSHADOW_ASSIGN_OR_RETURN(code, Code::Of(entry));
  }
  return code.get();
}

absl::StatusOr<Code*> Module::Compile(const std::optional<sass::ImageEntry>& ptx,
                                      int architecture) {
  if (!compiled_.contains(architecture)) {
    absl::StatusOr<std::string> bytes = jit_.CompileImage(image_);
    if (!bytes.ok() && ptx) {
      CUSHADOW_ASSIGN_OR_RETURN(std::string text, sass::Unpack(*ptx));
      bytes = jit_.CompilePtx(std::move(text));
    }
    CUSHADOW_RETURN_IF_ERROR(bytes.status());
    compiled_.emplace(architecture, *std::move(bytes));
  }
  for (const sass::ImageEntry& entry : sass::EntriesWithin(compiled_[architecture]))
    CUSHADOW_RETURN_IF_ERROR(sass::CheckRunsAsItIs(entry, architecture));
  return CodeIn({.payload = compiled_[architecture]});
}

absl::StatusOr<Code*> Module::CodeOf(std::string_view kernel, const Context& context,
                                     bool may_compile) {
  absl::Status failure = absl::NotFoundError("it is not in its module's cubin");
  std::optional<sass::ImageEntry> ptx;
  for (const sass::ImageEntry& entry : sass::EntriesFor(image_, context.architecture())) {
    if (entry.kind == sass::ImageEntry::Kind::kPtx) {
      if (!ptx) ptx = entry;
      continue;
    }
    const absl::Status as_it_is = sass::CheckRunsAsItIs(entry, context.architecture());
    auto code = as_it_is.ok() ? CodeIn(entry) : as_it_is;
    if (code.ok() && (*code)->directory().HasKernel(kernel)) return code;
    if (!code.ok()) failure = code.status();
  }
  if (!may_compile) return failure;
  auto code = Compile(ptx, context.architecture());
  if (code.ok() ? (*code)->directory().HasKernel(kernel) : absl::IsNotFound(failure)) return code;
  return failure;
}

uint64_t Module::Locate(const std::string& name) {
  CUdeviceptr address = 0;
  size_t bytes = 0;
  auto* library = static_cast<CUlibrary>(handle_);
  CUresult result =
      is_library_ ? CUSHADOW_DRIVER(cuLibraryGetGlobal)(&address, &bytes, library, name.c_str())
                  : CUSHADOW_DRIVER(cuModuleGetGlobal)(
                        &address, &bytes, static_cast<CUmodule>(handle_), name.c_str());
  if (result != CUDA_SUCCESS && is_library_) {
    result = CUSHADOW_DRIVER(cuLibraryGetManaged)(&address, &bytes, library, name.c_str());
  }
  if (result != CUDA_SUCCESS) return 0;
  TrackVariable(this, Address(address), bytes);
  return address;
}

sass::SymbolAddresses Module::Variables(const sass::Directory& directory,
                                        const std::shared_ptr<Context>& context) {
  sass::SymbolAddresses addresses;
  for (const auto& [symbol, variable] : directory.variables) {
    const auto [known, fresh] = addresses_.try_emplace({context, variable.name});
    if (fresh) known->second = Locate(variable.name);
    if (known->second != 0) addresses[symbol] = known->second;
  }
  return addresses;
}

sass::SymbolAddresses Module::Addresses(const sass::Directory& directory,
                                        const std::shared_ptr<Context>& context) {
  sass::SymbolAddresses addresses = Variables(directory, context);
  // The driver loads only the first cubin that fits, but we may have been given another.
  for (const auto& [symbol, address] : functions_[context]) {
    if (directory.HasFunction(symbol)) addresses[symbol] = address;
  }
  return addresses;
}

sass::SymbolAddresses Module::Descriptors(const std::string& parent,
                                          const sass::Directory& directory,
                                          const Context& context) {
  auto* module = static_cast<CUmodule>(handle_);
  if (is_library_ &&
      CUSHADOW_DRIVER(cuLibraryGetModule)(&module, static_cast<CUlibrary>(handle_)) != CUDA_SUCCESS)
    return {};
  CUfunction function = nullptr;
  const auto load = [&](const std::string& name) {
    return CUSHADOW_DRIVER(cuModuleGetFunction)(&function, module, name.c_str()) == CUDA_SUCCESS;
  };
  sass::SymbolAddresses descriptors;
  if (!load(parent)) return descriptors;  // A kernel gets its descriptor as its parent is loaded.
  for (const auto& [symbol, name] : directory.launched) {
    if (const auto address = load(name) ? DescriptorOf(function, context) : std::nullopt)
      descriptors[symbol] = *address;
  }
  return descriptors;
}

void Module::FindFunctions(const Code* code, const std::shared_ptr<Context>& context) {
  if (!functions_.try_emplace(context).second || code == nullptr) return;
  const sass::Directory& directory = code->directory();
  if (directory.function_slots.empty()) return;
  const sass::SymbolAddresses variables = Variables(directory, context);
  absl::flat_hash_map<uint32_t, std::string> contents;
  for (const sass::FunctionSlot& slot : directory.function_slots) {
    const auto place = variables.find(slot.variable);
    if (place == variables.end()) continue;
    const auto [content, fresh] = contents.try_emplace(slot.variable);
    if (fresh)
      content->second = context->Read(place->second, directory.variables.at(slot.variable).bytes);
    if (const auto address = sass::Read<uint64_t>(content->second, slot.offset); address != 0)
      functions_[context][slot.function] = address;
  }
}

void Module::FindFunctions(const std::shared_ptr<Context>& context) {
  if (functions_.contains(context)) return;
  const std::vector<sass::ImageEntry> entries = sass::EntriesFor(image_, context->architecture());
  const bool compiled = !entries.empty() && entries.front().kind == sass::ImageEntry::Kind::kCubin;
  FindFunctions(compiled ? CodeIn(entries.front()).value_or(nullptr) : nullptr, context);
}

bool Module::HasFunctionAt(uint64_t address, const std::shared_ptr<Context>& context) {
  return std::ranges::any_of(functions_[context],
                             [&](const auto& each) { return each.second == address; });
}

void Module::ForgetEndedContexts() {
  absl::erase_if(addresses_, [](const auto& each) { return each.first.first->destroyed(); });
  absl::erase_if(functions_, [](const auto& each) { return each.first->destroyed(); });
}

const void* Module::OwnerOfVariables(CUcontext context) {
  const Lock lock(owners_mutex_);
  return static_cast<const void*>(&*owners_.insert(is_library_ ? context : nullptr).first);
}

void Module::RetireVariables(std::optional<CUcontext> context, shadow::Epoch seen) {
  const Lock lock(owners_mutex_);
  std::erase_if(owners_, [&](const CUcontext& owner) {
    if (context && owner != *context) return false;
    shadow::Allocations().RemoveOwnedBy(static_cast<const void*>(&owner), seen,
                                        report::CaptureStack(report::NativeDepth::kShallow));
    return true;
  });
}

void TrackVariable(Module* module, Address address, uint64_t bytes) {
  shadow::AllocationMap& map = shadow::Allocations();
  // Variables may overlap, as strings with a common ending do; then the longer one serves both.
  const std::optional<shadow::Range> known = shadow::MapView(map).Find(address);
  if (known && address + bytes <= known->end) return;
  const std::shared_ptr<Context> context = AllContexts().Current();
  shadow::Block block({.begin = address,
                       .bytes = bytes,
                       .memory = report::Memory::kVariable,
                       .device = context ? context->device() : 0});
  block.division = shadow::Block::Division::kUndivided;
  unsigned managed = 1;
  CUSHADOW_DRIVER(cuPointerGetAttribute)(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address.word());
  const bool local = (managed & 1) == 0;
  if (module != nullptr)
    block.owner = module->OwnerOfVariables(local && context ? context->handle() : nullptr);
  // Virtual devices share their variables.
  if (local && !HasVirtualDevices()) block.rights = shadow::Rights::OfDeviceMemory(block.device);
  map.AddBlock(block);
}

}  // namespace cushadow::launch
