// Rare instructions, at the edges of their operands.
#include <cuda_fp16.h>
#include <mma.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/ptx>

#include "legal.h"

namespace ptx = cuda::ptx;

__device__ unsigned SharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__global__ void WideAtomics(float4* sums, __int128* word, __half2* halves) {
  atomicAdd(sums + threadIdx.x % 3, make_float4(1, 2, 3, 4));
  atomicAdd(reinterpret_cast<float2*>(sums + 3) - 1, make_float2(1, 1));
  atomicAdd(halves + 2, __floats2half2_rn(1, 2));
  if (threadIdx.x == 0) atomicCAS(word, atomicExch(word, __int128{5} << 70) * 0, __int128{9});
}
PROGRAM(vector_and_128_bit_atomics_on_last_elements) {
  float* sums = Counting<float>(12);
  int* word = Counting(4);
  __half2* halves = OnDevice(std::vector<__half2>(3, __floats2half2_rn(0, 0)));
  WideAtomics<<<1, 32>>>(reinterpret_cast<float4*>(sums), reinterpret_cast<__int128*>(word),
                         halves);
  return Digest(sums, 12) ^ Digest(word, 4) ^ Digest(halves, 3);
}

__global__ void WithHints(int* out, const int* in, char* scratch) {
  uint64_t policy = 0;
  int hinted = 0, uniform = 0, last = 0;
  asm("createpolicy.fractional.L2::evict_last.b64 %0, 0.5;" : "=l"(policy));
  asm("ld.global.nc.L2::cache_hint.L2::256B.b32 %0, [%1], %2;"
      : "=r"(hinted)
      : "l"(in + threadIdx.x % 3), "l"(policy));
  asm("ldu.global.b32 %0, [%1];" : "=r"(uniform) : "l"(in + 2));
  asm volatile("ld.mmio.relaxed.sys.global.b32 %0, [%1];" : "=r"(last) : "l"(in + 2));
  asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(scratch));
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(scratch));
  __stwt(out + threadIdx.x, hinted + uniform + last + __ldlu(in + 1));
}
PROGRAM(cache_policies_and_uniform_loads) {
  int* out = Counting(32);
  WithHints<<<1, 32>>>(out, Counting(3), Counting<char>(128));
  return Digest(out, 32);
}

__global__ void CopyTail(int* out, const char* in, int bytes) {
  __shared__ int4 tile[32];
  const int left = max(0, min(16, bytes - 16 * static_cast<int>(threadIdx.x)));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;\ncp.async.wait_all;" ::"r"(
                   SharedAddress(tile + threadIdx.x)),
               "l"(in + 16 * threadIdx.x), "r"(left)
               : "memory");
  out[threadIdx.x] = tile[threadIdx.x].x + tile[threadIdx.x].w;
}
PROGRAM(asynchronous_copy_reads_part_or_nothing) {
  int* out = Counting(32);
  CopyTail<<<1, 32>>>(out, Counting<char>(37), 37);
  return Digest(out, 32);
}

// Only the first eight lanes' addresses count.
__global__ void OneMatrix(unsigned* out) {
  __shared__ uint4 rows[8];
  if (threadIdx.x < 8) rows[threadIdx.x] = {threadIdx.x, 1, 2, 3};
  __syncwarp();
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(out[threadIdx.x])
               : "r"(SharedAddress(rows) + 16 * threadIdx.x)
               : "memory");
}
PROGRAM(matrix_load_ignores_most_lanes) {
  unsigned* out = Counting<unsigned>(32);
  OneMatrix<<<1, 32>>>(out);
  return Digest(out, 32);
}

__global__ void Multiply(float* out, const __half* in, int stride) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> left;
  fragment<matrix_b, 16, 16, 16, __half, row_major> right;
  fragment<accumulator, 16, 16, 16, float> sum;
  load_matrix_sync(left, in, stride);
  load_matrix_sync(right, in, stride);
  load_matrix_sync(sum, out, stride, mem_col_major);
  mma_sync(sum, left, right, sum);
  store_matrix_sync(out, sum, stride, mem_col_major);
}
PROGRAM(fragments_whose_last_row_has_no_padding) {
  constexpr int kStride = 24, kElements = 15 * kStride + 16;
  float* out = Counting<float>(kElements);
  Multiply<<<1, 32>>>(out, OnDevice(std::vector<__half>(kElements, __float2half(2))), kStride);
  return Digest(out, kElements);
}

struct [[gnu::packed]] Packed {
  char tag;
  double value;
  short rest : 9;
};
__global__ void OddShapes(Packed* packed, char3* bytes, float3* floats, bool* flags) {
  const unsigned at = threadIdx.x;
  packed[at].value = floats[at].z + bytes[at].z + flags[at];
  packed[at].rest += bytes[at].x;
  bytes[at] = {bytes[at].z, packed[at].tag, bytes[at].y};
  cuda::atomic_ref<signed char, cuda::thread_scope_device>(bytes[at].z).fetch_or(8);
}
PROGRAM(packed_structures_and_triples) {
  char* packed = Counting<char>(7 * sizeof(Packed));
  char* bytes = Counting<char>(21);
  OddShapes<<<1, 7>>>(reinterpret_cast<Packed*>(packed), reinterpret_cast<char3*>(bytes),
                      reinterpret_cast<float3*>(Counting<float>(21)),
                      reinterpret_cast<bool*>(OnDevice(std::vector<char>(7, 1))));
  return Digest(packed, 7 * sizeof(Packed)) ^ Digest(bytes, 21);
}

__global__ void __cluster_dims__(2) Exchange(int* out) {
  __shared__ uint64_t arrived;
  __shared__ int inbox[32];
  if (threadIdx.x == 0) ptx::mbarrier_init(&arrived, 1);
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
  if (threadIdx.x == 0)
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cluster, ptx::space_shared,
                                   &arrived, sizeof inbox);
  const unsigned other = blockIdx.x ^ 1;
  ptx::st_async(static_cast<int*>(__cluster_map_shared_rank(inbox + threadIdx.x, other)),
                static_cast<int>(threadIdx.x + 100 * blockIdx.x),
                static_cast<uint64_t*>(__cluster_map_shared_rank(&arrived, other)));
  while (!ptx::mbarrier_try_wait_parity(ptx::sem_acquire, ptx::scope_cluster, &arrived, 0))
    continue;
  out[32 * blockIdx.x + threadIdx.x] = inbox[31 - threadIdx.x];
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}
PROGRAM(asynchronous_stores_to_another_block) {
  int* out = Counting(64);
  Exchange<<<2, 32>>>(out);
  return Digest(out, 64);
}

__global__ void ReduceInBulk(int* out) {
  __shared__ alignas(16) int sums[32];
  sums[threadIdx.x] = threadIdx.x + blockIdx.x;
  ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x != 0) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], 128;" ::"l"(out));
  ptx::cp_reduce_async_bulk(ptx::space_global, ptx::space_shared, ptx::op_add, out, sums,
                            sizeof sums);
  ptx::cp_async_bulk_commit_group();
  ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
}
PROGRAM(bulk_reductions_of_many_blocks) {
  int* out = Counting(32);
  ReduceInBulk<<<9, 32>>>(out);
  return Digest(out, 32);
}

// Adds each matrix's corner, with the zeros around it, onto its opposite corner.
__global__ void AddCorners(const __grid_constant__ CUtensorMap map, int matrices) {
  __shared__ alignas(128) int tile[8 * 8];
  __shared__ uint64_t arrived;
  ptx::mbarrier_init(&arrived, 1);
  ptx::fence_proxy_async();
  for (int matrix = 0; matrix < matrices; ++matrix) {
    const int from[] = {-4, -4, matrix}, to[] = {8, 8, matrix};
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &arrived,
                                   sizeof tile);
    ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, tile, &map, from, &arrived);
    while (!ptx::mbarrier_try_wait_parity(&arrived, matrix % 2)) continue;
    ptx::cp_reduce_async_bulk_tensor(ptx::space_global, ptx::space_shared, ptx::op_add, &map, to,
                                     tile);
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
  }
}
PROGRAM(tiles_hang_over_the_edges_of_a_map_that_claims_too_much) {
  constexpr int kMatrices = 3, kElements = kMatrices * 16 * 14;
  int* data = Counting(kElements);
  const uint64_t sizes[] = {14, 14, 1000}, strides[] = {16 * 4, 16 * 14 * 4};
  const uint32_t box[] = {8, 8, 1}, steps[] = {1, 1, 1};
  CUtensorMap map;
  OK(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 3, data, sizes, strides, box,
                            steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                            CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  AddCorners<<<1, 1>>>(map, kMatrices);
  return Digest(data, kElements);
}

__global__ void Roles(int* out) {
  __shared__ int box[32];
  for (int round = 0; round < 3; ++round) {
    if (threadIdx.x < 32) {
      if (round != 0) asm volatile("bar.sync 2, 64;" ::: "memory");
      box[threadIdx.x] = round + threadIdx.x;
      asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else if (threadIdx.x < 64) {
      asm volatile("bar.sync 1, 64;" ::: "memory");
      out[threadIdx.x - 32] += box[63 - threadIdx.x];
      if (round != 2) asm volatile("bar.arrive 2, 64;" ::: "memory");
    }
  }
}
PROGRAM(producer_and_consumer_beside_an_idle_warp) {
  int* out = Counting(32);
  Roles<<<1, 96>>>(out);
  return Digest(out, 32);
}

__global__ void LastBlockSums(int* parts, unsigned* count, int* out) {
  __shared__ bool last;
  if (threadIdx.x == 0) {
    parts[blockIdx.x] = blockIdx.x * 3;
    __threadfence();
    last = atomicInc(count, gridDim.x - 1) == gridDim.x - 1;
  }
  if (__syncthreads_or(0) || !last) return;
  const int sum = __reduce_add_sync(~0U, __ldcg(parts + threadIdx.x));
  if (threadIdx.x == 0) *out += sum;
}
PROGRAM(last_block_sums_a_workspace_that_was_never_cleared) {
  int *parts = nullptr, *out = Counting(1);
  OK(cudaMalloc(&parts, 32 * sizeof(int)));
  unsigned* count = OnDevice<unsigned>({0});
  for (int round = 0; round < 3; ++round) LastBlockSums<<<32, 32>>>(parts, count, out);
  return Digest(out, 1);
}

__global__ void Describe(unsigned* out) {
  __shared__ volatile char few[5];
  few[4] = 1;
  out[0] = ptx::get_sreg_dynamic_smem_size();
  out[1] = ptx::get_sreg_total_smem_size();
  out[2] = SharedAddress(const_cast<char*>(few)) + few[4];
}
PROGRAM(kernel_and_host_see_the_native_sizes) {
  unsigned* out = Counting<unsigned>(3);
  Describe<<<1, 1, 777>>>(out);
  cudaFuncAttributes attributes;
  int blocks = 0;
  OK(cudaFuncGetAttributes(&attributes, Describe));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, Describe, 96, 20'000));
  return Digest(out, 3) + attributes.numRegs + 300 * attributes.localSizeBytes + blocks;
}
