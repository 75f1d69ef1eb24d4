#include "launch/module.h"

#include <algorithm>
#include <deque>

#include "base/per_process.h"
#include "base/status.h"
#include "launch/devices.h"
#include "launch/driver.h"
#include "sass/image/bytes.h"
#include "sass/image/call_graph.h"
#include "shadow/allocation_map.h"

namespace cushadow::launch {
namespace {

// Kernels of one module tend to be launched for the first time close together.
class RecentCubins {
 public:
  // For as long as `owner` lives, at most.
  void Keep(std::shared_ptr<const sass::Cubin> cubin, std::weak_ptr<const Module> owner) {
    constexpr size_t kMaxBytes = 128 << 20;
    std::erase_if(cubins_, [](const auto& each) { return each.second.expired(); });
    cubins_.emplace_back(std::move(cubin), std::move(owner));
    size_t bytes = 0;
    for (const auto& each : cubins_) bytes += each.first->bytes().size();
    for (; bytes > kMaxBytes && cubins_.size() > 1; cubins_.pop_front())
      bytes -= cubins_.front().first->bytes().size();
  }

 private:
  std::deque<std::pair<std::shared_ptr<const sass::Cubin>, std::weak_ptr<const Module>>> cubins_;
};

}  // namespace

std::mutex& BuildLock() {
  struct Lock {
    std::mutex mutex;
  };
  return PerProcess<Lock>().mutex;
}

Module::Module(void* handle, bool is_library, std::string_view image, bool borrowed, JitOptions jit)
    : handle_(handle),
      is_library_(is_library),
      copy_(borrowed ? "" : image),
      image_(borrowed ? image : copy_),
      jit_(std::move(jit)) {}

absl::StatusOr<std::shared_ptr<const sass::Cubin>> Module::Open(const sass::ImageEntry& entry) {
  std::weak_ptr<const sass::Cubin>& cached = cubins_[entry.payload.data()];
  if (std::shared_ptr<const sass::Cubin> cubin = cached.lock()) return cubin;
  CUSHADOW_ASSIGN_OR_RETURN(std::string bytes, sass::Unpack(entry));
  CUSHADOW_ASSIGN_OR_RETURN(std::shared_ptr<const sass::Cubin> cubin,
                            sass::Cubin::Parse(std::move(bytes)));
  PerProcess<RecentCubins>().Keep(cubin, weak_from_this());
  cached = cubin;
  return cubin;
}

absl::StatusOr<std::shared_ptr<const sass::Cubin>> Module::Compile(
    const std::optional<sass::ImageEntry>& ptx, int architecture) {
  std::shared_ptr<const sass::Cubin>& cubin = compiled_[architecture];
  if (cubin) return cubin;
  absl::StatusOr<std::string> bytes = jit_.CompileImage(image_);
  if (!bytes.ok() && ptx) {
    CUSHADOW_ASSIGN_OR_RETURN(std::string text, sass::Unpack(*ptx));
    bytes = jit_.CompilePtx(std::move(text));
  }
  CUSHADOW_RETURN_IF_ERROR(bytes.status());
  CUSHADOW_ASSIGN_OR_RETURN(cubin, sass::Cubin::Parse(*std::move(bytes)));
  return cubin;
}

absl::StatusOr<std::shared_ptr<const sass::Cubin>> Module::CubinOf(std::string_view kernel,
                                                                   const Context& context,
                                                                   bool may_compile) {
  absl::Status failure = absl::NotFoundError("it is not in its module's cubin");
  std::optional<sass::ImageEntry> ptx;
  for (const sass::ImageEntry& entry : sass::EntriesFor(image_, context.architecture())) {
    if (entry.kind == sass::ImageEntry::Kind::kPtx) {
      if (!ptx) ptx = entry;
      continue;
    }
    auto cubin = Open(entry);
    if (cubin.ok() && (*cubin)->FindKernel(kernel)) return cubin;
    if (!cubin.ok()) failure = cubin.status();
  }
  if (!may_compile) return failure;
  auto cubin = Compile(ptx, context.architecture());
  if (cubin.ok() ? (*cubin)->FindKernel(kernel).has_value() : absl::IsNotFound(failure))
    return cubin;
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
  TrackVariable(this, address, bytes);
  return address;
}

sass::SymbolAddresses Module::Variables(const sass::Cubin& cubin,
                                        const std::shared_ptr<Context>& context) {
  sass::SymbolAddresses addresses;
  for (const uint32_t symbol : cubin.UniquelyNamedVariables()) {
    const auto [known, fresh] =
        addresses_.try_emplace({context, std::string(cubin.symbols()[symbol].name)});
    if (fresh) known->second = Locate(known->first.second);
    if (known->second != 0) addresses[symbol] = known->second;
  }
  return addresses;
}

sass::SymbolAddresses Module::Addresses(const sass::Cubin& cubin,
                                        const std::shared_ptr<Context>& context) {
  sass::SymbolAddresses addresses = Variables(cubin, context);
  // The driver loads only the first cubin that fits, but we may have been given another.
  for (const auto& [symbol, address] : functions_[context]) {
    if (symbol < cubin.symbols().size() && cubin.symbols()[symbol].IsOwnFunction())
      addresses[symbol] = address;
  }
  return addresses;
}

void Module::FindFunctions(const sass::Cubin* cubin, const std::shared_ptr<Context>& context) {
  if (!functions_.try_emplace(context).second || cubin == nullptr) return;
  const std::vector<sass::FunctionSlot> slots = sass::FunctionSlots(*cubin);
  if (slots.empty()) return;
  const sass::SymbolAddresses variables = Variables(*cubin, context);
  absl::flat_hash_map<uint32_t, std::string> contents;
  for (const sass::FunctionSlot& slot : slots) {
    const auto place = variables.find(slot.variable);
    if (place == variables.end()) continue;
    const auto [content, fresh] = contents.try_emplace(slot.variable);
    if (fresh)
      content->second = context->Read(place->second, cubin->symbols()[slot.variable].entry.st_size);
    if (const auto address = sass::Read<uint64_t>(content->second, slot.offset); address != 0)
      functions_[context][slot.function] = address;
  }
}

void Module::FindFunctions(const std::shared_ptr<Context>& context) {
  if (functions_.contains(context)) return;
  const std::vector<sass::ImageEntry> entries = sass::EntriesFor(image_, context->architecture());
  const bool compiled = !entries.empty() && entries.front().kind == sass::ImageEntry::Kind::kCubin;
  FindFunctions(compiled ? Open(entries.front()).value_or(nullptr).get() : nullptr, context);
}

bool Module::HasFunctionAt(uint64_t address, const std::shared_ptr<Context>& context) {
  return std::ranges::any_of(functions_[context],
                             [&](const auto& each) { return each.second == address; });
}

void TrackVariable(Module* module, uint64_t address, uint64_t bytes) {
  shadow::AllocationMap& map = shadow::Allocations();
  // Variables may overlap, as strings with a common ending do; then the longer one serves both.
  const std::optional<shadow::Range> known = shadow::AllocationMap::View(map).Find(address);
  if (known && address + bytes <= known->end) return;
  const std::shared_ptr<Context> context = AllContexts().Current();
  if (module != nullptr) module->NoteVariablesInMap();
  shadow::Record block{{.begin = address,
                        .bytes = bytes,
                        .memory = report::Memory::kVariable,
                        .device = context ? context->device() : 0},
                       0,
                       module};
  block.undivided = true;
  // Virtual devices share their variables.
  unsigned managed = 1;
  CUSHADOW_DRIVER(cuPointerGetAttribute)(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
  if ((managed & 1) == 0 && !HasVirtualDevices())
    block.rights = shadow::Rights::OfDeviceMemory(block.device);
  map.AddBlock(block);
}

}  // namespace cushadow::launch
