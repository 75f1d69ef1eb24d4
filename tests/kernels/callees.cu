// Functions that callers.cu is linked with.

#include <cstdio>

__device__ int called;

__device__ void Store(int* row, int at, int value) {
  called = 7;
  row[at] = value;
}

__device__ void StoreTwice(int* row, int at, int value) { Store(row, at, 2 * value); }

__device__ int Fold(const int* row, int at) {
  return at < 0 ? 1 : Fold(row, at - 1) * row[at] + Fold(row, at - 2);
}

__device__ void Choose(int* row, int at, int which) {
  switch (which) {
    case 0: row[at] = 10; break;
    case 1: row[at] += row[0]; break;
    case 2: row[at] ^= row[1] + 3; break;
    case 3: row[at] -= 4; break;
    case 4: row[at] *= 5; break;
    case 5: Store(row, at, 6); break;
    case 6: row[at] = row[0] - row[1]; break;
    default: break;
  }
}

__device__ void Greet(int value) { printf("callee %d\n", value); }

__device__ int Letter(int at) { return "callee"[at]; }

using Storer = void (*)(int*, int, int);
__device__ Storer storers[] = {Store, StoreTwice};

// Together these are too large to go into a twin before they are called.
template <int Number>
__device__ void Large(int* row, long at) {
  int value = Number;
  if (at < 0) {
#pragma unroll
    for (int i = 0; i < 3000; ++i) asm volatile("nanosleep.u32 %0;" : : "r"(value));
  }
  row[at] = value;
}

#define FOUR_FROM(n) Large<n>, Large<n + 1>, Large<n + 2>, Large<n + 3>
__device__ void entry_of_large_table(int* row, long at) { row[at] = 24; }
__device__ void (*larges[])(int*, long) = {FOUR_FROM(0),        FOUR_FROM(4),  FOUR_FROM(8),
                                           FOUR_FROM(12),       FOUR_FROM(16), FOUR_FROM(20),
                                           entry_of_large_table};

extern "C" __global__ void beside_large_table(int* row, long at, int which) {
  larges[which](row, at);
}
