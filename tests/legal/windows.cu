// Arithmetic on the addresses of shared and local memory, and local arrays that are passed around.
#include "legal.h"

__global__ void CopyByDistance(int* out, const int* in) {
  __shared__ int tile[32];
  int own[8];
  for (const int* at = in + threadIdx.x; at < in + 32; at += 32) tile[at - in] = *at;
  __syncthreads();
  for (const int* at = tile; at != tile + 8; ++at) own[at - tile] = *at + threadIdx.x;
  for (const int* at = own; at != own + 8; ++at) out[(at - own) * 32 + threadIdx.x] = *at;
}
PROGRAM(distances_lead_from_one_space_to_another) {
  int* out = Counting(256);
  CopyByDistance<<<1, 32>>>(out, Counting(32));
  return Digest(out, 256);
}

__device__ __noinline__ const char* Find(const char* at, char wanted) {
  while (*at != wanted) ++at;
  return at;
}
__global__ void MarkFound(char* out) {
  __shared__ char text[32];
  __shared__ const char* volatile base;
  char own[32];
  for (int i = 0; i < 32; ++i) own[i] = static_cast<char>(31 - i);
  text[threadIdx.x] = static_cast<char>(threadIdx.x ^ 5);
  if (threadIdx.x == 0) base = text;
  __syncthreads();
  const char wanted = static_cast<char>(threadIdx.x);
  out[Find(text, wanted) - text] = wanted;
  out[32 + (Find(own, wanted) - own)] = wanted;
  out[64 + (text + threadIdx.x - base)] = wanted;
  out[96 + (reinterpret_cast<uintptr_t>(text + threadIdx.x) + ~reinterpret_cast<uintptr_t>(text) +
            1)] = wanted;
}
PROGRAM(places_of_search_results_as_indices) {
  char* out = Counting<char>(128);
  MarkFound<<<1, 32>>>(out);
  return Digest(out, 128);
}

__global__ void ByAlignment(int* out) {
  __shared__ __align__(128) int tile[32];
  char room[96];
  int* aligned = reinterpret_cast<int*>((reinterpret_cast<uintptr_t>(room) + 31) & ~uintptr_t{31});
  for (int i = 0; i < 16; ++i) aligned[i] = i * threadIdx.x;
  tile[threadIdx.x] = aligned[threadIdx.x % 16];
  out[reinterpret_cast<uintptr_t>(tile + threadIdx.x) % 128 / 4] = tile[threadIdx.x];
}
PROGRAM(addresses_are_rounded_and_taken_apart) {
  int* out = Counting(32);
  ByAlignment<<<1, 32>>>(out);
  return Digest(out, 32);
}

struct Row {
  int values[13];
};
__device__ __noinline__ Row Rotated(Row row, int by) {
  Row result;
  for (int i = 0; i < 13; ++i) result.values[(i + by) % 13] = row.values[i];
  return result;
}
__device__ __noinline__ int SumFromOne(const int* shifted, int count) {
  int sum = 0;
  for (int i = 1; i <= count; ++i) sum = sum * 3 + shifted[i];
  return sum;
}
__device__ __noinline__ int Twice(const Row& row, int by) {
  const Row twice = Rotated(Rotated(row, by), by + 1);
  return SumFromOne(twice.values - 1, 13);
}
__global__ void Rotate(int* out, Row row) {
  row.values[threadIdx.x % 13] = out[threadIdx.x];
  out[threadIdx.x] = threadIdx.x % 2 ? Twice(row, threadIdx.x) : SumFromOne(row.values - 1, 13);
}
PROGRAM(structures_pass_through_three_frames) {
  int* out = Counting(32);
  Rotate<<<1, 32>>>(out, {{3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9}});
  return Digest(out, 32);
}

struct Link {
  const Link* next;
  int value;
};
template <int kDepth>
__device__ __noinline__ int Chain(const Link* link, int value) {
  const Link own{link, value};
  if constexpr (kDepth != 0) {
    return Chain<kDepth - 1>(&own, value * 3) + 1;
  } else {
    for (link = &own; link != nullptr; link = link->next) value ^= link->value;
    return value;
  }
}
__global__ void WalkFrames(int* out, const Link* last) {
  out[threadIdx.x] = Chain<4>(threadIdx.x % 2 ? last : nullptr, threadIdx.x);
}
PROGRAM(list_leads_through_frames_into_global_memory) {
  int* out = Counting(32);
  WalkFrames<<<1, 32>>>(out, OnDevice<Link>({{nullptr, 77}}));
  return Digest(out, 32);
}

__global__ void SmallOrLarge(int* out, int* spill, int count) {
  int small[6];
  int* buffer = count <= 6 ? small : spill + threadIdx.x * count;
  for (int i = 0; i < count; ++i) buffer[i] = i + threadIdx.x;
  out[threadIdx.x] += buffer[out[threadIdx.x] % count];
}
PROGRAM(buffer_is_local_unless_it_is_large) {
  int* out = Counting(32);
  SmallOrLarge<<<1, 32>>>(out, nullptr, 6);
  SmallOrLarge<<<1, 32>>>(out, Counting(32 * 7), 7);
  return Digest(out, 32);
}

__global__ void LargeFrame(int* out) {
  int4 wide[3000];
  char narrow[5];
  for (int i = 0; i < 3000; ++i) wide[i] = {i, out[threadIdx.x], -i, 0};
  for (int i = 0; i < 5; ++i) narrow[i] = static_cast<char>(wide[out[i]].x);
  const int4 last = wide[2999 - out[0] % 2 * threadIdx.x];
  out[32 + threadIdx.x] = last.x + last.y + narrow[threadIdx.x % 5];
}
PROGRAM(frame_of_48_kb_to_its_last_byte) {
  int* out = Counting(64);
  LargeFrame<<<1, 32>>>(out);
  return Digest(out, 64);
}

__global__ void ThroughOffsets(int* out) {
  __shared__ int tile[32];
  int own[4];
  const volatile size_t shared = __cvta_generic_to_shared(tile);
  const volatile size_t local = __cvta_generic_to_local(own);
  for (int i = 0; i < 4; ++i) static_cast<int*>(__cvta_local_to_generic(local))[i] = i + out[i];
  static_cast<int*>(__cvta_shared_to_generic(shared))[threadIdx.x] = own[threadIdx.x % 4];
  __syncthreads();
  out[32 + threadIdx.x] = tile[31 - threadIdx.x];
}
PROGRAM(pointers_are_rebuilt_from_offsets) {
  int* out = Counting(64);
  ThroughOffsets<<<1, 32>>>(out);
  return Digest(out, 64);
}
