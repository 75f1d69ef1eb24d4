// Usage: linked_client linked|by_address|per_thread CUBIN
// Overruns a block, through the driver as a linker or cuGetProcAddress finds it.

#include <cuda.h>

#include <array>
#include <string_view>

namespace {

[[gnu::noinline]] int FillTooMany(decltype(&cuLaunchKernel) launch, CUfunction fill) {
  CUdeviceptr block = 0;
  int count = 11;
  std::array<void*, 3> arguments = {&block, &count, &count};
  return cuMemAlloc(&block, 40) +
         launch(fill, 1, 1, 1, 32, 1, 1, 0, nullptr, arguments.data(), nullptr) +
         cuCtxSynchronize();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string_view way = argv[1];
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction fill = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuModuleLoad(&module, argv[2]);
  cuModuleGetFunction(&fill, module, "fill");
  auto* launch = &cuLaunchKernel;
  if (way != "linked") {
    const cuuint64_t flags =
        way == "per_thread" ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    cuGetProcAddress("cuLaunchKernel", reinterpret_cast<void**>(&launch), 12000, flags, nullptr);
  }
  return FillTooMany(launch, fill) == 0 ? 0 : 3;
}
