// Kernels for tests/programs/scenarios.py, one for each way of reaching memory. They use integers
// only, so that the fake driver can run them too.

#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#include <cassert>
#include <cstdio>

#define KERNEL extern "C" __global__ void

__device__ int Index() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }

KERNEL fill(int* out, int count, int value) {
  if (Index() < count) out[Index()] = value + Index();
}

KERNEL gather(const int* table, const long long* ids, int* out) {
  out[Index()] = table[ids[Index()]];
}

template <class T>
__device__ void Copy(const T* in, T* out) {
  out[Index()] = in[Index()];
}
KERNEL copy1(const char* in, char* out) { Copy(in, out); }
KERNEL copy2(const short* in, short* out) { Copy(in, out); }
KERNEL copy4(const int* in, int* out) { Copy(in, out); }
KERNEL copy8(const int2* in, int2* out) { Copy(in, out); }
KERNEL copy16(const int4* in, int4* out) { Copy(in, out); }

// Several offsets from one register, some negative.
KERNEL stencil(const int* in, int* out, int first) {
  const int* centre = in + first + Index();
  out[Index()] = centre[-2] + centre[-1] + centre[0] + centre[1] + centre[2];
}

KERNEL histogram(const int* values, int* bins) { atomicAdd(bins + values[Index()], 1); }

KERNEL exchange(int* cells, int* out) { out[Index()] = atomicExch(cells + Index(), 7); }

// Swaps the word around each element, as PyTorch does for atomics on narrow types.
KERNEL add_to_bytes(unsigned char* bytes) {
  unsigned char* mine = bytes + Index();
  const unsigned skew = reinterpret_cast<size_t>(mine) & 3;
  auto* word = reinterpret_cast<unsigned*>(mine - skew);
  for (unsigned old = *word, seen; (seen = atomicCAS(word, old, old + (1U << 8 * skew))) != old;)
    old = seen;
}

KERNEL stage(const int4* in, int4* out) {
  __shared__ int4 tile[32];
  __pipeline_memcpy_async(tile + threadIdx.x, in + threadIdx.x, sizeof(int4));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
}

#if __CUDA_ARCH__ >= 800
// Reads only the first `bytes` bytes, and fills the rest of the tile with zeros.
KERNEL stage_partly(const int4* in, int4* out, int bytes) {
  __shared__ int4 tile[32];
  const int mine = max(0, min(16, bytes - 16 * static_cast<int>(threadIdx.x)));
  const auto slot = static_cast<unsigned>(__cvta_generic_to_shared(tile + threadIdx.x));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;\ncp.async.wait_all;" ::"r"(slot),
               "l"(in + threadIdx.x), "r"(mine)
               : "memory");
  out[threadIdx.x] = tile[threadIdx.x];
}
#endif

struct View {
  int first;
  const int* in;
  long long stride;
  int* out;
};
KERNEL through_struct(View view) {
  view.out[Index()] = view.in[(view.first + Index()) * view.stride];
}

// As large as the parameters of PyTorch's foreach kernels.
struct Lists {
  int* tensors[480];
  unsigned char tensor_of_block[64];
};
KERNEL per_block(Lists lists, int first) {
  lists.tensors[lists.tensor_of_block[blockIdx.x]][first + threadIdx.x] += 1;
}
KERNEL per_thread(Lists lists, int first) {
  lists.tensors[lists.tensor_of_block[threadIdx.x]][first] = 1;
}

KERNEL through_table(int* const* table, int index) { table[Index()][index] = Index(); }

KERNEL row_of_block(int* const* table, int first) {
  table[blockIdx.x][first + static_cast<int>(threadIdx.x)] = Index();
}

KERNEL add_rows(const int* const* table, int rows, int* out) {
  int sum = 0;
  for (int row = 0; row < rows; ++row) sum += table[row][Index()];
  out[Index()] = sum;
}

KERNEL add_rows_or_complain(const int* const* table, int rows, int* out) {
  int sum = 0;
  for (int row = 0; row < rows; ++row) sum += table[row][Index()];
  if (sum < 0) printf("the sum is %d\n", sum);
  out[Index()] = sum;
}

// Keeps every uniform predicate across its loop, so a lookup must borrow one.
KERNEL rows_among_flags(const int* const* table, int rows, int flags, int* out) {
  int sum = 0;
  unsigned state = blockIdx.x;
#pragma unroll 1
  for (int row = 0; row < rows; ++row) {
    sum += table[row][threadIdx.x];
#pragma unroll
    for (int bit = 0; bit < 7; ++bit)
      state = (state >> 1) ^ (flags > bit * bit ? 3 + bit : 90 - bit);
  }
  out[threadIdx.x] = sum + state;
}

// Goes on using each pointer after the same instruction has loaded the next.
KERNEL previous_rows(const int* const* table, int rows, int* out) {
  const int* previous = nullptr;
#pragma unroll 1
  for (int row = 0; row < rows; ++row) {
    const int* current = table[row];
    if (row != 0) out[Index()] += previous[Index()];
    out[Index()] += 2 * current[Index()];
    previous = current;
  }
}

// Uses the pointer that the next thread has loaded.
KERNEL exchanged_rows(const long long* table, int* out) {
  const long long row = __shfl_xor_sync(~0U, table[threadIdx.x % 2], 1);
  out[Index()] = reinterpret_cast<const int*>(row)[Index()];
}

// As cuBLAS's kernels do, it takes an array or a table of them.
KERNEL array_or_table(const void* given, int is_table, int count, int* out) {
  const int* in = is_table != 0 ? static_cast<const int* const*>(given)[blockIdx.x]
                                : static_cast<const int*>(given);
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < count; ++i) sum += in[i * 32 + threadIdx.x];
  out[Index()] = sum;
}

KERNEL either(int* even, int* odd, int index) {
  (Index() % 2 == 0 ? even : odd)[index + Index() / 2] = Index();
}

// Its base points before the array on purpose.
KERNEL shifted_base(int* base, int first) { base[first + Index()] = Index(); }

__device__ __noinline__ int SumPair(const int* values, int at) {
  return values[at] + values[at + 1];
}
KERNEL calls(const int* first, const int* second, int* out) {
  out[Index()] = SumPair(first, Index()) + SumPair(second, Index());
}

__device__ __noinline__ int ReadFirst(const int* values) { return values[0]; }
__device__ __noinline__ int ReadFifth(const int* values) { return values[4]; }
__device__ int (*readers[2])(const int*) = {ReadFirst, ReadFifth};
KERNEL calls_indirectly(const int* in, int* out) {
  out[Index()] = readers[Index() % 2](in + Index());
}

KERNEL jump_table(const int* in, int* out) {
  int value = 0;
  asm("{ targets: .branchtargets A, B, C;\nbrx.idx %1, targets;\n"
      "A: ld.s32 %0, [%2];\nbra.uni End;\nB: ld.s32 %0, [%2+4];\nbra.uni End;\nC: ld.s32 %0, "
      "[%2+8];\nEnd: }"
      : "=r"(value)
      : "r"(blockIdx.x), "l"(in));
  out[Index()] = value;
}

// One instruction that reaches shared memory in some threads and global memory in others.
KERNEL generic(int* out, int first) {
  __shared__ int tile[64];
  int* volatile target = threadIdx.x % 2 == 0 ? tile : out + first;
  target[threadIdx.x] = static_cast<int>(threadIdx.x);
  __syncthreads();
  if (threadIdx.x % 2 == 0) out[threadIdx.x] = tile[threadIdx.x];
}

struct Table {
  int values[8];
};
KERNEL grid_constant(const __grid_constant__ Table table, const Table* other, int* out) {
  const Table* volatile chosen = threadIdx.x % 2 == 0 ? &table : other;
  out[threadIdx.x] = chosen->values[threadIdx.x];
}

__device__ int counters[32];
__constant__ int weights[4] = {1, 2, 3, 4};
KERNEL count_up() { counters[threadIdx.x] += weights[threadIdx.x % 4]; }

// Loops of differing lengths, then shuffles and barriers that rely on warps having stayed whole.
KERNEL divergent(const int* in, int* out, int count) {
  __shared__ int totals[32];
  int sum = 0;
  for (int i = Index(); i < count; i += 37 + in[i] % 5) {
    if (in[i] % 3 == 0) {
      sum += in[count - 1 - i];
    } else if (in[i] % 3 == 1) {
      sum -= in[i / 2] * 3;
    }
  }
  sum += in[Index()];
  for (int step = 16; step > 0; step /= 2)
    sum += __shfl_xor_sync(~0U, sum, step) ^ in[step + threadIdx.x];
  if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = sum;
  __syncthreads();
  out[Index()] = sum + totals[(threadIdx.x / 32 + 1) % 4] + __ballot_sync(~0U, in[Index()] & 1);
}

// More live values and predicates than there are registers for, so that pointers are spilled.
extern "C" __global__ void __launch_bounds__(1024, 2)
    crowded(const int* in, int* out, int count, int rounds) {
  int values[40];
  for (int i = 0; i < 40; ++i) values[i] = i;
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < 40; ++i) {
      const int at = Index() + 32 * i;
      values[i] = values[i] * values[(i + 7) % 40] + (at < count ? in[at + round] : 1);
    }
  }
  for (int i = 0; i < 40; ++i) out[Index() * 40 + i] = values[i];
}

KERNEL no_access() {}

KERNEL reverse_dynamic(const int* in, int* out) {
  extern __shared__ int staged[];
  staged[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

// Reads the words on both sides of `at`, counted in bytes.
KERNEL around_static(int* out, int at) {
  __shared__ int tile[33];
  tile[threadIdx.x] = static_cast<int>(threadIdx.x);
  __syncthreads();
  const int* centre =
      reinterpret_cast<int*>(reinterpret_cast<char*>(tile) + at * threadIdx.x / 32 / 2 * 2);
  if (threadIdx.x == 32) *out = centre[-1] + centre[1];
}

KERNEL stage_dynamic(const int4* in, int4* out) {
  extern __shared__ int4 tiles[];
  __pipeline_memcpy_async(tiles + threadIdx.x, in + threadIdx.x, sizeof(int4));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = tiles[0];
}

KERNEL generic_shared(int* out, int first) {
  __shared__ int tile[32];
  int* volatile target = threadIdx.x % 2 == 0 ? out : tile + first;
  target[threadIdx.x] = static_cast<int>(threadIdx.x);
  __syncthreads();
  if (threadIdx.x % 2 == 1) out[threadIdx.x] = tile[threadIdx.x];
}

__device__ unsigned SharedAddress(const void* pointer) { return __cvta_generic_to_shared(pointer); }

#if __CUDA_ARCH__ >= 900
struct alignas(64) TensorMap {
  char bytes[128];
};
constexpr int kTileWords = 32;  // Four rows of eight.

__device__ void CountInto(int* tile) {
  for (int i = 0; i < kTileWords; ++i) tile[i] = i + 1;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ void WaitForStores() {
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group 0;" ::: "memory");
}

KERNEL bulk_store(int* out, int bytes) {
  __shared__ alignas(128) int tile[kTileWords];
  CountInto(tile);
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(out),
               "r"(SharedAddress(tile)), "r"(bytes)
               : "memory");
  WaitForStores();
}

// Uses each map in memory twice, if there are any.
KERNEL tile_store(const __grid_constant__ TensorMap map, const TensorMap* other, int column,
                  int row, int others) {
  __shared__ alignas(128) int tile[kTileWords];
  CountInto(tile);
  const auto store = [&](const TensorMap* by) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(by),
        "r"(column), "r"(row), "r"(SharedAddress(tile))
        : "memory");
  };
  if (other == nullptr) store(&map);
#pragma unroll 1
  for (int times = 0; other != nullptr && times < 2 * others; ++times) store(other + times / 2);
  WaitForStores();
}

// As in Triton's kernels, all warps come to the copy, and only one has its operands.
KERNEL tile_store_elected(const __grid_constant__ TensorMap map, const int* rows, int times) {
  __shared__ alignas(128) int tile[kTileWords];
  if (threadIdx.x == 0) CountInto(tile);
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < times; ++i) {
    asm volatile(
        "{.reg .pred chosen; elect.sync _|chosen, -1; setp.lt.and.u32 chosen, %3, 32, chosen;\n"
        "@chosen cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], [%2];}" ::"l"(
            &map),
        "r"(rows[0]), "r"(SharedAddress(tile)), "r"(threadIdx.x)
        : "memory");
    WaitForStores();
  }
}

// Stores two tiles side by side in each four rows.
KERNEL tile_store_down(const __grid_constant__ TensorMap map, int rows) {
  __shared__ alignas(128) int tile[kTileWords];
  CountInto(tile);
#pragma unroll 1
  for (int i = 0; i < rows / 2; ++i) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
        "r"(i % 2 * 8), "r"(i / 2 * 4), "r"(SharedAddress(tile))
        : "memory");
    WaitForStores();
  }
}

// Stores one tile again and again, and gives the map another base for the last time.
KERNEL tile_store_rebased(TensorMap* map, int* base, int times) {
  __shared__ alignas(128) int tile[kTileWords];
  CountInto(tile);
#pragma unroll 1
  for (int i = 0; i < times; ++i) {
    if (i == 0 || i == times - 1) {
      if (i != 0) *reinterpret_cast<int**>(map) = base;
      asm volatile(
          "fence.proxy.tensormap::generic.release.gpu;\n"
          "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map)
          : "memory");
    }
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1];" ::"l"(map),
        "r"(SharedAddress(tile))
        : "memory");
    WaitForStores();
  }
}

// Has more stores than a twin has registers for, and hides from it that they share a tensor map.
KERNEL tile_store_unrolled(TensorMap* map, const volatile int* zero, int times) {
  __shared__ alignas(128) int tile[kTileWords];
  CountInto(tile);
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
#pragma unroll 1
  for (int i = 0; i < times; ++i) {
#pragma unroll
    for (int row = 0; row < 64; row += 4) {
      asm volatile(
          "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], [%2];" ::"l"(
              map + __shfl_sync(1, *zero, 0)),
          "r"(row), "r"(SharedAddress(tile))
          : "memory");
    }
    WaitForStores();
  }
}
#endif

KERNEL insist(const int* values) { assert(values[Index()] >= 0); }

KERNEL look_up(const int* table, const long long* ids, int* out, long long size) {
  const long long id = ids[Index()];
  assert(id >= 0 && id < size);
  out[Index()] = table[id];
}

__device__ __forceinline__ int Inner(const int* values, int at) { return values[at]; }
__device__ __forceinline__ int Outer(const int* values, int at) { return Inner(values, at + 1); }
KERNEL inlining(const int* values, int* out) { out[Index()] = Outer(values, Index()); }

// Writes every `step`th element.
KERNEL stripe(int* out, int step) { out[Index() * step] = Index(); }

KERNEL count_into(int* cells) { atomicAdd(cells + Index(), 1); }

KERNEL raise_flag(volatile int* flag) { *flag = 1; }

KERNEL await_flag(const volatile int* flag) {
  while (*flag == 0) {
  }
}

KERNEL produce(int* out) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
  out[Index()] = Index();
}

// Reads `early` before its wait, and `late` after it.
KERNEL consume(const volatile int* early, const int* late, int* out) {
  const int first = early[Index()];
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  out[Index()] = first + late[Index()];
}

KERNEL trap_if(int wrong) {
  if (wrong != 0) __trap();
}

// The fake driver cannot run the rest.

KERNEL talkative(int* out, int count) {
  assert(count > 0);
  printf("thread %d sees %d\n", Index(), out[Index()]);
  out[Index() + count] = 1;
}

// Sixteen rows of a matrix, so the addresses of the other threads do not count.
KERNEL load_matrices(unsigned* out, int stride) {
  __shared__ alignas(16) unsigned tile[64];
  tile[threadIdx.x] = tile[threadIdx.x + 32] = threadIdx.x;
  __syncwarp();
  unsigned first, second;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(first), "=r"(second)
               : "r"(SharedAddress(tile) + threadIdx.x * stride));
  out[threadIdx.x] = first + second;
}

KERNEL shared_sums(float* out, int first) {
  __shared__ float sums[4];
  sums[threadIdx.x % 4] = 0;
  __syncthreads();
  atomicAdd(sums + first + threadIdx.x % 4, 1.0F);
  __syncthreads();
  out[threadIdx.x % 4] = sums[threadIdx.x % 4];
}

#if __CUDA_ARCH__ >= 900
// Loads a tile by its map or, given `plain`, as a run of bytes.
KERNEL tile_load(const __grid_constant__ TensorMap map, const int* plain, int column, int row,
                 int* out, const TensorMap* other) {
  __shared__ alignas(128) int tile[kTileWords];
  __shared__ alignas(8) long long barrier;
  const unsigned to = SharedAddress(tile), done = SharedAddress(&barrier);
  CountInto(tile);
  asm volatile(
      "mbarrier.init.shared.b64 [%0], 1;\nfence.proxy.async;\nmbarrier.arrive.expect_tx.shared.b64 "
      "_, [%0], 128;" ::"r"(done)
      : "memory");
  if (plain != nullptr) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 128, "
        "[%2];" ::"r"(to),
        "l"(plain), "r"(done)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, "
        "{%2, %3}], [%4];" ::"r"(to),
        "l"(other != nullptr ? other : &map), "r"(column), "r"(row), "r"(done)
        : "memory");
  }
  asm volatile(
      "{ .reg .pred p;\nWait: mbarrier.try_wait.parity.shared.b64 p, [%0], 0;\n@!p bra Wait; }" ::
          "r"(done)
      : "memory");
  for (int i = 0; i < kTileWords; ++i) out[i] = tile[i];
}

// Each block of a cluster writes its own shared memory, and reads the other's.
extern "C" __global__ void __cluster_dims__(2) in_a_cluster(int* out, int first) {
  __shared__ int tile[32];
  tile[threadIdx.x] = Index();
  cooperative_groups::this_cluster().sync();
  out[Index()] =
      cooperative_groups::this_cluster().map_shared_rank(tile, 1 - blockIdx.x)[first + threadIdx.x];
  cooperative_groups::this_cluster().sync();
}

// Runs its load only on a null pointer, since a machine with one GPU has no multicast memory.
KERNEL multicast(int* out) {
  asm volatile("{ .reg .pred p;\nsetp.eq.u64 p, %1, 0;\n@p multimem.ld_reduce.add.u32 %0, [%1]; }"
               : "+r"(*out)
               : "l"(out));
}
#endif

// Adds `low` and `high` to the two halves of the last word, as PyTorch does for one element.
KERNEL add_halves(unsigned* words, int last, unsigned short low, unsigned short high) {
  const unsigned both = low | static_cast<unsigned>(high) << 16;
  asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(words + last), "r"(both) : "memory");
}

KERNEL wait_for(const volatile int* flag) {
  while (*flag == 0) __nanosleep(1000);
}
