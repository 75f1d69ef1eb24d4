// Each kernel reads one of the things that the driver keeps in constant bank 0.
#include <cooperative_groups.h>

#define KERNEL extern "C" __global__ void

struct Words {
  int words[8];
};
__constant__ Words constants;

KERNEL dimensions(unsigned* out) { *out = blockDim.x ^ gridDim.z; }

KERNEL parameter_window(const void** out, const __grid_constant__ Words given) { *out = &given; }

KERNEL constant_window(const void** out) { *out = &constants; }

KERNEL shared_window(const void** out) {
  __shared__ int word;
  *out = &word;
}

KERNEL local_window(const void** out) {
  int words[4];
  *out = words;
}

KERNEL grid_workspace(const void** out) {
  *out = cooperative_groups::details::get_grid_workspace();
}

KERNEL reserved_shared(unsigned* out) {
#if __CUDA_ARCH__ >= 800
  asm("mov.u32 %0, %%reserved_smem_offset_begin;" : "=r"(out[0]));
  asm("mov.u32 %0, %%reserved_smem_offset_0;" : "=r"(out[1]));
  asm("mov.u32 %0, %%reserved_smem_offset_1;" : "=r"(out[2]));
#endif
}

// As large as parameters can be in their usual place, a little larger, and reaching past 32 KiB.
template <int Count>
struct Pointers {
  int* each[Count];
};
KERNEL usual_parameters(Pointers<0x1100 / 8> given) { *given.each[0] = 1; }
KERNEL many_parameters(Pointers<0x1100 / 8 + 1> given) { *given.each[0] = 1; }
KERNEL indexed_parameters(Pointers<500> given) { *given.each[blockIdx.x] = 1; }
KERNEL far_parameter(Pointers<3900> /*unused*/, int* out) { out[threadIdx.x] = 1; }
