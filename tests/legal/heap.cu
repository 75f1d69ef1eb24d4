// Memory from malloc and new in a kernel.
#include "legal.h"

__global__ void Allocate(int** indirect) { *indirect = new int[32](); }
__global__ void Add(int* const* indirect, int amount) { (*indirect)[threadIdx.x] += amount; }
__global__ void Drain(int* out, int* heap) { out[threadIdx.x] = heap[threadIdx.x]; }
PROGRAM(memory_from_new_in_a_kernel) {
  int *out = Counting(32), **indirect = PinnedZeros<int*>(1);
  Allocate<<<1, 1>>>(indirect);
  Add<<<1, 32>>>(indirect, 4);
  OK(cudaDeviceSynchronize());
  Drain<<<1, 32>>>(out, *indirect);
  return Digest(out, 32);
}

__global__ void AllocateAligned(int** indirect) {
  *indirect = static_cast<int*>(__nv_aligned_device_malloc(128, 1024));
  for (int i = 0; i < 32; ++i) (*indirect)[i] = reinterpret_cast<uintptr_t>(*indirect) % 1024 + i;
}
PROGRAM(aligned_block) {
  int *out = Counting(32), **indirect = PinnedZeros<int*>(1);
  AllocateAligned<<<1, 1>>>(indirect);
  OK(cudaDeviceSynchronize());
  Drain<<<1, 32>>>(out, *indirect);
  return Digest(out, 32);
}

struct Node {
  Node* next;
  int value;
};
__global__ void Push(Node** head) {
  auto* node = new Node{nullptr, static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x)};
  node->next = reinterpret_cast<Node*>(atomicExch(reinterpret_cast<unsigned long long*>(head),
                                                  reinterpret_cast<unsigned long long>(node)));
}
__global__ void SumAndDelete(Node** head, int* sum) {
  while (Node* node = *head) {
    *sum += node->value;
    *head = node->next;
    delete node;
  }
}
PROGRAM(list_is_built_and_deleted_in_each_replay) {
  cudaStream_t stream = NewStream();
  Node** head = OnDevice<Node*>({nullptr});
  int* sum = Counting(1);
  cudaGraphExec_t executable = Instantiate(Capture(stream, [&] {
    Push<<<6, 128, 0, stream>>>(head);
    SumAndDelete<<<1, 1, 0, stream>>>(head, sum);
  }));
  for (int round = 0; round < 3; ++round) OK(cudaGraphLaunch(executable, stream));
  return Digest(sum, 1);
}

__global__ void ShareInBlock(int* out) {
  __shared__ char* text;
  if (threadIdx.x == 0) text = static_cast<char*>(malloc(blockDim.x + blockIdx.x));
  __syncthreads();
  text[blockIdx.x + threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[blockIdx.x * blockDim.x + threadIdx.x] = text[blockIdx.x + blockDim.x - 1 - threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) free(text);
}
PROGRAM(block_of_threads_shares_an_allocation) {
  int* out = Counting(200 * 64);
  ShareInBlock<<<200, 64>>>(out);
  return Digest(out, 200 * 64);
}

__global__ void UseAndFree(int* out) {
  volatile int* block = new int[1 + threadIdx.x % 40];
  block[threadIdx.x % 40] = blockIdx.x;
  out[blockIdx.x * blockDim.x + threadIdx.x] += block[threadIdx.x % 40];
  delete[] block;
}
PROGRAM(warps_free_their_blocks_while_others_allocate) {
  int* out = Counting(12 * 64);
  for (int round = 0; round < 100; ++round) {
    UseAndFree<<<12, 64>>>(out);
    OK(cudaDeviceSynchronize());
  }
  return Digest(out, 12 * 64);
}

__device__ int Nested(int depth) {
  if (depth == 0) return 0;
  volatile auto* block = new short[depth];
  block[depth - 1] = depth;
  const int sum = Nested(depth - 1) + block[depth - 1];
  delete[] block;
  return sum;
}
__global__ void RecurseAndPrint(int* out) {
  out[threadIdx.x] = Nested(threadIdx.x % 5);
  if (threadIdx.x == 4) printf("%d %s\n", out[4], "nested");
}
PROGRAM(allocations_in_a_recursion_beside_printf) {
  int* out = Counting(32);
  RecurseAndPrint<<<1, 32>>>(out);
  return Digest(out, 32);
}
