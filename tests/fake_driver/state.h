// A stand-in for libcuda.so.1, for tests: sm_90 devices, for one thread at a time. Launches go into
// one queue, and run only when something waits for them. No access right is enforced.
#pragma once

#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "machine.h"
#include "memory.h"
#include "sass/image/cubin.h"

struct CUfunc_st {
  CUmod_st* module;
  std::string name;
  std::map<CUfunction_attribute, int> attributes;
};

struct CUmod_st {
  std::unique_ptr<cushadow::sass::Cubin> cubin;
  std::map<uint32_t, uint64_t> section_addresses;
  std::map<uint32_t, uint64_t> code_offsets;  // By section.
  std::map<std::string, CUfunc_st> functions;
  int device = 0;
  bool is_library = false;
};

namespace cushadow::fake {

struct QueuedLaunch {
  CUfunction function;
  Grid grid;
  std::function<void()> write;  // Set if it is no kernel, but a write in stream order.
};

inline constexpr uint32_t kParameterBase = 0x210;

QueuedLaunch Prepare(const CUDA_KERNEL_NODE_PARAMS& launch);
// Returns whether it is one of the kernels with which cushadow looks at values.
bool QueueIfProbe(const CUDA_KERNEL_NODE_PARAMS& launch);

// The calling thread's, or -1.
int CurrentDevice();

CUresult Allocate(CUdeviceptr* out, size_t bytes, Memory::Origin origin);

// After the last context has ended. Libraries stay, with their variables at new addresses.
void EndModules();

// For questions about it, which the driver answers while kernels run.
const Memory& TheMemory();

// Null unless the stream is capturing.
CUgraph CaptureOf(CUstream stream);
void Empty(CUgraph graph);
// Makes it a dependent launch of the one before.
void OverlapLastNode(CUgraph graph);
// What is not allowed during a capture spoils it: that of one stream, or without one, all. Returns
// whether there was any.
bool SpoilCaptures(std::optional<CUstream> stream = std::nullopt);
// Runs the queue, for a wait that does not concern the whole context.
CUresult AwaitQueue();
// Runs it, or adds it to the graph that its stream is capturing.
CUresult Copy(const CUDA_MEMCPY3D& copy, CUstream stream = nullptr);
CUresult Set(const CUDA_MEMSET_NODE_PARAMS& set);

struct State {
  std::recursive_mutex mutex;
  Memory memory;
  std::set<CUmodule> modules;
  std::string code;
  std::map<uint64_t, uint64_t> spent_code;  // Where each piece begins, by its end.
  std::array<int, 8> context_references{};  // By device.
  CUresult fault = CUDA_SUCCESS;            // Sticky, as on a GPU.
  std::deque<QueuedLaunch> queue;
  static constexpr size_t kDefaultStackLimit = 1024;
  size_t stack_limit = kDefaultStackLimit;
};

// Holds the driver's lock while it lives.
class Locked {
 public:
  Locked();
  State* operator->() const { return &state_; }

  // Runs the queue.
  CUresult Synchronize() const;

 private:
  State& state_;
  std::lock_guard<std::recursive_mutex> lock_;
};

}  // namespace cushadow::fake
