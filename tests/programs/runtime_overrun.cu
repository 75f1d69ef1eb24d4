// Usage: runtime_overrun bug|fixed|bug-then-exit
// A plain CUDA C++ program, with the static runtime, that overruns a cudaMalloc block.

#include <cstdio>
#include <string_view>
#include <vector>

__constant__ float gain;
__managed__ int launches;

__global__ void Scale(float* values, int count) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) values[i] *= gain;
  if (i == 0) ++launches;
}

[[gnu::noinline]] float* MakeBuffer(const std::vector<float>& values) {
  float* buffer = nullptr;
  cudaMalloc(&buffer, values.size() * sizeof(float));
  cudaMemcpy(buffer, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice);
  return buffer;
}

[[gnu::noinline]] void ScaleBuffer(float* buffer, int count, float by) {
  cudaMemcpyToSymbol(gain, &by, sizeof by);
  Scale<<<(count + 255) / 256, 256>>>(buffer, count);
}

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "fixed";
  std::vector<float> values(1000, 1);
  float* buffer = MakeBuffer(values);
  ScaleBuffer(buffer, 1000, 2);
  ScaleBuffer(buffer, mode == "fixed" ? 1000 : 1001, 3);
  if (mode == "bug-then-exit") return 0;
  cudaMemcpy(values.data(), buffer, values.size() * sizeof(float), cudaMemcpyDeviceToHost);
  std::printf("%g after %d launches\n", values.back(), launches);
  return cudaDeviceReset();
}
