// Calls, stack frames and branches.
#include <cassert>

#include "legal.h"

__device__ int Odd(const int* data, int depth);
__device__ __noinline__ int Even(const int* data, int depth) {
  return depth == 0 ? data[0] : data[depth] * Odd(data, depth - 1) + 1;
}
__device__ __noinline__ int Odd(const int* data, int depth) {
  return depth == 0 ? -data[0] : data[depth] ^ Even(data, depth - 1) * 3;
}
__global__ void Alternate(int* out, const int* in) { out[threadIdx.x] = Even(in, threadIdx.x % 9); }
PROGRAM(mutual_recursion) {
  int* out = Counting(32);
  Alternate<<<1, 32>>>(out, Counting(9));
  return Digest(out, 32);
}

// Goes down until `room` bytes of the stack are used, with an access at each level.
__device__ __noinline__ int Descend(const int* const* data, size_t top, size_t room) {
  volatile int here = **data;
  if (top - __cvta_generic_to_local(const_cast<int*>(&here)) >= room) return here;
  return Descend(data, top, room) | here;
}
__global__ void UseStack(int* out, const int* const* data, size_t room) {
  volatile int top = 0;
  out[threadIdx.x] = Descend(data, __cvta_generic_to_local(const_cast<int*>(&top)), room);
}
PROGRAM(recursion_to_the_end_of_the_stack) {
  int* out = Counting(32);
  size_t limit = 0;
  OK(cudaDeviceSetLimit(cudaLimitStackSize, 4096));
  UseStack<<<1, 32>>>(out, OnDevice<const int*>({Counting(1)}), 4096 - 80);
  OK(cudaDeviceGetLimit(&limit, cudaLimitStackSize));
  return Digest(out, 32) + limit;
}

__device__ __noinline__ int Reversed(const int* data, int count) {
  int* copy = static_cast<int*>(alloca(count * sizeof(int)));
  alignas(128) volatile int aligned[4] = {};
  for (int i = 0; i < count; ++i) copy[count - 1 - i] = data[i];
  aligned[count % 4] = copy[data[0]];
  return aligned[count % 4] + copy[count / 2];
}
__global__ void Reverse(int* out, const int* const* in) {
  out[threadIdx.x] = Reversed(*in, 2 + threadIdx.x);
}
PROGRAM(alloca_beside_an_aligned_array) {
  int* out = Counting(32);
  Reverse<<<1, 32>>>(out, OnDevice<const int*>({Counting(33)}));
  return Digest(out, 32);
}

using Step = void (*)(int*);
__device__ void Double(int* word) { *word *= 2; }
__device__ void Negate(int* word) { *word = -*word; }
__device__ Step steps[] = {Double, Negate};
__constant__ Step constant_steps[] = {Negate, Double};
__global__ void Apply(int* out, Step given) {
  steps[threadIdx.x % 2](out + threadIdx.x);
  constant_steps[threadIdx.x / 16](out + threadIdx.x);
  given(out + threadIdx.x);
}
PROGRAM(function_pointers_from_tables_and_the_host) {
  int* out = Counting(32);
  Step given = nullptr;
  OK(cudaMemcpyFromSymbol(&given, steps, sizeof given));
  Apply<<<1, 32>>>(out, given);
  return Digest(out, 32);
}

struct Named {
  __device__ virtual int Name() const { return 1; }
};
struct Shape {
  __device__ virtual void Draw(int* out) const = 0;
};
struct Dot : Named, Shape {
  __device__ void Draw(int* out) const override { *out += Name(); }
};
struct Ring : Dot {
  __device__ int Name() const override { return 20; }
};
__global__ void Build(Shape** shapes, char* room) {
  void* place = room + 32 * threadIdx.x;
  shapes[threadIdx.x] = threadIdx.x % 3 ? new (place) Dot : new (place) Ring;
}
__global__ void Render(int* out, Shape** shapes) { shapes[threadIdx.x]->Draw(out + threadIdx.x); }
PROGRAM(virtual_calls_with_two_bases) {
  int* out = Counting(32);
  Shape** shapes = OnDevice(std::vector<Shape*>(32));
  Build<<<1, 32>>>(shapes, Counting<char>(1024));
  Render<<<1, 32>>>(out, shapes);
  return Digest(out, 32);
}

__global__ void Interpret(int* out, const int* in) {
  int value = 0;
  for (int at = threadIdx.x; at < threadIdx.x + 8; ++at) {
    switch (in[at] % 9) {
      case 0: value += in[value & 7]; break;
      case 1: value ^= in[at / 2]; break;
      case 2: out[threadIdx.x] += value; break;
      case 3: value *= 3; continue;
      case 4: atomicAdd(out + 32, value); break;
      case 5: value -= in[39 - at]; break;
      case 6: value <<= 1; break;
      case 7: value = ~value; break;
      default: out[threadIdx.x] ^= value; return;
    }
  }
}
PROGRAM(jump_table_in_a_divergent_loop) {
  int* out = Counting(33);
  Interpret<<<1, 32>>>(out, Counting(40));
  return Digest(out, 33);
}

__global__ void Announce(int* out, const char* text) {
  assert(out[threadIdx.x] > 0);
  if (threadIdx.x == 3) printf("%s %d %s\n", text, out[3], "literal");
  out[threadIdx.x] += text[threadIdx.x % 2];
}
PROGRAM(printf_and_an_assertion_that_holds) {
  int* out = Counting(32);
  Announce<<<1, 32>>>(out, OnDevice<char>({'h', 'i', 0}));
  return Digest(out, 32);
}

struct Odd13 {
  char bytes[13];
};
__global__ void CopyBytes(Odd13* out, const Odd13* in) {
  out[threadIdx.x] = in[30 - threadIdx.x];
  memset(out[threadIdx.x].bytes, 7, threadIdx.x % 5);
  memcpy(out[threadIdx.x].bytes + 6, in[30].bytes + 6, threadIdx.x % 8);
}
PROGRAM(memcpy_of_odd_sizes) {
  char* out = Counting<char>(31 * 13);
  CopyBytes<<<1, 31>>>(reinterpret_cast<Odd13*>(out),
                       reinterpret_cast<Odd13*>(Counting<char>(31 * 13)));
  return Digest(out, 31 * 13);
}

__global__ void Calculate(double* out) {
  const double x = out[threadIdx.x];
  out[threadIdx.x] = sin(x * 1e15) + pow(x, 1.5) / tgamma(x / 8) + fmod(1e20, x) + j0(x) +
                     static_cast<long long>(x * 1e12) % static_cast<long long>(x + 1);
}
PROGRAM(slow_routines_of_the_maths_library) {
  double* out = Counting<double>(32);
  Calculate<<<1, 32>>>(out);
  return Digest(out, 32);
}

__global__ void AddRowsAloud(int* const* rows, int count) {
  for (int row = 0; row < count; ++row) {
    int* word = rows[(row + threadIdx.x / 16) % count] + threadIdx.x;
    *word += row;
    if (threadIdx.x == 5 * row) printf("row %d has %d\n", row, *word);
    *word *= 3;
  }
}
PROGRAM(some_lanes_print_between_uses_of_loaded_pointers) {
  const std::vector<int*> rows{Counting(32), Counting(32), Counting(32), Counting(32)};
  for (int round = 0; round < 3; ++round) AddRowsAloud<<<1, 32>>>(OnDevice(rows), 4);
  return Digest(rows[0], 32) ^ Digest(rows[3], 32);
}
