// Usage: stencil [STEPS]
// Diffuses heat through a cube with a seven-point stencil. Prints a line of JSON, as train.py does,
// and ends once its input does.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int kSide = 384;
constexpr int kSweepsPerStep = 10;

__global__ void Diffuse(const float* in, float* out, int side) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x;
  const int y = blockIdx.y * blockDim.y + threadIdx.y;
  const int z = blockIdx.z;
  if (min(x, min(y, z)) == 0 || max(x, max(y, z)) >= side - 1) return;
  const int plane = side * side;
  const int at = z * plane + y * side + x;
  out[at] = 0.4F * in[at] + 0.1F * (in[at - 1] + in[at + 1] + in[at - side] + in[at + side] +
                                    in[at - plane] + in[at + plane]);
}

static void Succeed(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "stencil: %s\n", cudaGetErrorString(error));
  exit(3);
}

static double Seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

int main(int argc, char** argv) {
  const int steps = std::max(3, argc > 1 ? atoi(argv[1]) : 20);
  const double began = Seconds();
  float* in = nullptr;
  float* out = nullptr;
  for (float** cube : {&in, &out}) {
    constexpr size_t kBytes = sizeof(float) * kSide * kSide * kSide;
    Succeed(cudaMalloc(cube, kBytes));
    Succeed(cudaMemset(*cube, 0x3f, kBytes));
  }
  std::vector<double> ends;
  for (int step = 0; step < steps; ++step) {
    for (int sweep = 0; sweep < kSweepsPerStep; ++sweep, std::swap(in, out))
      Diffuse<<<dim3(kSide / 32, kSide / 8, kSide), dim3(32, 8)>>>(in, out, kSide);
    Succeed(cudaDeviceSynchronize());
    ends.push_back(Seconds());
  }
  std::vector<double> warm;
  for (int step = 2; step < steps; ++step) warm.push_back(ends[step] - ends[step - 1]);
  std::sort(warm.begin(), warm.end());
  printf("{\"workload\": \"stencil\", \"first_step_s\": %.2f, \"step_ms\": %.4f}\n",
         ends[0] - began, 1000 * warm[warm.size() / 2]);
  fflush(stdout);
  while (getchar() != EOF) continue;
}
