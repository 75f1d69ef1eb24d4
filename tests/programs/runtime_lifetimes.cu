// Usage: runtime_lifetimes NAME bug|fixed. Copies and frees through the static runtime.

#include <cstdio>
#include <string>

__global__ void Fill(int* out) { out[threadIdx.x] = 7; }

int main(int /*argc*/, char** argv) {
  const std::string name = argv[1];
  const bool bug = argv[2] == std::string("bug");
  constexpr size_t kBytes = 400;
  int host[200] = {};
  int* block = nullptr;
  int* other = nullptr;
  cudaMalloc(&block, kBytes);
  if (name == "copy") cudaMemcpy(host, block, kBytes + 4 * bug, cudaMemcpyDeviceToHost);
  if (name == "rows") cudaMemset2D(block, 40, 0, 40, 10 + bug);
  if (name == "interior") cudaFree(block + bug);
  if (name == "wrong_kind") bug ? cudaFreeHost(block) : cudaFree(block);
  if (name == "twice" || name == "stale") {
    cudaFree(block);
    cudaMalloc(&other, kBytes);
    if (name == "twice") cudaFree(bug ? block : other);
    if (name == "stale") Fill<<<1, 100>>>(bug ? block : other);
  }
  return cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess;
}
