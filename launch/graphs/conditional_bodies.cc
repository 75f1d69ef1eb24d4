#include "launch/graphs/conditional_bodies.h"

#include "absl/container/flat_hash_map.h"
#include "base/locks.h"
#include "base/per_process.h"
#include "launch/host_checks/captured_pointers.h"

namespace cushadow::launch {
namespace {

struct BodyTable {
  Mutex<rank::kTable> mutex;
  absl::flat_hash_map<CUgraphNode, std::vector<CUgraph>> bodies ABSL_GUARDED_BY(mutex);
  absl::flat_hash_map<CUgraph, std::vector<CUgraphNode>> nodes ABSL_GUARDED_BY(mutex);
};

std::vector<CUgraph> TakeBodiesIn(CUgraph graph) {
  auto& table = PerProcess<BodyTable>();
  const Lock lock(table.mutex);
  std::vector<CUgraph> taken;
  const auto nodes = table.nodes.extract(graph);
  for (CUgraphNode node : nodes ? nodes.mapped() : std::vector<CUgraphNode>()) {
    if (const auto own = table.bodies.extract(node))
      taken.insert(taken.end(), own.mapped().begin(), own.mapped().end());
  }
  return taken;
}

}  // namespace

void NoteBodies(CUgraph graph, CUgraphNode node, std::span<const CUgraph> bodies) {
  for (CUgraph body : bodies) AllCapturedNodes().Forget(body);
  auto& table = PerProcess<BodyTable>();
  const Lock lock(table.mutex);
  table.bodies[node].assign(bodies.begin(), bodies.end());
  table.nodes[graph].push_back(node);
}

std::optional<std::vector<CUgraph>> BodiesOf(CUgraphNode node) {
  auto& table = PerProcess<BodyTable>();
  const Lock lock(table.mutex);
  const auto known = table.bodies.find(node);
  return known != table.bodies.end() ? std::optional(known->second) : std::nullopt;
}

void ForgetBodiesIn(CUgraph graph) {
  for (CUgraph body : TakeBodiesIn(graph)) {
    AllCapturedNodes().Forget(body);
    ForgetBodiesIn(body);
  }
}

}  // namespace cushadow::launch
