// Kernels that use malloc and new, for every way of building them. Each is correct if `more` is 0.
// `table` has a word for each of 64 threads.
#include <cassert>

#define KERNEL extern "C" __global__ void

__device__ volatile int* Ints(int count) {
  void* block = malloc(count * sizeof(int));
  assert(block != nullptr);
  return static_cast<int*>(block);
}

KERNEL past_the_end(int** /*table*/, int* out, int more) {
  volatile int* block = Ints(25);
  for (int i = 0; i < 25 + (threadIdx.x == 37 ? more : 0); ++i) block[i] = i;
  out[threadIdx.x] = block[24];
  free(const_cast<int*>(block));
}

KERNEL before_the_start(int** /*table*/, int* out, int more) {
  volatile int* block = Ints(4);
  block[0] = 5;
  out[threadIdx.x] = block[threadIdx.x == 37 ? -more : 0];
}

// Only some threads call, and the others go on with another pointer.
KERNEL some_allocate(int** table, int* out, int /*more*/) {
  int* block = threadIdx.x % 3 == 1 ? new int[threadIdx.x] : out + threadIdx.x;
  *block = 7;
  table[threadIdx.x] = block;
}

KERNEL in_a_later_kernel(int** table, int* out, int more) {
  out[threadIdx.x] = table[threadIdx.x][threadIdx.x == 37 ? 37 * more : 0] + 1;
}

KERNEL some_free(int** table, int* /*out*/, int /*more*/) {
  if (threadIdx.x % 3 == 1) delete[] table[threadIdx.x];
}

KERNEL after_the_free(int** table, int* out, int more) {
  if (threadIdx.x % 3 != 1 || (more != 0 && threadIdx.x == 37))
    out[threadIdx.x] = *table[threadIdx.x] + 1;
}

// The same addresses come back with other sizes.
KERNEL grows_in_place(int** /*table*/, int* out, int /*more*/) {
  int sum = 0;
  for (int count = 1; count <= 4; ++count) {
    volatile int* block = Ints(count);
    block[count - 1] = count;
    sum += block[count - 1];
    free(const_cast<int*>(block));
  }
  free(malloc(size_t{1} << 40));
  out[threadIdx.x] = sum;
}
