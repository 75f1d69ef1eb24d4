#include "report/operators.h"

#include <atomic>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "base/interned.h"
#include "base/locks.h"
#include "base/per_process.h"

namespace cushadow::report {
namespace {

struct OperatorTable {
  struct Heard {
    NameId name = NameId::kNone;
    bool varies = false;
  };

  SpinLock mutex;
  absl::flat_hash_map<uint64_t, Heard> by_place ABSL_GUARDED_BY(mutex);
  absl::flat_hash_set<uint64_t> noted ABSL_GUARDED_BY(mutex);  // It saves working out their places.
};

constinit std::atomic<bool> has_unheard_work{false};
constinit std::atomic<StackId> newest_unheard{StackId::kNone};

uint64_t PlaceOfWork(StackId stack, std::string_view work, const Activity& activity) {
  return absl::HashOf(PythonPartOf(stack), work, activity.forward_at);
}

}  // namespace

void NoteOperator(StackId stack, std::string_view work, const Activity& activity) {
  const NameId name = activity.operator_name;
  // Stacks are numbered as they come.
  if (name == NameId::kNone && stack <= newest_unheard.load(std::memory_order_relaxed)) return;
  if (name == NameId::kNone) newest_unheard = stack;
  auto& table = PerProcess<OperatorTable>();
  {
    const Lock lock(table.mutex);
    ClearIfLarge(table.noted);
    if (!table.noted.insert(absl::HashOf(stack, work.data(), activity.forward_at, name)).second)
      return;
  }
  const uint64_t place = PlaceOfWork(stack, work, activity);
  const Lock lock(table.mutex);
  ClearIfLarge(table.by_place);
  const auto [heard, fresh] = table.by_place.try_emplace(place);
  if (name == NameId::kNone) {
    if (fresh) has_unheard_work = true;
  } else if (const NameId before = std::exchange(heard->second.name, name);
             before != NameId::kNone) {
    heard->second.varies |= before != name;
  }
}

bool TakeUnheardWork() {
  return has_unheard_work.load(std::memory_order_relaxed) && has_unheard_work.exchange(false);
}

std::string OperatorOf(StackId stack, std::string_view work, const Activity& activity) {
  NameId name = activity.operator_name;
  if (name == NameId::kNone) {
    const uint64_t place = PlaceOfWork(stack, work, activity);
    auto& table = PerProcess<OperatorTable>();
    const Lock lock(table.mutex);
    const auto heard = table.by_place.find(place);
    if (heard != table.by_place.end() && !heard->second.varies) name = heard->second.name;
  }
  return NameOf(name);
}

}  // namespace cushadow::report
