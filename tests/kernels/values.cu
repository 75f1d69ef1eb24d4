// Kernels for the tests of unwritten memory.
#include <cstdio>

#define KERNEL extern "C" __global__ void

__device__ int Index() { return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x); }

KERNEL set(int* out, int value) { out[Index()] = value; }
KERNEL set_bytes(char* out, int value) { out[Index()] = value; }
KERNEL copy(const int* in, int* out) { out[Index()] = in[Index()]; }
KERNEL increment(const int* in, int* out) { out[Index()] = in[Index()] + 1; }
KERNEL add(const int* a, const int* b, int* out) { out[Index()] = a[Index()] + b[Index()]; }
KERNEL accumulate(const int* in, int* out) { out[Index()] += in[Index()]; }
KERNEL is_positive(const int* in, int* out) { out[Index()] = in[Index()] > 0; }
KERNEL sum_into(const int* in, int* total) { atomicAdd(total + Index() / 1024, in[Index()]); }
KERNEL gather(const int* table, const int* ids, int* out) { out[Index()] = table[ids[Index()]]; }

// As a product of matrices does, it reads its output only if told to.
KERNEL blend(const int* in, int* out, int beta) {
  out[Index()] = in[Index()] + (beta != 0 ? out[Index()] * beta : 0);
}

KERNEL add_first(const int* in, const int* count, int* out) {
  out[Index()] = Index() < *count ? in[Index()] + 1 : 0;
}

KERNEL set_first(const int* count, int* out) {
  if (Index() < *count) out[Index()] = 1;
}

// Its result differs in each run.
KERNEL add_time(const int* in, int* out) {
  unsigned long long time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  out[Index()] = in[Index()] + static_cast<int>(time & 0xff) + 0x10000;
}

KERNEL increment_rows(int* const* rows) { ++rows[blockIdx.x][threadIdx.x]; }

KERNEL set_rows(int* const* rows, int value) { rows[blockIdx.x][threadIdx.x] = value; }

// As a batched product does, it takes either its arrays or arrays of pointers to them.
KERNEL add_either(const void* in, void* out, int indirect) {
  const auto* from =
      indirect != 0 ? *static_cast<const int* const*>(in) : static_cast<const int*>(in);
  auto* to = indirect != 0 ? *static_cast<int**>(out) : static_cast<int*>(out);
  to[Index()] += from[Index()] + 1;
}

KERNEL increment_at(char* const* rows, long long offset, const int* in) {
  *reinterpret_cast<int*>(*rows + offset) += *in + 1;
}

KERNEL increment_backwards(int* end) { ++*(end - 1 - Index()); }

KERNEL increment_aloud(const int* in, int* out, int loud) {
  out[Index()] += in[Index()] + 1;
  if (loud != 0) printf("%d\n", loud);
}
