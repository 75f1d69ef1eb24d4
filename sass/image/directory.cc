#include "sass/image/directory.h"

#include <algorithm>

#include "base/digest.h"
#include "sass/image/driver_functions.h"

namespace cushadow::sass {
namespace {

bool Imports(const Cubin& cubin, std::string_view kernel, const std::vector<uint32_t>& symbols) {
  return !symbols.empty() &&
         std::ranges::any_of(cubin.AttributesOf(kernel), [&](const Attribute& attribute) {
           return attribute.id == AttributeId::kExterns &&
                  std::ranges::find_first_of(attribute.words, symbols) != attribute.words.end();
         });
}

}  // namespace

Directory Directory::Of(const Cubin& cubin) {
  Directory directory{.function_slots = FunctionSlots(cubin)};
  std::vector<uint32_t> mallocs;
  std::vector<uint32_t> runtime;
  for (uint32_t symbol = 0; symbol < cubin.symbols().size(); ++symbol) {
    if (IsMalloc(cubin.symbols()[symbol].name)) mallocs.push_back(symbol);
    if (IsDeviceRuntime(cubin.symbols()[symbol].name)) runtime.push_back(symbol);
    if (cubin.symbols()[symbol].IsOwnFunction()) directory.functions.push_back(symbol);
  }
  for (const std::string& name : cubin.KernelNames()) {
    const bool launches = Imports(cubin, name, runtime);
    directory.kernels[Digest(name)] = {launches ? !mallocs.empty() : Imports(cubin, name, mallocs),
                                       launches};
  }
  for (const uint32_t symbol : LaunchedKernels(cubin))
    directory.launched[symbol] = cubin.symbols()[symbol].name;
  for (const uint32_t symbol : cubin.UniquelyNamedVariables()) {
    const auto& [name, entry] = cubin.symbols()[symbol];
    directory.variables[symbol] = {
        std::string(name), entry.st_size,
        cubin.IsConstantVariable(symbol) ? std::optional(entry.st_value) : std::nullopt};
  }
  return directory;
}

bool Directory::HasKernel(std::string_view name) const { return kernels.contains(Digest(name)); }

Directory::Calls Directory::CallsOf(std::string_view kernel) const {
  const auto found = kernels.find(Digest(kernel));
  return found != kernels.end() ? found->second : Calls();
}

bool Directory::HasFunction(uint32_t symbol) const {
  return std::ranges::binary_search(functions, symbol);
}

}  // namespace cushadow::sass
