// Launches.

#include <algorithm>
#include <cstring>

#include "sass/image/bytes.h"
#include "state.h"
#include "tracing.h"

namespace cushadow::fake {
namespace {

using sass::AttributeId;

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
  const uint64_t entry =
      function.module->code_offsets.at(cubin.FindSection(".text." + function.name).value());
  Grid grid{.entry = static_cast<uint32_t>(entry / sass::kInstructionBytes),
            .parameter_bank = std::string(SectionData(cubin, ".nv.constant0." + function.name))};
  for (const auto& [index, address] : function.module->section_addresses) {
    const sass::Cubin::Section& section = cubin.sections()[index];
    for (const int bank : {2, 3, 4}) {
      const std::string name = ".nv.constant" + std::to_string(bank);
      if (section.name != name && section.name != name + "." + function.name) continue;
      if (bank == sass::kUserConstantBank) grid.constants = address;
      grid.other_banks[bank] = {reinterpret_cast<char*>(memory.Translate(address, 1)),
                                section.data.size()};
    }
  }
  for (const auto& attribute : cubin.module_attributes()) {
    if (attribute.Word(0) != cubin.FindKernel(function.name)) continue;
    if (attribute.id == AttributeId::kRegcount)
      grid.registers = static_cast<int>(attribute.Word(1));
    if (attribute.id != AttributeId::kMinStackSize) continue;
    // Unlike a GPU, it gives a kernel no more than it declares until a program asks for more.
    const size_t limit = Locked()->stack_limit;
    const size_t declared = attribute.Word(1) == UINT32_MAX ? limit : attribute.Word(1);
    grid.stack_bytes = limit == State::kDefaultStackLimit ? declared : std::max(declared, limit);
  }
  return grid;
}

CUresult Launch(const CUDA_KERNEL_NODE_PARAMS& launch, CUstream stream) {
  const Locked state;
  if (!launch.func->module->cubin) return CUDA_ERROR_INVALID_HANDLE;
  const unsigned allowed = launch.func->attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES];
  if (launch.gridDimX == 0 || launch.blockDimX > kMaxThreads ||
      launch.sharedMemBytes > std::max(allowed, kDefaultSharedBytes))
    return CUDA_ERROR_INVALID_VALUE;
  CUgraphNode node = nullptr;
  if (CUgraph capture = CaptureOf(stream))
    return cuGraphAddKernelNode(&node, capture, nullptr, 0, &launch);
  if (QueueIfProbe(launch)) return state->fault;
  static const bool skips = getenv("FAKE_SKIPS_KERNELS") != nullptr;
  if (!skips || launch.func->name == "self_test") state->queue.push_back(Prepare(launch));
  return state->fault;
}

}  // namespace

QueuedLaunch Prepare(const CUDA_KERNEL_NODE_PARAMS& launch) {
  QueuedLaunch queued{launch.func, Describe(*launch.func, Locked()->memory)};
  queued.grid.blocks = {launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  queued.grid.threads = {launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  FillParameters(*launch.func, launch.kernelParams, launch.extra, queued.grid.parameter_bank);
  return queued;
}

}  // namespace cushadow::fake

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  const cuLaunchKernel_params traced{function, blocks,       grid_y, grid_z,    threads, block_y,
                                     block_z,  shared_bytes, stream, arguments, extra};
  return cushadow::fake::Traced(
      CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &traced, function->name.c_str(), [&] {
        return cushadow::fake::Launch({function, blocks, grid_y, grid_z, threads, block_y, block_z,
                                       shared_bytes, arguments, extra},
                                      stream);
      });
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
  const CUresult result =
      cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                     config->blockDimX, config->blockDimY, config->blockDimZ,
                     config->sharedMemBytes, config->hStream, arguments, extra);
  if (config->numAttrs == 0 || result != CUDA_SUCCESS ||
      config->attrs->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
    return result;
  const cushadow::fake::Locked state;
  if (CUgraph capture = cushadow::fake::CaptureOf(config->hStream))
    cushadow::fake::OverlapLastNode(capture);
  return result;
}
