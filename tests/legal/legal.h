// Each file of this folder holds correct programs, which must run under cushadow as they do
// natively. With no arguments a binary runs all of its programs, and otherwise those named.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

inline void Succeed(int status, const char* call) {
  if (status == 0) return;
  printf("error %d from %s\n", status, call);
  exit(3);
}
#define OK(...) Succeed(static_cast<int>(__VA_ARGS__), #__VA_ARGS__)

struct Program {
  Program(const char* name, uint64_t (*run)()) : name(name), run(run) { All().push_back(this); }
  static std::vector<Program*>& All() {
    static std::vector<Program*> all;
    return all;
  }
  std::string name;
  uint64_t (*run)();
};

// The body returns a number that depends on all that it computed.
#define PROGRAM(name)                                \
  static uint64_t name();                            \
  static const Program program_##name(#name, &name); \
  static uint64_t name()

constexpr size_t kMiB = 1 << 20;

// Device memory that holds 1, 2, 3 and so on.
template <class T = int>
T* Counting(size_t count) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = static_cast<T>(i + 1);
  T* data = nullptr;
  OK(cudaMalloc(&data, count * sizeof(T)));
  OK(cudaMemcpy(data, values.data(), count * sizeof(T), cudaMemcpyDefault));
  OK(cudaStreamSynchronize(nullptr));
  return data;
}

template <class T>
T* OnDevice(const std::vector<T>& values) {
  T* data = nullptr;
  OK(cudaMalloc(&data, values.size() * sizeof(T)));
  OK(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
  OK(cudaStreamSynchronize(nullptr));
  return data;
}

template <class T = int>
T* PinnedZeros(size_t count) {
  T* data = nullptr;
  OK(cudaMallocHost(&data, count * sizeof(T)));
  std::fill_n(data, count, T());
  return data;
}

inline cudaStream_t NewStream() {
  cudaStream_t stream = nullptr;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Waits for the device.
template <class T>
uint64_t Digest(const T* data, size_t count) {
  OK(cudaGetLastError());
  OK(cudaDeviceSynchronize());
  std::vector<unsigned char> bytes(count * sizeof(T));
  OK(cudaMemcpy(bytes.data(), data, bytes.size(), cudaMemcpyDefault));
  uint64_t digest = 0;
  for (const unsigned char byte : bytes) digest = digest * 1099511628211 + byte;
  return digest;
}

template <class Body>
cudaGraph_t Capture(cudaStream_t stream, Body body) {
  cudaGraph_t graph = nullptr;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  body();
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

// Makes a graph of one conditional node, whose condition begins as 1.
inline cudaConditionalNodeParams NewConditional(cudaGraph_t& graph,
                                                cudaGraphConditionalNodeType type,
                                                unsigned bodies) {
  cudaGraphNode_t node = nullptr;
  cudaGraphNodeParams content{cudaGraphNodeTypeConditional};
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphConditionalHandleCreate(&content.conditional.handle, graph, 1,
                                      cudaGraphCondAssignDefault));
  content.conditional.type = type;
  content.conditional.size = bodies;
  OK(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &content));
  return content.conditional;
}

inline cudaGraphExec_t Instantiate(cudaGraph_t graph, unsigned long long flags = 0) {
  cudaGraphExec_t executable = nullptr;
  OK(cudaGraphInstantiate(&executable, graph, flags));
  return executable;
}

// Gives up after about two seconds, and returns zero then.
template <class T>
__device__ T AwaitNonzero(const volatile T* word) {
  const long long began = clock64();
  while (!*word && clock64() - began < 4'000'000'000) continue;
  return *word;
}

int main(int count, char** words) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  OK(cudaFree(nullptr));
  for (const Program* program : Program::All()) {
    if (count == 1 || std::count(words + 1, words + count, program->name) != 0)
      printf("%s %llu\n", program->name.c_str(), static_cast<unsigned long long>(program->run()));
  }
}
