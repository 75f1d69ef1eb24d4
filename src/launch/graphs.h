#pragma once

#include <cuda.h>

#include <cstdint>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace cushadow::launch {

// Graphs run their original kernels. This counts those, at every replay, as unchecked. Thread-safe.
class Graphs {
 public:
  void Instantiated(CUgraphExec executable, CUgraph graph);
  void Launched(CUgraphExec executable);
  void Destroyed(CUgraphExec executable);

 private:
  using KernelCounts = absl::flat_hash_map<std::string, uint64_t>;

  static void Count(CUgraph graph, KernelCounts& counts);

  std::mutex mutex_;
  absl::flat_hash_map<CUgraphExec, KernelCounts> kernels_;
};

Graphs& AllGraphs();

}  // namespace cushadow::launch
