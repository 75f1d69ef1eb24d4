// Kernels for the checks inside a block. With `bug`, most leave out a barrier or a wait.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_pipeline.h>

#define KERNEL extern "C" __global__ void

KERNEL reverse(int* out, int bug) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;  // WRITES
  if (!bug) __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];  // READS
}

KERNEL reuse(int* out, int bug) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];
  if (!bug) __syncthreads();
  tile[threadIdx.x] = 100;
  __syncthreads();
  out[threadIdx.x] += tile[threadIdx.x ^ 32];
}

KERNEL last_block(int* out, int bug) {
  __shared__ short tile[8][8];
  tile[threadIdx.y][threadIdx.x] = threadIdx.x;
  if (!bug || blockIdx.x != gridDim.x - 1 || blockIdx.y != gridDim.y - 1) __syncthreads();
  out[threadIdx.y * 8 + threadIdx.x] = tile[threadIdx.y ^ 4][threadIdx.x];
}

KERNEL one_word(int* out, int bug) {
  __shared__ volatile int word;
  word = bug ? threadIdx.x / 32 : 7;
  out[threadIdx.x] = word;
}

template <bool Sync>
__device__ void Swap(int* out) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (Sync) __syncwarp();
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

KERNEL in_warp(int* out, int bug) { bug ? Swap<false>(out) : Swap<true>(out); }

// The first warp hands a value to the second, and the second to the third.
KERNEL relay(int* out, int bug) {
  __shared__ int tile[64];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (warp == 0) {
    if (!bug) tile[lane] = lane;
    asm volatile("bar.arrive 1, 64;" ::: "memory");
    if (bug) tile[lane] = lane;
  } else {
    asm volatile("bar.sync %0, 64;" ::"r"(warp) : "memory");
    if (warp == 1) asm volatile("bar.arrive 2, 64;" ::: "memory");
    if (warp == 2) out[lane] = tile[31 - lane];
  }
}

KERNEL count(int* out, int bug) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total + out[threadIdx.x], out[threadIdx.x] + 2);
  if (!bug) __syncthreads();
  out[threadIdx.x] = total;
}

// Each look before the atomic only saves time.
KERNEL count_to_limit(int* out, int bug) {
  __shared__ int total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  int* const word = &total + out[threadIdx.x];
  if (*static_cast<volatile int*>(&total) > 1000) return;
  if (*static_cast<volatile int*>(word) < 1000) atomicAdd(word, 2);
  if (!bug) __syncthreads();
  out[threadIdx.x] = total;
}

KERNEL add_floats(float* out, int) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, 2);
  __syncthreads();
  out[threadIdx.x] = total;
}

KERNEL stages(int* out, int bug) {
  __shared__ int tile[2][64];
  for (int stage = 0; stage < 2; ++stage) {
    __pipeline_memcpy_async(&tile[stage][threadIdx.x], out + stage * 64 + threadIdx.x, 4);
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  __syncthreads();
  const int early = tile[bug][63 - threadIdx.x];
  __pipeline_wait_prior(0);
  out[threadIdx.x] = early + tile[1][threadIdx.x];
}

// The copy has no source, and its offset lies where a store has the register with its data.
KERNEL fill_zeros(int* out, int bug) {
  __shared__ int4 tile[64];
  asm volatile("cp.async.cg.shared.global [%0], [%1 + 0x340], 16, 0;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(tile + threadIdx.x))),
               "l"(out));
  __pipeline_commit();
  if (!bug) __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x].x;
}

__device__ __noinline__ void Put(int* place, int value) { *place = value; }

KERNEL through_generic(int* out, int bug) {
  __shared__ int tile[64];
  Put(out + threadIdx.x, 1);
  Put(tile + threadIdx.x, threadIdx.x);
  if (!bug) __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

KERNEL by_flag(int* out, int first_block) {
  __shared__ volatile int flag;
  __shared__ volatile int value;
  if (blockIdx.x < first_block) return;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    value = 5;
    __threadfence_block();
    flag = 1;
  } else if (threadIdx.x == 32) {
    while (flag == 0) {
    }
    out[0] = value;
  }
}

KERNEL early_exit(int* out, int) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (threadIdx.x >= 40) return;
  __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

KERNEL by_role(int* out, int rounds) {
  __shared__ int tile[32];
  if (threadIdx.x < 32) {
    for (int i = 0; i < rounds + 3; ++i) {
      tile[threadIdx.x] = i;
      asm volatile("bar.sync 0;\nbar.sync 0;" ::: "memory");
    }
  } else {
    for (int i = 0; i < rounds + 3; ++i) {
      asm volatile("bar.sync 0;" ::: "memory");
      out[threadIdx.x] += tile[threadIdx.x - 32];
      asm volatile("bar.sync 0;" ::: "memory");
    }
  }
}

KERNEL uneven_loop(int* out, int bug) {
#pragma unroll 1
  for (int i = 0; i < 2 + (threadIdx.x < 32 ? bug : 0); ++i) {
    out[threadIdx.x] += i;
    __syncthreads();  // IN LOOP
  }
  out[threadIdx.x] += 1;
  __syncthreads();  // AFTER LOOP
  out[threadIdx.x] += 1;
}

KERNEL unrolled_exits(int* out, int) {
  const int rounds = out[128] + 1 + threadIdx.x / 32 * 4;
#pragma unroll 4
  for (int i = 0; i < rounds; ++i) {
    out[threadIdx.x] += i;
    __syncthreads();
  }
}

KERNEL lacks_caller(int* out, int bug) {
  if (threadIdx.x < 16 + bug) {
    out[threadIdx.x] = 1;
    __syncwarp(out[64] + 0xffff);
    out[threadIdx.x + 32] = out[0];
  }
  __syncthreads();
}

KERNEL local_list(int* out, int from, int to) {
  int list[16];
#pragma unroll 1
  for (int i = from; i < to; ++i) list[i] = out[i & 63] + i;  // FILLS
  out[threadIdx.x] = list[threadIdx.x % 16];
}

// The two accesses share one check, and the second has two allocations to try.
KERNEL local_then_either(int* out, int* other, int at) {
  volatile int list[16];
  volatile int* either = threadIdx.x % 2 ? out : other;
#pragma unroll 1
  for (int i = 0; i < 16; ++i) {
    list[i + at] = i;
    either[threadIdx.x] = i;
  }
}

KERNEL shared_at(int* out, int index) {
  __shared__ int tile[64];
  tile[index + threadIdx.x] = 3;
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x];
}

KERNEL wide_tiles(int* out, int) {
  namespace cg = cooperative_groups;
  __shared__ int own[64];
  own[threadIdx.x] = 1;
  __syncthreads();
  const auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[threadIdx.x] = cg::reduce(tile, own[63 - threadIdx.x], cg::plus<int>());
}
