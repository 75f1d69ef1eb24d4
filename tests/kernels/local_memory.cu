// Kernels that index local memory, for every way of building them. `out` begins with 0, 1, 2 and so
// on, which the compiler cannot know. Each kernel is correct if `more` is 0.
#include <alloca.h>

#define KERNEL extern "C" __global__ void
#define FUNCTION extern "C" __device__ __noinline__

KERNEL into_next_array(int* out, int more) {
  volatile int first[16], second[16];
  for (int i = 0; i < 16; ++i) first[i] = second[i] = i;
  first[out[15] + more] = 1;
  out[64] = first[out[3]] + second[out[0]];
}

KERNEL into_previous_array(int* out, int more) {
  volatile int first[16], second[4][4];
  for (int i = 0; i < 16; ++i) first[i] = second[i / 4][i % 4] = i;
  out[64] = first[out[3]] + second[out[0]][out[0] - more];
}

KERNEL into_padding(int* out, int more) {
  volatile char text[13];
  for (int i = 0; i < 13 + more; ++i) text[i] = out[i];
  out[64] = text[out[12]];
}

FUNCTION int Twice(int value) { return 2 * value; }

__device__ __forceinline__ int Inlined(const int* out, int more) {
  struct {
    int count;
    volatile int items[5];
  } list;
  list.count = Twice(out[2]);
  list.items[list.count + more] = 7;
  return list.items[out[4]];
}

KERNEL after_a_call(int* out, int more) {
  volatile int other[8];
  other[out[1]] = Inlined(out, more);
  out[64] = other[out[1]];
}

FUNCTION int FillOwn(const int* out, int at) {
  alignas(32) volatile int own[8];
  own[out[0]] = 1;
  own[at] = 2;
  return own[out[0]];
}

KERNEL into_callers_frame(int* out, int more) {
  volatile int large[256];
  large[out[1]] = 1;
  out[64] = FillOwn(out, 7 + 64 * more) + large[out[1]];
}

FUNCTION void Put(volatile int* list, int at) { list[at] = 3; }

KERNEL beside_an_aligned_frame(int* out, int more) {
  volatile int list[8];
  Put(list, 7 + 1024 * more);
  out[64] = FillOwn(out, 7) + list[out[7]];
}

FUNCTION int Descend(const int* out, int left, int at) {
  volatile int own[4];
  own[out[0]] = left;
  own[left == 0 ? at : 3] = 5;
  return left == 0 ? 0 : Descend(out, left - 1, at) * 3 + own[out[0]];
}

KERNEL in_a_recursion(int* out, int more) { out[64] = Descend(out, 3, 3 + 32 * more); }

KERNEL past_an_alloca(int* out, int more) {
  auto* list = static_cast<volatile int*>(alloca(sizeof(int) * out[8]));
  for (int i = 0; i < out[8]; ++i) list[i] = i;
  out[64] = list[out[7] + 16 * more];
}

// The rest are correct whatever `more` is.

KERNEL fills_the_stack(int* out, int) {
  auto* list = static_cast<volatile char*>(alloca(12288 - 64 * out[1]));
  list[out[0]] = 4;
  out[64] = list[out[0]];
}

KERNEL from_the_end(int* out, int) {
  volatile int first[16], second[16];
  for (int i = 0; i < 16; ++i) first[i] = i, second[i] = -i;
  volatile int* end = first + 16;
  out[64] = end[-out[1]] + (first + 16)[-out[16]] + (second - 3)[out[3]] + second[out[20] - 20];
}

KERNEL either_array(int* out, int) {
  int first[8], second[8];
  for (int i = 0; i < 8; ++i) first[i] = second[i] = out[i];
  int *from = first, *to = second;
  for (int round = 0; round < out[5]; ++round) {
    for (int i = 0; i < 8; ++i) to[i] = from[7 - i] + 1;
    int* kept = from;
    from = to;
    to = kept;
  }
  out[64] = from[out[2]] + (out[1] != 0 ? second : first)[out[7]];
}

FUNCTION int* Other(int*, int* other) { return other; }

FUNCTION int ThroughResult(const int* out, int* callers) {
  int own[4];
  own[out[1]] = 4;
  const size_t distance = reinterpret_cast<size_t>(callers) - reinterpret_cast<size_t>(own);
  return Other(own, callers)[out[2]] + own[out[1]] +
         *reinterpret_cast<int*>(reinterpret_cast<size_t>(own + out[2]) + distance);
}

KERNEL another_frames_pointer(int* out, int) {
  int list[4];
  list[out[2]] = 9;
  out[64] = ThroughResult(out, list);
}

struct Cursor {
  char* begin;
  long to_other;  // From itself.
};

FUNCTION int ByDistances(const int* out, char* callers, char* global) {
  char own[8], other[8];
  volatile Cursor cursors[2];
  volatile Cursor& cursor = cursors[out[1]];
  cursor.begin = own;
  cursor.to_other = reinterpret_cast<long>(other) - reinterpret_cast<long>(&cursor);
  for (char* at = own; at != own + 8; ++at)
    callers[at - cursor.begin] = global[at - cursor.begin] = 5;
  *reinterpret_cast<volatile char*>(reinterpret_cast<long>(&cursor) + cursor.to_other) = 6;
  return other[out[0]];
}

KERNEL distances_from_memory(int* out, int) {
  char list[8];
  out[64] = ByDistances(out, list, reinterpret_cast<char*>(out + 60)) + list[out[7]];
}

struct Large {
  int values[200];
};

FUNCTION int ByValue(const Large large, const int* out) {
  volatile int own[6];
  own[out[5]] = 1;
  return large.values[out[30] - 3] + large.values[out[0]] + own[out[5]];
}

KERNEL argument_on_the_stack(int* out, int) {
  Large large;
  for (int i = 0; i < 200; ++i) large.values[i] = out[i & 63];
  out[64] = ByValue(large, out);
}

KERNEL several_names(int* out, int) {
  struct Pair {
    int a[4], b[4];
  } pair{};
  pair.b[out[3]] = 6;
  auto [a, b] = pair;
  union {
    int few[2];
    int many[9];
  };
  many[out[8]] = a[out[3]] + b[out[3]];
  few[out[1]] = 2;
  out[64] = many[out[8]] + many[out[1]];
}

template <class T>
__device__ int LastByte(const int* out) {
  T list[3];
  auto* bytes = reinterpret_cast<volatile char*>(list);
  bytes[sizeof list - out[1]] = 1;
  return bytes[sizeof list - out[1]];
}

KERNEL element_types(int* out, int) {
  enum class Small : char {};
  struct Empty {};
  struct __attribute__((packed)) Packed {
    unsigned low : 3, high : 17;
  };
  struct Derived : Packed {
    double more;
  };
  out[64] = LastByte<bool>(out) + LastByte<wchar_t>(out) + LastByte<__int128>(out) +
            LastByte<Small>(out) + LastByte<Empty>(out) + LastByte<Packed>(out) +
            LastByte<Derived>(out) + LastByte<float3>(out) + LastByte<double2[2][5]>(out) +
            LastByte<int*>(out) + LastByte<int (*)(int)>(out) + LastByte<int Large::*>(out) +
            LastByte<void (Large::*)()>(out) + LastByte<decltype(nullptr)>(out);
}
