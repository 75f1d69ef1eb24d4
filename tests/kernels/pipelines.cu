// Kernels that order their threads through mbarriers, bulk copies and clusters, for 64 threads.
// With `bug`, each leaves out a wait.
#include <cooperative_groups.h>

#include <cuda/barrier>
#include <cuda/ptx>

#define KERNEL extern "C" __global__ void

namespace ptx = cuda::ptx;
using Barrier = cuda::barrier<cuda::thread_scope_block>;

constexpr int kThreads = 64;
constexpr int kRowBytes = kThreads * sizeof(int);

__device__ void Await(uint64_t* barrier, int parity) {
  while (!ptx::mbarrier_try_wait_parity(barrier, parity)) continue;
}

KERNEL split_barrier(int* out, int bug) {
  __shared__ int tile[kThreads];
  __shared__ Barrier barrier;
  if (threadIdx.x == 0) init(&barrier, kThreads);
  __syncthreads();
  tile[threadIdx.x] = threadIdx.x;
  auto token = barrier.arrive();
  if (!bug) barrier.wait(cuda::std::move(token));
  out[threadIdx.x] = tile[kThreads - 1 - threadIdx.x];
}

KERNEL copies_arrive(int* out, int bug) {
  __shared__ int tile[kThreads];
  __shared__ Barrier barrier;
  if (threadIdx.x == 0) init(&barrier, kThreads);
  __syncthreads();
  cuda::memcpy_async(&tile[threadIdx.x], &out[kThreads + threadIdx.x], cuda::aligned_size_t<4>(4),
                     barrier);
  bug ? __syncthreads() : barrier.arrive_and_wait();
  out[threadIdx.x] = tile[kThreads - 1 - threadIdx.x];
}

// A third warp fills two stages in turn. Bug 1 is the readers', and bug 2 the filler's.
KERNEL ring(int* out, int bug) {
  constexpr int kRounds = 6;
  __shared__ alignas(16) int stages[2][kThreads];
  __shared__ uint64_t full[2], empty[2];
  if (threadIdx.x < 2) {
    ptx::mbarrier_init(&full[threadIdx.x], 1);
    ptx::mbarrier_init(&empty[threadIdx.x], kThreads);
    ptx::fence_proxy_async();
  }
  __syncthreads();
  int sum = 0;
  for (int round = 0; round < kRounds; ++round) {
    const int stage = round % 2;
    if (threadIdx.x < kThreads) {
      if (bug != 1) Await(&full[stage], round / 2 % 2);
      if (bug == 2) ptx::mbarrier_arrive(&empty[stage]);
      sum += stages[stage][threadIdx.x];
      if (bug != 2) ptx::mbarrier_arrive(&empty[stage]);
      if (bug == 1) Await(&full[stage], round / 2 % 2);
    } else if (threadIdx.x == kThreads) {
      if (round >= 2) Await(&empty[stage], (round / 2 - 1) % 2);
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared,
                                     &full[stage], kRowBytes);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, stages[stage], out + kThreads,
                         kRowBytes, &full[stage]);
    }
    if (bug == 1 && threadIdx.x < kThreads) asm volatile("bar.sync 1, 64;");
  }
  if (threadIdx.x < kThreads) out[threadIdx.x] = sum;
}

KERNEL store_twice(int* out, int bug) {
  __shared__ alignas(16) int tile[kThreads];
  for (int round = 0; round < 2; ++round) {
    tile[threadIdx.x] = threadIdx.x + round;
    ptx::fence_proxy_async();
    __syncthreads();
    if (threadIdx.x == 0) {
      ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out + round * kThreads, tile,
                         kRowBytes);
      ptx::cp_async_bulk_commit_group();
      if (!bug || round == 1) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
    }
    __syncthreads();
  }
}

// Each block also writes the other's second row, while that one reads its own first.
extern "C" __global__ __cluster_dims__(2) void in_cluster(int* out, int bug) {
  __shared__ int tile[2][kThreads];
  const auto cluster = cooperative_groups::this_cluster();
  cluster.sync();
  tile[0][threadIdx.x] = threadIdx.x;
  *cluster.map_shared_rank(&tile[1][threadIdx.x], 1 - cluster.block_rank()) = 5;
  if (!bug) cluster.sync();
  out[blockIdx.x * kThreads + threadIdx.x] =
      tile[0][kThreads - 1 - threadIdx.x] + tile[1][kThreads - 1 - threadIdx.x];
  cluster.sync();
}
