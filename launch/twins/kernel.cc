#include "launch/twins/kernel.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/notice.h"
#include "base/options.h"
#include "launch/coverage/coverage.h"
#include "launch/coverage/selection.h"
#include "launch/twins/self_test_gate.h"
#include "report/stacks/symbols.h"

namespace cushadow::launch {
namespace {

constexpr int kMaxBuiltVariants = 6;

}  // namespace

std::atomic<int64_t>& Kernel::left_out() {
  if (left_out_ == nullptr)
    left_out_ = &TheCoverage().LeftOut(name(), ReasonFor(TheSelection().otherwise()));
  return *left_out_;
}

std::optional<absl::StatusOr<std::shared_ptr<Twin>>> Kernel::Known(
    const Context& context, std::optional<sass::Variant> variant) {
  const Lock lock(mutex_);
  const bool bare = variant && variant->bare;
  int others = 0;
  for (auto built = twins_.begin(); built != twins_.end(); ++built) {
    if (built->context.get() != &context || built->variant.bare != bare) continue;
    if (variant && built->variant != *variant && ++others < kMaxBuiltVariants) continue;
    if (bare || !built->twin.ok() || built == twins_.begin()) return built->twin;
    std::rotate(twins_.begin(), built, built + 1);
    return twins_.front().twin;
  }
  return std::nullopt;
}

absl::StatusOr<std::shared_ptr<Twin>> Kernel::TwinIn(const std::shared_ptr<Context>& context,
                                                     std::optional<sass::Variant> variant,
                                                     MayLoad may_load_into) {
  if (auto known = Known(*context, variant)) return *std::move(known);
  if (!module_)
    return absl::NotFoundError("its module was loaded in a way that cushadow does not see");
  const Lock building(BuildLock());
  if (auto known = Known(*context, variant)) return *std::move(known);
  if (!variant) {
    variant = {.all_slow = ProcessOptions().debug_slow_path,
               .posts_once = ProcessOptions().debug_shrink != 0};
  }
  const absl::Status gate = PassSelfTestGate(context->device(), context->architecture());
  absl::StatusOr<std::shared_ptr<Twin>> twin =
      gate.ok() ? Twin::Build(*module_, name(), context, *variant, called_, may_load_into) : gate;
  if (absl::IsUnavailable(twin.status())) return twin;
  const Lock lock(mutex_);
  twins_.insert(twin.ok() && !variant->bare ? twins_.begin() : twins_.end(),
                {context, *variant, twin});
  return twin;
}

std::shared_ptr<Twin> Kernel::Extend(const std::shared_ptr<Context>& context,
                                     const std::shared_ptr<Twin>& twin, MayLoad may_load_into) {
  const Lock building(BuildLock());
  const uint64_t address = twin->stray_call();
  twin->NoteStrayCall(0);
  if (!module_->HasFunctionAt(address, context) || !tried_calls_.insert(address).second)
    return twin;
  called_.push_back(address);
  const sass::Variant variant = twin->layout().variant;
  const auto larger = Twin::Build(*module_, name(), context, variant, called_, may_load_into);
  if (!larger.ok()) {
    called_.pop_back();
    if (absl::IsUnavailable(larger.status())) {
      tried_calls_.erase(address);
    } else {
      Notice(absl::StrCat("a function that ", report::Demangle(name()),
                          " calls cannot be checked: ", larger.status().message()));
    }
    return twin;
  }
  // The smaller ones may still be running, or be in a graph.
  const Lock lock(mutex_);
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
    const Lock building(BuildLock());
    const auto code = module_->CodeOf(name(), context, false);
    if (!code.ok()) return;
    if (const auto cubin = (*code)->Open(); cubin.ok())
      parameters_ = sass::ParametersOf(**cubin, name());
  });
  return parameters_;
}

void Kernel::CopyAttributes(Twin& twin, CUfunction handle) {
  if (twin.HasAttributes(attributes_version_)) return;
  Settings settings;
  {
    const Lock lock(mutex_);
    settings = settings_;
  }
  twin.CopyAttributes(handle, settings);
}

absl::Status Kernel::Refresh(Twin& twin, CUfunction handle, CUstream stream) {
  CopyAttributes(twin, handle);
  return twin.has_constants() && variables_exposed() ? twin.CopyConstants(stream)
                                                     : absl::OkStatus();
}

// Libraries repeat the same calls before each launch.
void Kernel::NoteSet(const SetAttribute& call) {
  const Lock lock(mutex_);
  if (std::ranges::count(last_set_, call) != 0) return;
  std::erase_if(last_set_,
                [&](const SetAttribute& each) { return each.attribute == call.attribute; });
  last_set_.push_back(call);
  settings_.attributes |= std::rotl(uint64_t{1}, call.attribute);
  attributes_version_ = ++settings_.version;
}

void Kernel::NoteSet(CUfunc_cache cache) {
  const Lock lock(mutex_);
  settings_.cache = cache;
  last_set_.clear();
  attributes_version_ = ++settings_.version;
}

void Kernel::UnloadTwins() {
  std::vector<Built> twins;
  {
    const Lock lock(mutex_);
    twins = std::exchange(twins_, {});
    std::ranges::copy(std::exchange(replaced_, {}), std::back_inserter(twins));
  }
  for (const auto& [context, variant, twin] : twins) {
    if (twin.ok()) (*twin)->Unload();
  }
}

void Kernel::ForgetEndedContexts() {
  const Lock lock(mutex_);
  last_set_.clear();
  for (std::vector<Built>* twins : {&twins_, &replaced_})
    std::erase_if(*twins, [](const Built& built) { return built.context->destroyed(); });
}

}  // namespace cushadow::launch
