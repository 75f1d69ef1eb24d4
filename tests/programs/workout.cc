// Usage: workout CUBIN bug|fixed
// A little of everything, with a result that any refused access would change. The bug comes last.

#include <numeric>
#include <string_view>

#include "client.h"

int main(int argc, char** argv) {
  using client::Allocate, client::Function, client::Launch;
  if (argc != 3) return 2;
  client::Start();
  CUmodule module = nullptr;
  CALL(cuModuleLoadData, &module, client::Contents(argv[1]).data());
  CUfunction fill = Function(module, "fill");
  CUfunction through_table = Function(module, "through_table");
  CUstream stream = nullptr;
  CUevent event = nullptr;
  CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  CALL(cuEventCreate, &event, 0);

  std::array<int, 8> values{};
  const CUdeviceptr table = Allocate(8);
  const CUdeviceptr out = Allocate(sizeof values);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  Launch(fill, 1, 8, stream, out, 8, 100);
  Launch(through_table, 1, 1, stream, table, 2);
  CALL(cuStreamEndCapture, stream, &graph);
  CALL(cuGraphInstantiateWithFlags, &executable, graph, 0);

  for (int step = 0; step < 2; ++step) {
    const CUdeviceptr row = Allocate(sizeof values);
    CALL(cuMemcpyHtoD, table, &row, sizeof row);
    Launch(fill, 1, 8, nullptr, row, 8, 10 * step);
    Launch(through_table, 1, 1, nullptr, table, 5);
    CALL(cuEventRecord, event, nullptr);
    CALL(cuStreamWaitEvent, stream, event, 0);
    CALL(cuGraphLaunch, executable, stream);
    CALL(cuStreamSynchronize, stream);
    for (const CUdeviceptr each : {row, out}) {
      CALL(cuMemcpyDtoH, values.data(), each, sizeof values);
      printf("%d\n", std::accumulate(values.begin(), values.end(), 0));
    }
    CALL(cuMemFree, row);
  }
  CALL_FOR(cuGraphExecDestroy, executable);
  CALL(cuGraphDestroy, graph);
  Launch(fill, 1, 9, nullptr, out, std::string_view(argv[2]) == "bug" ? 9 : 8, 0);
  CALL(cuStreamSynchronize, nullptr);
  CALL_FOR(cuModuleUnload, module);
}
