// Streams and the host share live memory, and are ordered in less usual ways.
#include <atomic>
#include <thread>

#include "legal.h"

constexpr int kCount = 4096;
constexpr size_t kBytes = kCount * sizeof(int);

__global__ void Step(int* data, int count, int stride) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) data[at * stride] = data[at * stride] * 3 + 1;
}
static void StepOn(cudaStream_t stream, int* data, int count = kCount, int stride = 1) {
  Step<<<(count + 127) / 128, 128, 0, stream>>>(data, count, stride);
}

// Two streams take turns, and `wait` alone orders each after the other.
template <class Wait>
static uint64_t TakeTurns(Wait wait) {
  int* data = Counting(kCount);
  const cudaStream_t streams[] = {NewStream(), NewStream()};
  for (int round = 0; round < 6; ++round) {
    StepOn(streams[round % 2], data);
    wait(streams[round % 2]);
  }
  return Digest(data, kCount);
}

PROGRAM(host_polls_the_time_between_two_events) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  return TakeTurns([&](cudaStream_t stream) {
    OK(cudaEventRecord(event, stream));
    for (float time = 0; cudaEventElapsedTime(&time, event, event) != cudaSuccess;)
      cudaGetLastError();
  });
}

PROGRAM(callback_releases_the_host) {
  return TakeTurns([](cudaStream_t stream) {
    std::atomic<bool> done{false};
    const auto release = [](cudaStream_t, cudaError_t, void* flag) {
      static_cast<std::atomic<bool>*>(flag)->store(true);
    };
    OK(cudaStreamAddCallback(stream, release, &done, 0));
    while (!done) std::this_thread::yield();
  });
}

PROGRAM(another_thread_waits_for_the_stream) {
  return TakeTurns(
      [](cudaStream_t stream) { std::thread([&] { OK(cudaStreamSynchronize(stream)); }).join(); });
}

PROGRAM(host_waits_for_a_third_stream_that_follows_a_destroyed_event) {
  const cudaStream_t third = NewStream();
  return TakeTurns([&](cudaStream_t stream) {
    cudaEvent_t event = nullptr;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    OK(cudaEventRecord(event, stream));
    OK(cudaStreamWaitEvent(third, event));
    OK(cudaEventDestroy(event));
    OK(cudaStreamSynchronize(third));
  });
}

__device__ int marker[8];
PROGRAM(pitched_copy_to_pageable_memory_blocks_the_host) {
  int* other = Counting(8);
  return TakeTurns([&](cudaStream_t stream) {
    int words[4];
    OK(cudaMemcpy2DAsync(words, 8, other, 16, 8, 2, cudaMemcpyDeviceToHost, stream));
  });
}

PROGRAM(copy_of_a_symbol_to_pageable_memory_blocks_the_host) {
  return TakeTurns([&](cudaStream_t stream) {
    int word = 0;
    OK(cudaMemcpyFromSymbolAsync(&word, marker, sizeof word, 0, cudaMemcpyDeviceToHost, stream));
  });
}

PROGRAM(host_waits_for_an_event_inside_a_graph) {
  cudaEvent_t event = nullptr;
  OK(cudaEventCreate(&event));
  const cudaStream_t side = NewStream();
  const cudaGraphExec_t graph = Instantiate(
      Capture(side, [&] { OK(cudaEventRecordWithFlags(event, side, cudaEventRecordExternal)); }));
  return TakeTurns([&](cudaStream_t stream) {
    OK(cudaGraphLaunch(graph, stream));
    OK(cudaEventSynchronize(event));
  });
}

PROGRAM(host_function_of_a_graph_releases_the_host) {
  static std::atomic<bool> done;
  const cudaStream_t side = NewStream();
  const cudaGraphExec_t graph = Instantiate(Capture(side, [&] {
    OK(cudaLaunchHostFunc(
        side, [](void*) { done = true; }, nullptr));
  }));
  return TakeTurns([&](cudaStream_t stream) {
    OK(cudaGraphLaunch(graph, stream));
    while (!done.exchange(false)) std::this_thread::yield();
  });
}

PROGRAM(host_function_holds_a_stream_until_another_has_ended) {
  static std::atomic<bool> open;
  int* data = Counting(kCount);
  const cudaStream_t first = NewStream(), second = NewStream();
  StepOn(first, data);
  OK(cudaStreamSynchronize(first));
  const auto hold = [](void*) {
    while (!open) std::this_thread::yield();
  };
  StepOn(first, data);
  OK(cudaLaunchHostFunc(second, hold, nullptr));
  StepOn(second, data);
  OK(cudaStreamSynchronize(first));
  open = true;
  return Digest(data, kCount);
}

PROGRAM(blocking_streams_meet_in_a_memset_of_the_default_one) {
  int *data = Counting(kCount), *other = Counting(1);
  for (int round = 0; round < 6; ++round) {
    cudaStream_t stream = nullptr;
    OK(cudaStreamCreate(&stream));
    StepOn(round % 3 != 0 ? stream : cudaStreamPerThread, data);
    OK(cudaStreamDestroy(stream));
    OK(cudaMemsetAsync(other, 0, sizeof(int), cudaStreamLegacy));
  }
  return Digest(data, kCount);
}

PROGRAM(kernels_and_a_memset_take_every_third_word) {
  int* data = Counting(3 * kCount);
  const cudaStream_t streams[] = {NewStream(), NewStream(), NewStream()};
  for (int round = 0; round < 5; ++round) {
    StepOn(streams[0], data, kCount, 3);
    StepOn(streams[1], data + 1, kCount, 3);
    OK(cudaMemset2DAsync(data + 2, 12, round, 4, kCount, streams[2]));
  }
  return Digest(data, 3 * kCount);
}

__global__ void CountBytes(unsigned char* bytes, int odd) { bytes[2 * threadIdx.x + odd] += 2; }
__global__ void AddHalves(unsigned short* halves, int odd) {
  unsigned short* own = halves + 2 * threadIdx.x + odd;
  for (unsigned short seen = 0, old = 1; old != seen;)
    old = seen, seen = atomicCAS(own, old, old + 1);
}
PROGRAM(streams_share_each_word) {
  unsigned char* bytes = Counting<unsigned char>(256);
  unsigned short* halves = Counting<unsigned short>(256);
  const cudaStream_t streams[] = {NewStream(), NewStream()};
  for (int round = 0; round < 8; ++round) {
    CountBytes<<<1, 128, 0, streams[round % 2]>>>(bytes, round % 2);
    AddHalves<<<1, 128, 0, streams[round % 2]>>>(halves, round % 2);
  }
  return Digest(bytes, 256) ^ Digest(halves, 256);
}

__global__ void StepChosen(int* data, const int* place) { data[*place + threadIdx.x] += 7; }
__global__ void Advance(int* place) { *place = (*place + 128) % 256; }
PROGRAM(streams_swap_halves_by_an_offset_in_memory) {
  int *data = Counting(256), *places = OnDevice<int>({0, 128});
  const cudaStream_t streams[] = {NewStream(), NewStream()};
  for (int round = 0; round < 8; ++round) {
    for (int side = 0; side < 2; ++side) {
      StepChosen<<<1, 128, 0, streams[side]>>>(data, places + side);
      Advance<<<1, 1, 0, streams[side]>>>(places + side);
    }
    OK(cudaDeviceSynchronize());
  }
  return Digest(data, 256);
}

PROGRAM(pool_hands_memory_to_a_stream_that_never_waited) {
  int* sums = Counting(2 * kCount);
  const cudaStream_t streams[] = {NewStream(), NewStream()};
  for (int round = 0; round < 20; ++round) {
    const cudaStream_t stream = streams[round % 2];
    int *scratch = nullptr, *own = sums + round % 2 * kCount;
    OK(cudaMallocAsync(&scratch, 20 * kMiB, stream));
    OK(cudaMemcpyAsync(scratch, own, kBytes, cudaMemcpyDefault, stream));
    StepOn(stream, scratch);
    OK(cudaMemcpyAsync(own, scratch, kBytes, cudaMemcpyDefault, stream));
    OK(cudaFreeAsync(scratch, stream));
  }
  return Digest(sums, 2 * kCount);
}

PROGRAM(host_fills_the_columns_that_a_queued_copy_skips) {
  int *data = Counting(kCount), *pinned = PinnedZeros(2 * kCount);
  const cudaStream_t stream = NewStream();
  for (int round = 0; round < 6; ++round) {
    for (int i = 0; i < kCount; ++i) pinned[2 * i + round % 2] = i + round;
    OK(cudaStreamSynchronize(stream));
    OK(cudaMemcpy2DAsync(data, 4, pinned + round % 2, 8, 4, kCount, cudaMemcpyDefault, stream));
  }
  return Digest(data, kCount);
}

__global__ void AddFrom(int* data, const int* pinned) { data[threadIdx.x] += pinned[threadIdx.x]; }
PROGRAM(host_fills_a_ring_ahead_of_the_kernels_that_read_it) {
  int *data = Counting(32), *ring = PinnedZeros(8 * 32);
  const cudaStream_t stream = NewStream();
  for (int slot = 0; slot < 8; ++slot) {
    std::fill_n(ring + 32 * slot, 32, slot + 1);
    AddFrom<<<1, 32, 0, stream>>>(data, ring + 32 * slot);
  }
  return Digest(data, 32);
}

PROGRAM(host_fills_a_buffer_while_its_copy_waits_for_a_value) {
  int *data = Counting(kCount), *pinned = PinnedZeros(kCount), *flag = PinnedZeros(1);
  const cudaStream_t gate = NewStream(), stream = NewStream();
  cudaEvent_t opened = nullptr;
  OK(cudaEventCreate(&opened));
  OK(cuStreamWaitValue32(gate, reinterpret_cast<CUdeviceptr>(flag), 1, CU_STREAM_WAIT_VALUE_EQ));
  OK(cudaEventRecord(opened, gate));
  OK(cudaStreamWaitEvent(stream, opened));
  OK(cudaMemcpyAsync(data, pinned, kBytes, cudaMemcpyDefault, stream));
  std::fill_n(pinned, kCount, 5);
  __atomic_store_n(flag, 1, __ATOMIC_SEQ_CST);
  return Digest(data, kCount);
}

PROGRAM(batch_of_copies_from_memory_that_is_rewritten_at_once) {
  int *data = Counting(2 * kCount), *pinned = PinnedZeros(kCount);
  const cudaStream_t stream = NewStream();
  void *targets[] = {data, data + kCount}, *sources[] = {pinned, pinned};
  size_t sizes[] = {kBytes, kBytes}, first = 0;
  cudaMemcpyAttributes attributes{.srcAccessOrder = cudaMemcpySrcAccessOrderDuringApiCall};
  OK(cudaMemcpyBatchAsync(targets, sources, sizes, 2, &attributes, &first, 1, stream));
  std::fill_n(pinned, kCount, 5);
  return Digest(data, 2 * kCount);
}

PROGRAM(disabled_node_shares_memory_with_its_sibling) {
  int* data = Counting(kCount);
  int count = kCount, stride = 1;
  void* arguments[] = {&data, &count, &stride};
  const cudaKernelNodeParams kernel{reinterpret_cast<void*>(Step), kCount / 128, 128, 0, arguments};
  cudaGraph_t graph = nullptr;
  cudaGraphNode_t nodes[2];
  OK(cudaGraphCreate(&graph, 0));
  for (cudaGraphNode_t& node : nodes) OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel));
  const cudaGraphExec_t executable = Instantiate(graph);
  for (int round = 0; round < 6; ++round) {
    for (int i = 0; i < 2; ++i) OK(cudaGraphNodeSetEnabled(executable, nodes[i], round % 2 == i));
    OK(cudaGraphLaunch(executable, nullptr));
  }
  return Digest(data, kCount);
}

PROGRAM(two_bodies_of_a_switch_use_the_same_memory) {
  int* data = Counting(kCount);
  const cudaStream_t stream = NewStream();
  cudaGraph_t graph = nullptr;
  const auto choice = NewConditional(graph, cudaGraphCondTypeSwitch, 2);
  for (int body = 0; body < 2; ++body) {
    OK(cudaStreamBeginCaptureToGraph(stream, choice.phGraph_out[body], nullptr, nullptr, 0,
                                     cudaStreamCaptureModeGlobal));
    StepOn(stream, data, kCount >> body);
    OK(cudaStreamEndCapture(stream, nullptr));
  }
  const cudaGraphExec_t executable = Instantiate(graph);
  for (int round = 0; round < 4; ++round) OK(cudaGraphLaunch(executable, stream));
  return Digest(data, kCount);
}
