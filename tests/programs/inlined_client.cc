// Usage: inlined_client CUBIN
// Overruns a block from within inlined calls.

#include <cuda.h>

#include <array>

#include "client.h"

namespace client {

[[gnu::always_inline]] inline int Launch(CUfunction fill, CUdeviceptr block, int count) {
  std::array<void*, 3> words = {&block, &count, &count};
  return cuLaunchKernel(fill, 1, 1, 1, 32, 1, 1, 0, nullptr, words.data(), nullptr);  // INNER
}

[[gnu::noinline]] int FillTooMany(CUfunction fill) {
  CUdeviceptr block = 0;
  cuMemAlloc(&block, 40);                      // ALLOCATED
  const int result = Launch(fill, block, 11);  // OUTER
  return result + cuCtxSynchronize();
}

}  // namespace client

int main(int argc, char** argv) {
  client::Start();
  CUmodule module = nullptr;
  CALL(cuModuleLoad, &module, argv[1]);
  CUfunction fill = client::Function(module, "fill");
  return client::FillTooMany(fill) == 0 && argc == 2 ? 0 : 3;  // MAIN
}
