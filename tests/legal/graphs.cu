// Graphs that are copied, nested, changed and launched in unusual ways.
#include "legal.h"

__constant__ int factor;

__global__ void Add(int* data, int amount) {
  data[blockIdx.x * blockDim.x + threadIdx.x] += amount;
}

static cudaGraph_t Adding(cudaStream_t stream, int* data, int count) {
  return Capture(stream, [&] { Add<<<1, count, 0, stream>>>(data, count); });
}

static cudaGraphNode_t OnlyNode(cudaGraph_t graph) {
  cudaGraphNode_t node = nullptr;
  size_t count = 1;
  OK(cudaGraphGetNodes(graph, &node, &count));
  return node;
}

PROGRAM(clone_of_a_parent_of_a_destroyed_graph) {
  int* data = Counting(32);
  cudaStream_t stream = NewStream();
  cudaGraph_t child = Adding(stream, data, 32), parent = nullptr, clone = nullptr;
  cudaGraphNode_t node = nullptr;
  OK(cudaGraphCreate(&parent, 0));
  OK(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, child));
  OK(cudaGraphDestroy(child));
  OK(cudaGraphClone(&clone, parent));
  OK(cudaGraphDestroy(parent));
  OK(cudaGraphLaunch(Instantiate(clone), stream));
  return Digest(data, 32);
}

PROGRAM(updated_to_a_larger_buffer_at_the_old_address) {
  cudaStream_t stream = NewStream();
  int* data = Counting(32);
  cudaGraphExec_t executable = Instantiate(Adding(stream, data, 32));
  for (const int count : {40, 48, 56}) {
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaFree(data));
    data = Counting(count);
    cudaGraphExecUpdateResultInfo outcome{};
    cudaGraph_t next = Adding(stream, data, count);
    OK(cudaGraphExecUpdate(executable, next, &outcome));
    OK(cudaGraphDestroy(next));
  }
  OK(cudaGraphLaunch(executable, stream));
  return Digest(data, 56);
}

PROGRAM(node_is_read_back_changed_and_disabled) {
  cudaStream_t stream = NewStream();
  int *first = Counting(32), *second = Counting(64);
  cudaGraph_t graph = Adding(stream, first, 32);
  cudaGraphExec_t executable = Instantiate(graph);
  cudaKernelNodeParams launch{};
  OK(cudaGraphKernelNodeGetParams(OnlyNode(graph), &launch));
  void* arguments[] = {&second, launch.kernelParams[1]};
  launch.kernelParams = arguments;
  launch.gridDim.x = 2;
  OK(cudaGraphExecKernelNodeSetParams(executable, OnlyNode(graph), &launch));
  OK(cudaFree(first));
  OK(cudaGraphLaunch(executable, stream));
  const uint64_t digest = Digest(second, 64);
  OK(cudaGraphNodeSetEnabled(executable, OnlyNode(graph), 0));
  OK(cudaFree(second));
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  return digest + (launch.func == reinterpret_cast<void*>(Add));
}

PROGRAM(memory_of_a_graph_is_used_and_freed_outside_it) {
  cudaStream_t stream = NewStream();
  int *kept = nullptr, *passing = nullptr;
  cudaGraphExec_t executable = Instantiate(Capture(stream, [&] {
    OK(cudaMallocAsync(&passing, 1024, stream));
    OK(cudaMemsetAsync(passing, 1, 1024, stream));
    Add<<<1, 256, 0, stream>>>(passing, 1);
    OK(cudaFreeAsync(passing, stream));
    OK(cudaMallocAsync(&kept, 128, stream));
    OK(cudaMemsetAsync(kept, 2, 128, stream));
  }));
  uint64_t digest = 0;
  for (int round = 0; round < 3; ++round) {
    OK(cudaGraphLaunch(executable, stream));
    Add<<<1, 32, 0, stream>>>(kept, round);
    digest += Digest(kept, 32);
    OK(cudaFreeAsync(kept, stream));
  }
  return digest;
}

__device__ __noinline__ int Read(const int* word) { return *word; }
__global__ void Scale(int* data, int which) { data[threadIdx.x] *= Read(which ? data : &factor); }
__global__ void ScaleDirectly(int* data) { data[threadIdx.x] *= factor; }
PROGRAM(constant_changes_between_replays) {
  cudaStream_t stream = NewStream();
  int* data = Counting(32);
  cudaGraphExec_t executable = Instantiate(Capture(stream, [&] {
    Scale<<<1, 32, 0, stream>>>(data, 0);
    ScaleDirectly<<<1, 32, 0, stream>>>(data);
  }));
  for (const int value : {2, 3}) {
    OK(cudaMemcpyToSymbolAsync(factor, &value, sizeof value, 0, cudaMemcpyDefault, stream));
    OK(cudaGraphLaunch(executable, stream));
  }
  return Digest(data, 32);
}

PROGRAM(branches_with_a_host_function) {
  cudaStream_t stream = NewStream(), side = NewStream();
  int *data = Counting(64), *host = PinnedZeros(32);
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  cudaGraphExec_t executable = Instantiate(Capture(stream, [&] {
    OK(cudaEventRecord(event, stream));
    OK(cudaStreamWaitEvent(side, event));
    OK(cudaLaunchHostFunc(
        side, [](void* word) { *static_cast<int*>(word) += 5; }, host));
    OK(cudaMemcpyAsync(data + 32, host, 128, cudaMemcpyDefault, side));
    Add<<<1, 32, 0, stream>>>(data, 1);
    OK(cudaEventRecord(event, side));
    OK(cudaStreamWaitEvent(stream, event));
    Add<<<2, 32, 0, stream>>>(data, 2);
  }));
  for (cudaStream_t each : {stream, side, stream}) OK(cudaGraphLaunch(executable, each));
  return Digest(data, 64);
}

__global__ void AfterTheFirst(int* data) {
  cudaGridDependencySynchronize();
  unsigned rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  data[blockIdx.x * blockDim.x + threadIdx.x] *= 2 + rank;
}
PROGRAM(dependent_launch_of_clusters_in_a_graph) {
  cudaStream_t stream = NewStream();
  int* data = Counting(128);
  cudaLaunchAttribute attributes[2] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                       {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{4, 32, 0, stream, attributes, 2};
  OK(cudaGraphLaunch(Instantiate(Capture(stream,
                                         [&] {
                                           Add<<<4, 32, 0, stream>>>(data, 1);
                                           OK(cudaLaunchKernelEx(&config, AfterTheFirst, data));
                                         })),
                     stream));
  return Digest(data, 128);
}

PROGRAM(captured_before_its_buffer_is_mapped) {
  constexpr size_t kPage = 2 * kMiB;
  cudaStream_t stream = NewStream();
  CUdeviceptr base = 0;
  OK(cuMemAddressReserve(&base, kPage, 0, 0, 0));
  cudaGraphExec_t executable = Instantiate(Adding(stream, reinterpret_cast<int*>(base), 32));
  CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED};
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  uint64_t digest = 0;
  for (int round = 0; round < 2; ++round) {
    CUmemGenericAllocationHandle handle = 0;
    OK(cuMemCreate(&handle, kPage, &properties, 0));
    OK(cuMemMap(base, kPage, 0, handle, 0));
    OK(cuMemSetAccess(base, kPage, &access, 1));
    OK(cuMemsetD32Async(base, round, 32, stream));
    OK(cudaGraphLaunch(executable, stream));
    digest += Digest(reinterpret_cast<int*>(base), 32);
    OK(cuMemUnmap(base, kPage));
  }
  return digest;
}

PROGRAM(capture_fails_and_work_goes_on) {
  cudaStream_t stream = NewStream();
  int* data = Counting(32);
  cudaGraph_t graph = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  Add<<<1, 32, 0, stream>>>(data, 1);
  const int refused = cudaStreamSynchronize(stream);
  const int ended = cudaStreamEndCapture(stream, &graph);
  cudaGetLastError();
  Add<<<1, 32, 0, stream>>>(data, 2);
  return Digest(data, 32) + refused + ended;
}

__global__ void GoOnBelow(const int* data, int limit, cudaGraphConditionalHandle handle) {
  cudaGraphSetConditional(handle, data[0] < limit);
}
PROGRAM(loop_in_a_graph) {
  cudaStream_t stream = NewStream();
  int* data = Counting(32);
  cudaGraph_t graph = nullptr;
  const auto loop = NewConditional(graph, cudaGraphCondTypeWhile, 1);
  OK(cudaStreamBeginCaptureToGraph(stream, loop.phGraph_out[0], nullptr, nullptr, 0,
                                   cudaStreamCaptureModeGlobal));
  Add<<<1, 32, 0, stream>>>(data, 3);
  GoOnBelow<<<1, 1, 0, stream>>>(data, 20, loop.handle);
  OK(cudaStreamEndCapture(stream, nullptr));
  cudaGraphExec_t executable = Instantiate(graph);
  for (int round = 0; round < 2; ++round) OK(cudaGraphLaunch(executable, stream));
  return Digest(data, 32);
}
