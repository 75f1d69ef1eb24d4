// Modules and libraries, which differ here only at a reset. Functions and kernels are the same.

#include <unistd.h>

#include <cstring>
#include <fstream>

#include "base/files.h"
#include "base/subprocess.h"
#include "sass/image/bytes.h"
#include "sass/image/image.h"
#include "state.h"
#include "tracing.h"

namespace {

using cushadow::fake::Locked;
using cushadow::fake::Traced;
using cushadow::sass::Cubin;

// Zero for what is the driver's own.
uint64_t AddressOf(const CUmod_st& module, const Cubin::Relocation& relocation) {
  const Elf64_Sym& symbol = module.cubin->symbols()[relocation.symbol].entry;
  const std::string_view name = module.cubin->symbols()[relocation.symbol].name;
  if (name == "__assertfail") return cushadow::fake::kAssertFail;
  if (name == "malloc") return cushadow::fake::kMalloc;
  if (name == "free") return cushadow::fake::kFree;
  const uint64_t offset = symbol.st_value + relocation.addend;
  if (module.code_offsets.contains(symbol.st_shndx))
    return cushadow::fake::kCodeWindow + module.code_offsets.at(symbol.st_shndx) + offset;
  const auto home = module.section_addresses.find(symbol.st_shndx);
  return home == module.section_addresses.end() ? 0 : home->second + offset;
}

// A call by name becomes a relative one, which saves knowing its encoding.
void RelocateCode(const CUmod_st& module, std::string& code) {
  namespace sass = cushadow::sass;
  for (const auto& [section, first] : module.code_offsets) {
    for (const Cubin::Relocation& relocation : module.cubin->RelocationsOf(section)) {
      const uint64_t at = first + relocation.offset;
      const uint64_t address = AddressOf(module, relocation);
      auto instruction = sass::Instruction::Decode(code, at, sass::kSm90);
      if (instruction.op() != sass::Op::kCallAbsolute) {
        const bool high = relocation.type == Cubin::Relocation::kImmediateHigh;
        instruction.Set(sass::field::kImmediate, high ? address >> 32 : address & UINT32_MAX);
      } else if (address != 0) {
        instruction.Set(sass::field::kOpcode, static_cast<int>(sass::Op::kCall))
            .SetDisplacement(static_cast<int64_t>(address - cushadow::fake::kCodeWindow - at -
                                                  sass::kInstructionBytes));
      }
      sass::Write(code, at, instruction.Encoding());
    }
  }
}

void PlaceCode(CUmod_st& module) {
  const Locked state;
  for (uint32_t index = 0; index < module.cubin->sections().size(); ++index) {
    const Cubin::Section& section = module.cubin->sections()[index];
    if (!section.name.starts_with(".text.")) continue;
    module.code_offsets[index] = state->code.size();
    state->code += section.data;
  }
}

// Code is taken back from the end, which is enough for modules that come and go in turn.
void TakeCodeBack(const CUmod_st& module) {
  const Locked state;
  for (const auto& [section, offset] : module.code_offsets)
    state->spent_code[offset + module.cubin->sections()[section].data.size()] = offset;
  while (const auto spent = state->spent_code.extract(state->code.size()))
    state->code.resize(spent.mapped());
}

void PlaceData(CUmod_st& module) {
  const Locked state;
  const Cubin& cubin = *module.cubin;
  for (uint32_t index = 0; index < cubin.sections().size(); ++index) {
    const Cubin::Section& section = cubin.sections()[index];
    const bool wanted =
        section.name.starts_with(".nv.global") || section.name.starts_with(".nv.constant");
    CUdeviceptr address = 0;
    if (!wanted || cushadow::fake::Allocate(&address, section.header.sh_size,
                                            {.device = module.device}) != CUDA_SUCCESS)
      continue;
    section.data.copy(reinterpret_cast<char*>(state->memory.Translate(address, 1)),
                      section.data.size());
    module.section_addresses[index] = address;
  }
  for (const auto& [index, address] : module.section_addresses) {
    for (const Cubin::Relocation& relocation : cubin.RelocationsOf(index)) {
      const uint64_t value = AddressOf(module, relocation);
      std::memcpy(state->memory.Translate(address + relocation.offset, sizeof value), &value,
                  sizeof value);
    }
  }
  RelocateCode(module, state->code);
}

// With the ptxas that FAKE_PTXAS names.
CUresult Assemble(const char* ptx, std::string& cubin) {
  if (getenv("FAKE_PTXAS") == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  const std::string stem = "fake-driver-" + std::to_string(getpid());
  std::ofstream(stem + ".ptx") << ptx;
  const auto said = cushadow::OutputOf(
      {getenv("FAKE_PTXAS"), "-w", "-arch=sm_90", stem + ".ptx", "-o", stem + ".cubin"},
      std::chrono::seconds(100), "\f");
  cubin = cushadow::ReadFile(stem + ".cubin").value_or("");
  for (const char* ending : {".ptx", ".cubin"}) std::remove((stem + ending).c_str());
  return said.ok() && !cubin.empty() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

// Of PTX, it can "compile" only the tests' and cushadow's own kernels, which the build did for it.
CUresult Load(CUmodule* out, const void* image) {
  for (const auto& entry : cushadow::sass::EntriesFor(cushadow::sass::MeasureImage(image), 90)) {
    std::string bytes = cushadow::sass::Unpack(entry).value_or("");
    if (bytes.find(".entry fill(") != std::string::npos && !bytes.starts_with(ELFMAG))
      bytes = cushadow::ReadFile(CUSHADOW_TEST_BUILD "/kernels_sm90.cubin").value();
    if (bytes.find(".entry scan_words(") != std::string::npos)
      bytes = cushadow::ReadFile(CUSHADOW_TEST_BUILD "/probes.cubin").value();
    auto cubin = Cubin::Parse(std::move(bytes));
    if (!cubin.ok()) continue;
    *out = new CUmod_st{.cubin = *std::move(cubin), .device = cushadow::fake::CurrentDevice()};
    Locked()->modules.insert(*out);
    PlaceCode(**out);
    PlaceData(**out);
    cushadow::fake::AnnounceCubin((*out)->cubin->bytes());
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NO_BINARY_FOR_GPU;
}

}  // namespace

// The handles of ended modules are not given out again, but any use of one other than a launch
// crashes.
void cushadow::fake::EndModules() {
  std::erase_if(Locked()->modules, [](CUmodule module) {
    if (module->is_library) {
      PlaceData(*module);
      return false;
    }
    TakeCodeBack(*module);
    module->cubin.reset();
    module->section_addresses.clear();
    module->code_offsets.clear();
    return true;
  });
}

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  const cuModuleLoadData_params arguments{out, image};
  return Traced(CUPTI_DRIVER_TRACE_CBID_cuModuleLoadData, &arguments, nullptr,
                [&] { return Load(out, image); });
}

CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned /*count*/,
                            CUjit_option* /*options*/, void** /*values*/) {
  return cuModuleLoadData(out, image);
}

CUresult cuModuleLoadFatBinary(CUmodule* out, const void* image) {
  return cuModuleLoadData(out, image);
}

CUresult cuModuleLoad(CUmodule* out, const char* path) {
  const auto image = cushadow::ReadFile(path);
  return image.ok() ? cuModuleLoadData(out, image->c_str()) : CUDA_ERROR_FILE_NOT_FOUND;
}

CUresult cuModuleUnload(CUmodule module) {
  const Locked state;
  state.Synchronize();
  for (const auto& [index, address] : module->section_addresses) cuMemFree(address);
  TakeCodeBack(*module);
  state->modules.erase(module);
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
  const cuModuleGetFunction_params arguments{out, module, name};
  return Traced(CUPTI_DRIVER_TRACE_CBID_cuModuleGetFunction, &arguments, nullptr, [&] {
    const Locked state;
    if (!module->cubin->FindKernel(name)) return CUDA_ERROR_NOT_FOUND;
    *out = &module->functions.try_emplace(name, CUfunc_st{module, name}).first->second;
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncGetName(const char** name, CUfunction function) {
  if (!function->module->cubin) abort();
  *name = function->name.c_str();
  return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  for (const uint32_t index : module->cubin->Variables()) {
    const Cubin::Symbol& symbol = module->cubin->symbols()[index];
    if (symbol.name != name) continue;
    if (address != nullptr)
      *address = module->section_addresses.at(symbol.entry.st_shndx) + symbol.entry.st_value;
    if (bytes != nullptr) *bytes = symbol.entry.st_size;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLibraryLoadData(CUlibrary* out, const void* image, CUjit_option* /*jit_options*/,
                           void** /*jit_values*/, unsigned /*jit_count*/,
                           CUlibraryOption* /*options*/, void** /*values*/, unsigned /*count*/) {
  CUmodule module = nullptr;
  const CUresult result = cuModuleLoadData(&module, image);
  if (result != CUDA_SUCCESS) return result;
  module->is_library = true;
  *out = reinterpret_cast<CUlibrary>(module);
  return result;
}

CUresult cuLibraryUnload(CUlibrary library) {
  return cuModuleUnload(reinterpret_cast<CUmodule>(library));
}

CUresult cuLibraryGetKernel(CUkernel* out, CUlibrary library, const char* name) {
  return cuModuleGetFunction(reinterpret_cast<CUfunction*>(out),
                             reinterpret_cast<CUmodule>(library), name);
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary library,
                            const char* name) {
  return cuModuleGetGlobal(address, bytes, reinterpret_cast<CUmodule>(library), name);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  const Locked state;
  function->attributes[attribute] = value;
  return CUDA_SUCCESS;
}

// Triton's launcher is bound to these two as it loads.
CUresult cuFuncSetCacheConfig(CUfunction /*function*/, CUfunc_cache /*preference*/) {
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int* /*clusters*/, CUfunction /*function*/,
                                      const CUlaunchConfig* /*config*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  const Locked state;
  *value = function->attributes[attribute];
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = 1024;
  const Cubin& cubin = *function->module->cubin;
  const auto shared = cubin.FindSection(".nv.shared." + function->name);
  if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES && shared) {
    constexpr int kReserved = 1024;
    *value = std::max(0, static_cast<int>(cubin.sections()[*shared].header.sh_size) - kReserved);
  }
  return CUDA_SUCCESS;
}

struct CUlinkState_st {
  std::string cubin;
};

// The only PTX that this driver can "link" is the self-test's, which the build did for it.
CUresult cuLinkCreate(unsigned /*count*/, CUjit_option* /*options*/, void** /*values*/,
                      CUlinkState* out) {
  *out = new CUlinkState_st();
  return CUDA_SUCCESS;
}
CUresult cuLinkDestroy(CUlinkState state) {
  delete state;
  return CUDA_SUCCESS;
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType /*type*/, void* text, size_t /*bytes*/,
                       const char* /*name*/, unsigned /*count*/, CUjit_option* /*options*/,
                       void** /*values*/) {
  const auto has = [&](const char* part) {
    return std::strstr(static_cast<char*>(text), part) != nullptr;
  };
  if (!has("entry self_test")) return Assemble(static_cast<char*>(text), state->cubin);
  state->cubin =
      cushadow::ReadFile(has(".target sm_90") ? CUSHADOW_TEST_BUILD "/self_test.cubin"
                                              : CUSHADOW_TEST_BUILD "/self_test_without_tma.cubin")
          .value();
  return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState state, void** cubin, size_t* bytes) {
  *cubin = state->cubin.data();
  *bytes = state->cubin.size();
  return CUDA_SUCCESS;
}
