#include "sass/analysis/children.h"

#include <algorithm>
#include <set>

#include "sass/image/driver_functions.h"

namespace cushadow::sass {

absl::Status AdoptChildrensNeeds(Kernel& kernel) {
  const Cubin& cubin = *kernel.cubin;
  const auto externs = std::ranges::find(kernel.attributes, AttributeId::kExterns, &Attribute::id);
  const auto is_runtime = [&](uint32_t symbol) {
    return symbol < cubin.symbols().size() && IsDeviceRuntime(cubin.symbols()[symbol].name);
  };
  if (externs == kernel.attributes.end() || std::ranges::none_of(externs->words, is_runtime))
    return absl::OkStatus();
  std::vector<uint32_t> symbols = externs->words;
  std::set<uint32_t> listed(symbols.begin(), symbols.end());
  for (size_t next = 0; next < symbols.size(); ++next) {  // It grows.
    const uint32_t child = symbols[next];
    if (child >= cubin.symbols().size()) return Inconsistent();
    if (!cubin.symbols()[child].IsOwnFunction()) continue;
    std::optional<uint32_t> stack = cubin.NumberOf(child, AttributeId::kMinStackSize);
    if (stack == kUnboundedStack) stack = cubin.NumberOf(child, AttributeId::kFrameSize);
    kernel.children_stack = std::max(kernel.children_stack, stack.value_or(0));
    for (const Attribute& each : cubin.AttributesOf(cubin.symbols()[child].name)) {
      if (each.id != AttributeId::kExterns) continue;
      std::ranges::copy_if(each.words, std::back_inserter(symbols),
                           [&](uint32_t symbol) { return listed.insert(symbol).second; });
    }
  }
  *externs = Attribute::List(AttributeId::kExterns, symbols);
  if (kernel.children_stack != 0 &&
      cubin.NumberOf(kernel.symbol, AttributeId::kMinStackSize) == kUnboundedStack)
    return absl::UnimplementedError("its stack has no bound, and it launches kernels with stacks");
  return absl::OkStatus();
}

}  // namespace cushadow::sass
