#include "frameworks/torch_operators.h"

#include <algorithm>
#include <atomic>

#include "base/guarded.h"
#include "base/options.h"
#include "frameworks/open_calls.h"
#include "frameworks/torch_layout.h"
#include "frameworks/torch_symbols.h"
#include "launch/coverage/fallbacks.h"
#include "launch/driver/captures.h"
#include "report/model.h"
#include "report/operators.h"

namespace cushadow::frameworks {
namespace {

constexpr int64_t kLaunchesWithArguments = 4096;
constexpr int64_t kLaunchesAfterNewWork = 1024;

constinit thread_local const OperatorRecord* outermost_operator = nullptr;
constinit thread_local const OperatorRecord* outermost_step = nullptr;
constinit std::atomic<int> conditions_met{0};
constinit std::atomic<uint64_t> arguments_callback{0};
constinit std::atomic<int64_t> launches_left{kLaunchesWithArguments};
constinit std::atomic<bool> names_may_pause{false};
constinit std::atomic<uint64_t> names_callback{0};
constinit std::atomic<int64_t> named_launches_left{kLaunchesWithArguments};

RecordCallback::Context StartOperator(const OperatorRecord& record) {
  if (outermost_operator == nullptr && IsOperator(record)) outermost_operator = &record;
  return {};
}

void EndOperator(const OperatorRecord& record, void* /*context*/) {
  if (outermost_operator == &record) outermost_operator = nullptr;
}

RecordCallback::Context StartWithArguments(const OperatorRecord& record) {
  if (IsOperator(record)) Guarded([&] { AddInputs(record, OpenOperator(&record)); });
  return {};
}

// An operator may use the views that it makes, or that it resizes, as well as its arguments.
void EndWithArguments(const OperatorRecord& record, void* /*context*/) {
  Guarded([&] {
    if (shadow::Call* outer = CloseCall(&record)) AddOutputs(record, *outer);
  });
}

// One optimizer may wrap another. Steps that torch.compile has traced are not recorded, so the
// count is unknown until one begins.
RecordCallback::Context StartRange(const OperatorRecord& record) {
  if (outermost_step != nullptr || !NameOf(record).starts_with("Optimizer.step#")) return {};
  outermost_step = &record;
  uint32_t unknown = report::Activity::kNoStep;
  report::finished_steps.compare_exchange_strong(unknown, 0);
  return {};
}

void EndRange(const OperatorRecord& record, void* /*context*/) {
  if (outermost_step != &record) return;
  outermost_step = nullptr;
  ++report::finished_steps;
}

auto CallbackAdder() {
  static const auto add = TorchSymbol<uint64_t (*)(RecordCallback)>(
      kTorchCpu, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
  return add;
}

uint64_t AddCallback(RecordCallback::Scope scope, RecordCallback callback) {
  callback.scopes[scope] = true;
  return CallbackAdder()(callback);
}

// An operator that has begun still gets the callback for its end.
void RemoveCallback(uint64_t handle) {
  static const auto remove = TorchSymbol<void (*)(uint64_t)>(kTorchCpu, "_ZN2at14removeCallbackEm");
  if (handle != 0) remove(handle);
}

void HearNames() {
  RemoveCallback(names_callback.exchange(
      AddCallback(RecordCallback::kOperators, {&StartOperator, &EndOperator})));
}

void Listen() {
  if (CallbackAdder() == nullptr || !KnowsOperators()) {
    if (ProcessOptions().deep())
      launch::NoteFallback("this PyTorch's operators cannot be read, so their views bound nothing");
    return;
  }
  AddCallback(RecordCallback::kUserRanges, {&StartRange, &EndRange});
  if (ProcessOptions().watching()) return;
  HearNames();
  const uint64_t handle =
      AddCallback(RecordCallback::kOperators, {.start = &StartWithArguments,
                                               .end = &EndWithArguments,
                                               .needs_inputs = true,
                                               .needs_outputs = ProcessOptions().deep()});
  if (ProcessOptions().deep()) return;
  arguments_callback = handle;
  names_may_pause = true;
}

void Meet(int condition) {
  constexpr int kBoth = 3;
  if (conditions_met.fetch_or(condition) == (kBoth ^ condition)) Listen();
}

}  // namespace

void NoteCudaForOperators() { Meet(1); }
void NoteLayoutForOperators() { Meet(2); }

report::NameId RunningOperator() {
  return outermost_operator != nullptr ? report::InternName(NameOf(*outermost_operator))
                                       : report::NameId::kNone;
}

bool OperatorWritesItsTensors() {
  if (outermost_operator == nullptr) return false;
  const std::string_view name = NameOf(*outermost_operator);
  return name.starts_with("aten::") &&
         std::ranges::none_of(std::array{"empty", "resize", "::set"}, [&](const char* part) {
           return name.find(part) != std::string_view::npos;
         });
}

void CountLaunchForOperators() {
  constexpr std::memory_order kOrder = std::memory_order_relaxed;
  if (!names_may_pause.load(kOrder)) return;
  if (arguments_callback.load(kOrder) != 0 && --launches_left == 0)
    RemoveCallback(arguments_callback.exchange(0));
  if (report::TakeUnheardWork() || launch::AllCaptures().any()) {
    named_launches_left = std::max(named_launches_left.load(), kLaunchesAfterNewWork);
    if (names_callback == 0) HearNames();
  } else if (names_callback.load(kOrder) != 0 && --named_launches_left <= 0) {
    RemoveCallback(names_callback.exchange(0));
  }
}

}  // namespace cushadow::frameworks
