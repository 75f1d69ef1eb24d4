// Usage: runtime_lifetimes NAME bug|fixed. Copies, frees and streams through the static runtime.

#include <cstdio>
#include <string>

__global__ void Fill(int* out) { out[threadIdx.x] = 7; }
__global__ void Double(const int* in, int* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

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
  if (name == "race") {
    cudaStream_t side = nullptr;
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaMalloc(&other, kBytes);
    Fill<<<1, 100, 0, side>>>(block);
    if (!bug) cudaStreamSynchronize(side);
    Double<<<1, 100>>>(block, other);
  }
  if (name == "unwritten") {
    cudaMalloc(&other, kBytes);
    Fill<<<1, bug ? 96 : 100>>>(block);
    Double<<<1, 100>>>(block, other);
    cudaMemcpy(host, other, kBytes, cudaMemcpyDeviceToHost);
  }
  return cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess;
}
