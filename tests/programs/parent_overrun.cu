// A kernel that launches another, and then writes past its array. With an argument, in a graph.
__global__ void Child(int* data) { data[threadIdx.x] = 1; }

__global__ void Parent(int* data, int index) {
  Child<<<1, 32>>>(data);
  data[index] = 2;
}

int main(int count, char** /*words*/) {
  int* data = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaMalloc(&data, 128);
  if (count > 1) cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
  Parent<<<1, 1, 0, cudaStreamPerThread>>>(data, 32);
  if (count > 1) {
    cudaStreamEndCapture(cudaStreamPerThread, &graph);
    cudaGraphInstantiate(&executable, graph, 0);
    cudaGraphLaunch(executable, cudaStreamPerThread);
  }
  return cudaDeviceSynchronize();
}
