// The kernel of overrun.py. It lacks a check that `row` is below the number of rows.
extern "C" __global__ void scale(const int* values, int* scaled, int factor) {
  const unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
  scaled[row] = values[row] * factor;
}
