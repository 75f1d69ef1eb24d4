// Built with -G, so that every pointer is generic and each function has a frame.
#define KERNEL extern "C" __global__ void

__device__ __noinline__ void Fill(int* list, int count) {
  int steps[2] = {1, 2};
  for (int i = 0; i < count; ++i) list[i] = steps[i & 1];
}

KERNEL fill_by_call(int* out, int count) {
  int list[16];
  Fill(list, count);
  out[threadIdx.x] = list[threadIdx.x % 16];
}

__device__ __noinline__ int Depth(int left) {
  int own[4];
  for (int i = 0; i < 4; ++i) own[i] = left + i;
  return left == 0 ? 0 : Depth(left - 1) + own[left & 3];
}

KERNEL recurse(int* out, int depth) { out[threadIdx.x] = Depth(depth); }

// The windows' addresses cancel out.
KERNEL distances(char* out, int count) {
  __shared__ char tile[64];
  char own[8];
  tile[threadIdx.x] = 1;
  __syncthreads();
  for (char* at = tile; at != tile + 64; ++at) out[at - tile] = *at;
  for (char* at = own; at != own + 8; ++at) out[at - own + count - 8] = *at = 2;
}
