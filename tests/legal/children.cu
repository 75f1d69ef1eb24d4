// Kernels that launch kernels. It needs -rdc=true.
#include <cassert>

#include "legal.h"

__global__ void Add(int* const* indirect, int amount) { (*indirect)[threadIdx.x] += amount; }

__global__ void Parent(int* const* indirect) {
  Add<<<1, 32, 0, cudaStreamTailLaunch>>>(indirect, 2);
}
PROGRAM(kernel_is_launched_by_the_host_and_by_a_kernel) {
  int* data = Counting(32);
  int** indirect = OnDevice<int*>({data});
  Add<<<1, 32>>>(indirect, 1);
  Parent<<<1, 1>>>(indirect);
  return Digest(data, 32);
}

PROGRAM(parent_in_a_graph) {
  cudaStream_t stream = NewStream();
  int* data = Counting(32);
  int** indirect = OnDevice<int*>({data});
  cudaGraphExec_t executable =
      Instantiate(Capture(stream, [&] { Parent<<<1, 1, 0, stream>>>(indirect); }));
  for (int round = 0; round < 3; ++round) OK(cudaGraphLaunch(executable, stream));
  return Digest(data, 32);
}

__global__ void Halve(int* data, int count) {
  for (int i = 0; i < count; ++i) data[i] += count;
  if (count == 1) return;
  Halve<<<1, 1, 0, cudaStreamFireAndForget>>>(data, count / 2);
  Halve<<<1, 1, 0, cudaStreamFireAndForget>>>(data + count / 2, count / 2);
}
PROGRAM(kernel_launches_itself) {
  int* data = Counting(32);
  Halve<<<1, 1>>>(data, 32);
  return Digest(data, 32);
}

__constant__ int factor;
__device__ int total;
__global__ void Scale(int* data) {
  extern __shared__ int tile[];
  tile[20000 + threadIdx.x] = data[threadIdx.x] * factor;
  __syncthreads();
  atomicAdd(&total, data[threadIdx.x] = tile[20031 - threadIdx.x]);
}
__global__ void Collect(int* data) { data[0] = total; }
__global__ void ScaleAndCollect(int* data) {
  total = factor;
  Scale<<<1, 32, 96 << 10>>>(data);
  Collect<<<1, 1>>>(data);
  data[32] = cudaGetLastError();
}
PROGRAM(child_has_variables_and_attributes) {
  int *data = Counting(33), three = 3;
  OK(cudaMemcpyToSymbol(factor, &three, sizeof three));
  OK(cudaFuncSetAttribute(Scale, cudaFuncAttributeMaxDynamicSharedMemorySize, 96 << 10));
  ScaleAndCollect<<<1, 1>>>(data);
  return Digest(data, 33);
}

__global__ void Deep(int* data) {
  volatile int list[1500];
  for (int i = 0; i < 1500; ++i) list[i] = i;
  data[threadIdx.x] = list[data[threadIdx.x] * 40];
}
__global__ void LaunchDeep(int* data) {
  Deep<<<1, 32>>>(data);
  data[32] = cudaGetLastError();
}
PROGRAM(child_needs_a_large_stack) {
  int* data = Counting(33);
  LaunchDeep<<<1, 1>>>(data);
  return Digest(data, 33);
}

__device__ int Descend(int depth) {
  volatile int own[16];
  own[depth % 16] = depth;
  return depth == 0 ? 0 : Descend(depth - 1) + own[depth % 16];
}
__global__ void Recurse(int* data) { data[threadIdx.x] = Descend(data[threadIdx.x]); }
__global__ void LaunchRecurse(int* data) {
  Recurse<<<1, 32>>>(data);
  data[32] = cudaGetLastError();
}
PROGRAM(child_recurses) {
  int* data = Counting(33);
  OK(cudaDeviceSetLimit(cudaLimitStackSize, 8192));
  LaunchRecurse<<<1, 1>>>(data);
  return Digest(data, 33);
}

__global__ void Print(int* data, cudaTextureObject_t texture) {
  assert(*data == 2);
  printf("grandchild %d\n", tex1Dfetch<int>(texture, *data));
}
__global__ void LaunchPrint(int* data, cudaTextureObject_t texture) {
  Print<<<1, 1>>>(data, texture);
}
__global__ void Grandparent(int* data, cudaTextureObject_t texture) {
  ++*data;
  LaunchPrint<<<1, 1>>>(data, texture);
}
PROGRAM(grandchild_prints_from_a_texture) {
  int* data = Counting(1);
  cudaResourceDesc resource{cudaResourceTypeLinear};
  resource.res.linear = {Counting(32), cudaCreateChannelDesc<int>(), 128};
  const cudaTextureDesc description{};
  cudaTextureObject_t texture = 0;
  OK(cudaCreateTextureObject(&texture, &resource, &description, nullptr));
  Grandparent<<<1, 1>>>(data, texture);
  return Digest(data, 1);
}

struct Many {
  int values[200];
};
__global__ void Pick(int* data, Many many) { *data = many.values[*data]; }
__global__ void EachLaunches(int* data) {
  Many many;
  for (int i = 0; i < 200; ++i) many.values[i] = i * threadIdx.x;
  Pick<<<1, 1>>>(data + threadIdx.x, many);
}
PROGRAM(every_thread_launches_with_large_arguments) {
  int* data = Counting(128);
  EachLaunches<<<1, 128>>>(data);
  return Digest(data, 128);
}

__global__ void Copies(int* from, int* to) {
  cudaStream_t first, second;
  cudaEvent_t done;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&done, cudaEventDisableTiming);
  cudaMemsetAsync(from, 1, 64, first);
  cudaEventRecord(done, first);
  cudaStreamWaitEvent(second, done, 0);
  cudaMemcpyAsync(to, from, 128, cudaMemcpyDeviceToDevice, second);
  cudaEventDestroy(done);
  cudaStreamDestroy(first);
  cudaStreamDestroy(second);
}
PROGRAM(kernel_queues_copies_into_unwritten_memory) {
  int *from = Counting(32), *to = nullptr;
  OK(cudaMalloc(&to, 128));
  Copies<<<1, 1>>>(from, to);
  return Digest(to, 32);
}

__global__ void Choose(void (**chosen)(int*)) { *chosen = Collect; }
__global__ void LaunchChosen(void (**chosen)(int*), int* data) {
  data[1] = *chosen == Collect;
  (*chosen)<<<1, 1>>>(data);
}
PROGRAM(kernels_agree_on_the_address_of_another) {
  auto* chosen = PinnedZeros<void (*)(int*)>(1);
  int* data = Counting(2);
  Choose<<<1, 1>>>(chosen);
  LaunchChosen<<<1, 1>>>(chosen, data);
  return Digest(data, 2);
}

__global__ void Allocate(int** indirect) { *indirect = new int[32](); }
__global__ void LaunchAllocate(int** indirect) { Allocate<<<1, 1>>>(indirect); }
__global__ void Drain(int* out, int** indirect) { out[threadIdx.x] = (*indirect)[threadIdx.x]; }
PROGRAM(child_allocates_for_a_later_kernel) {
  int *out = Counting(32), **indirect = PinnedZeros<int*>(1);
  LaunchAllocate<<<1, 1>>>(indirect);
  Add<<<1, 32>>>(indirect, 4);
  Drain<<<1, 32>>>(out, indirect);
  return Digest(out, 32);
}
