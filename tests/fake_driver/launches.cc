// Launches, and graphs of them.

#include <algorithm>
#include <cstring>

#include "sass/bytes.h"
#include "state.h"

struct CUgraph_st {
  std::vector<cushadow::fake::QueuedLaunch> launches;
};

namespace cushadow::fake {
namespace {

using sass::AttributeId;

constexpr uint32_t kParameterBase = 0x210;
constexpr unsigned kDefaultSharedBytes = 48 << 10;
constexpr unsigned kMaxThreads = 1024;

std::string_view SectionData(const sass::Cubin& cubin, const std::string& name) {
  return cubin.sections()[cubin.FindSection(name).value()].data;
}

void FillParameters(const CUfunc_st& function, void** arguments, void** extra, std::string& bank) {
  if (extra != nullptr) {
    bank.replace(kParameterBase, *static_cast<size_t*>(extra[3]), static_cast<char*>(extra[1]),
                 *static_cast<size_t*>(extra[3]));
    return;
  }
  for (const auto& attribute :
       sass::ParseAttributes(SectionData(*function.module->cubin, ".nv.info." + function.name))) {
    if (attribute.id != AttributeId::kKparamInfo && attribute.id != AttributeId::kKparamInfoV2)
      continue;
    const uint32_t bytes = attribute.Word(2) >> (attribute.id == AttributeId::kKparamInfo ? 18 : 0);
    bank.replace(kParameterBase + (attribute.Word(1) >> 16), bytes,
                 static_cast<char*>(arguments[attribute.Word(1) & 0xffff]), bytes);
  }
}

Grid Describe(const CUfunc_st& function, const Memory& memory) {
  const sass::Cubin& cubin = *function.module->cubin;
  Grid grid{.code = SectionData(cubin, ".text." + function.name),
            .parameter_bank = std::string(SectionData(cubin, ".nv.constant0." + function.name))};
  for (const auto& [index, address] : function.module->section_addresses) {
    const sass::Cubin::Section& section = cubin.sections()[index];
    for (const int bank : {2, 3, 4}) {
      const std::string name = ".nv.constant" + std::to_string(bank);
      if (section.name != name && section.name != name + "." + function.name) continue;
      grid.other_banks[bank] = {reinterpret_cast<char*>(memory.Translate(address, 1)),
                                section.data.size()};
    }
  }
  for (const auto& attribute : cubin.module_attributes()) {
    if (attribute.Word(0) != cubin.FindKernel(function.name)) continue;
    if (attribute.id == AttributeId::kRegcount)
      grid.registers = static_cast<int>(attribute.Word(1));
    if (attribute.id == AttributeId::kMinStackSize) grid.stack_bytes = attribute.Word(1);
  }
  return grid;
}

}  // namespace
}  // namespace cushadow::fake

using cushadow::fake::Locked;
using cushadow::fake::QueuedLaunch;

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned /*grid_y*/,
                        unsigned /*grid_z*/, unsigned threads, unsigned /*block_y*/,
                        unsigned /*block_z*/, unsigned shared_bytes, CUstream /*stream*/,
                        void** arguments, void** extra) {
  const Locked state;
  const unsigned allowed = function->attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES];
  if (threads > cushadow::fake::kMaxThreads ||
      shared_bytes > std::max(allowed, cushadow::fake::kDefaultSharedBytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  QueuedLaunch launch{function, cushadow::fake::Describe(*function, state->memory)};
  launch.grid.blocks = blocks;
  launch.grid.threads = threads;
  cushadow::fake::FillParameters(*function, arguments, extra, launch.grid.parameter_bank);
  if (state->capture != nullptr) {
    state->capture->push_back(launch);
  } else {
    state->queue.push_back(launch);
  }
  return state->fault;
}

// NOLINTNEXTLINE(readability-identifier-naming): the driver's name.
extern "C" [[gnu::alias("cuLaunchKernel")]] decltype(cuLaunchKernel) cuLaunchKernel_ptsz;

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned blocks, unsigned grid_y,
                                   unsigned grid_z, unsigned threads, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void** arguments) {
  return cuLaunchKernel(function, blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes,
                        stream, arguments, nullptr);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void** extra) {
  return cuLaunchKernel(function, config->gridDimX, 1, 1, config->blockDimX, 1, 1,
                        config->sharedMemBytes, config->hStream, arguments, extra);
}

CUresult cuStreamBeginCapture(CUstream /*stream*/, CUstreamCaptureMode /*mode*/) {
  Locked()->capture = new std::vector<QueuedLaunch>();
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream /*stream*/, CUstreamCaptureStatus* status) {
  *status = Locked()->capture != nullptr ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                         : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* graph) {
  const std::unique_ptr<std::vector<QueuedLaunch>> captured(
      std::exchange(Locked()->capture, nullptr));
  *graph = new CUgraph_st{*captured};
  return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = graph->launches.size();
  for (size_t i = 0; nodes != nullptr && i < *count; ++i)
    nodes[i] = reinterpret_cast<CUgraphNode>(&graph->launches[i]);
  return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode /*node*/, CUgraphNodeType* type) {
  *type = CU_GRAPH_NODE_TYPE_KERNEL;
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* launch) {
  *launch = {.func = reinterpret_cast<QueuedLaunch*>(node)->function};
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec* out, CUgraph graph, unsigned long long /*flags*/) {
  *out = reinterpret_cast<CUgraphExec>(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream /*stream*/) {
  const Locked state;
  std::ranges::copy(reinterpret_cast<CUgraph>(executable)->launches,
                    std::back_inserter(state->queue));
  return state->fault;
}
