// Work that runs unchecked, in part. It needs -rdc=true.
#include "legal.h"

__global__ void Add(int* const* indirect, int amount) { (*indirect)[threadIdx.x] += amount; }

__global__ void Again(const int* data) {
  if (data[0] < 5) cudaGraphLaunch(cudaGetCurrentGraphExec(), cudaStreamGraphTailLaunch);
}
PROGRAM(graph_launches_itself) {
  cudaStream_t stream = NewStream();
  int* data = Counting(32);
  int** indirect = OnDevice<int*>({data});
  cudaGraph_t graph = Capture(stream, [&] {
    Add<<<1, 32, 0, stream>>>(indirect, 1);
    Again<<<1, 1, 0, stream>>>(data);
  });
  OK(cudaGraphLaunch(Instantiate(graph, cudaGraphInstantiateFlagDeviceLaunch), stream));
  return Digest(data, 32);
}

__global__ void Fill(int* data) { data[blockIdx.x * 32 + threadIdx.x] = 7; }
__global__ void Widen(cudaGraphDeviceNode_t* node, int* data) {
  cudaGraphKernelNodeSetParam(*node, 0, data);
  cudaGraphKernelNodeSetGridDim(*node, dim3(2));
}
PROGRAM(kernel_changes_a_nodes_grid_and_argument) {
  cudaStream_t stream = NewStream();
  int *small = Counting(32), *large = Counting(64);
  auto* node = PinnedZeros<cudaGraphDeviceNode_t>(1);
  cudaLaunchAttribute attribute{cudaLaunchAttributeDeviceUpdatableKernelNode};
  attribute.val.deviceUpdatableKernelNode.deviceUpdatable = 1;
  const cudaLaunchConfig_t config{1, 32, 0, stream, &attribute, 1};
  cudaGraphExec_t executable = Instantiate(Capture(stream, [&] {
    Widen<<<1, 1, 0, stream>>>(node, large);
    OK(cudaLaunchKernelEx(&config, Fill, small));
  }));
  *node = attribute.val.deviceUpdatableKernelNode.devNode;
  OK(cudaGraphUpload(executable, stream));
  for (int round = 0; round < 2; ++round) OK(cudaGraphLaunch(executable, stream));
  return Digest(large, 64);
}

template <class Function>
__device__ void (*Erase(Function))(int*) {
  return [](int* word) { *word = Function()(*word); };
}
__global__ void Erased(int* data) {
  struct Triple {
    __device__ int operator()(int value) const { return 3 * value; }
  };
  void (*volatile step)(int*) = Erase(Triple());
  if (data[threadIdx.x] % 2) step = [](int* word) { --*word; };
  step(data + threadIdx.x);
}
PROGRAM(addresses_of_lambdas) {
  int* data = Counting(32);
  Erased<<<1, 32>>>(data);
  return Digest(data, 32);
}

__global__ void Spin(int* flag) { flag[1] = AwaitNonzero(flag); }
__global__ void Release(volatile int* flag) { *flag = 9; }
PROGRAM(first_launch_releases_a_spinning_kernel) {
  int* flag = OnDevice<int>({0, 0});
  cudaFuncAttributes loaded;
  OK(cudaFuncGetAttributes(&loaded, Release));
  cudaStream_t first = NewStream(), second = NewStream();
  Spin<<<1, 1, 0, first>>>(flag);
  Release<<<1, 1, 0, second>>>(flag);
  return Digest(flag, 2);
}

__global__ void Churn(int* sums) {
  const int own = blockIdx.x * blockDim.x + threadIdx.x;
  for (int count = 1; count <= 40; ++count) {
    volatile int* block = new int[count];
    block[count - 1] = own;
    sums[own] += block[count - 1];
    delete[] block;
  }
}
PROGRAM(more_calls_of_malloc_than_can_be_followed) {
  int* sums = Counting(1 << 14);
  Churn<<<128, 128>>>(sums);
  return Digest(sums, 1 << 14);
}
