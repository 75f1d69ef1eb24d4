// Kernels whose functions are compiled separately, in callees.cu.

#include <cstdio>
#include <new>

__device__ void Store(int* row, int at, int value);
__device__ int Fold(const int* row, int at);
__device__ void Choose(int* row, int at, int which);
__device__ void Greet(int value);
__device__ int Letter(int at);

using Storer = void (*)(int*, int, int);
extern __device__ Storer storers[2];
extern __device__ void (*larges[25])(int*, long);

struct Shape {
  __device__ virtual int Corners(const int* table) const = 0;
};

struct Square : Shape {
  __device__ int Corners(const int* table) const override { return table[4]; }
};

__device__ void StoreNegated(int* row, int at, int value) { row[at] = -value; }

// No twin can have the second. The linker tells prototypes apart by their parameters' sizes alone.
__device__ void Mark(int* row, int at) { row[at] = 1; }
__device__ void Replace(int* /*row*/, int at) { storers[at] = StoreNegated; }
__device__ void (*mixed[])(int*, int) = {Mark, Replace};

extern "C" {

__global__ void direct(int* row, int first) { Store(row, first + threadIdx.x, threadIdx.x); }

__global__ void recursive(const int* row, int last, int* out) { *out = Fold(row, last); }

__global__ void switched(int* row, int first) { Choose(row, first + threadIdx.x, threadIdx.x); }

__global__ void by_table(int* row, int first) {
  storers[threadIdx.x & 1](row, first + threadIdx.x, threadIdx.x);
}

__global__ void by_large_table(int* row, long at, int which) { larges[which](row, at); }

__global__ void by_mixed_table(int* row, int at, int which) { mixed[which](row, at); }

__global__ void make_shape(void* room) { new (room) Square; }

__global__ void ask_shape(const Shape* shape, const int* table, int* out) {
  *out = shape->Corners(table);
}

__global__ void replace_storer(int* /*unused*/) { storers[0] = StoreNegated; }

__global__ void letters(int* out, int at) { *out = "of a caller"[at] << 8 | Letter(at); }

__global__ void greet(const int* value) {
  printf("caller %d\n", *value);
  Greet(*value + 1);
}
}
