#include "report/operators.h"

#include "absl/container/flat_hash_map.h"
#include "base/interned.h"
#include "base/locks.h"
#include "base/per_process.h"

namespace cushadow::report {
namespace {

struct OperatorTable {
  SpinLock mutex;
  absl::flat_hash_map<StackId, NameId> by_stack ABSL_GUARDED_BY(mutex);
};

NameId NotedOperator(StackId stack) {
  auto& table = PerProcess<OperatorTable>();
  const Lock lock(table.mutex);
  const auto known = table.by_stack.find(stack);
  return known != table.by_stack.end() ? known->second : NameId::kNone;
}

}  // namespace

void NoteOperator(StackId stack, const Activity& activity) {
  if (activity.operator_name == NameId::kNone || stack == StackId::kNone) return;
  auto& table = PerProcess<OperatorTable>();
  const Lock lock(table.mutex);
  ClearIfLarge(table.by_stack);
  table.by_stack[stack] = activity.operator_name;
}

std::string OperatorOf(StackId stack, const Activity& activity) {
  return NameOf(activity.operator_name != NameId::kNone ? activity.operator_name
                                                        : NotedOperator(stack));
}

}  // namespace cushadow::report
