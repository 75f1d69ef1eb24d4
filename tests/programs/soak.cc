// Usage: soak CUBIN long STEPS     prints memory at each tenth of a run with ever new shapes,
//                                  stacks and kernels; a step is a launch, an allocation and a free
//        soak CUBIN kernels STEPS  the same, with a new kernel in every step
//        soak CUBIN shapes STEPS   the same, with one kernel throughout
//        soak CUBIN live TENSORS   prints the nanoseconds of a launch among that many tensors

#include <algorithm>
#include <ctime>
#include <functional>
#include <string_view>
#include <vector>

#include "client.h"
#include "cushadow.h"

namespace {

using client::Allocate, client::Function, client::Launch;

volatile int depth = 0;

// Each bit of `path` picks one of two calls, so each number has its own stack.
[[gnu::noinline]] void Descend(uint64_t path, int bits, const std::function<void()>& work) {
  if (bits == 0) return work();
  if (path % 2 == 0) {
    Descend(path / 2, bits - 1, work);
    depth = depth + 1;
  } else {
    Descend(path / 2, bits - 1, work);
    depth = depth - 1;
  }
}

// With every "fill" in its names spelled anew, in one of 238,328 ways.
CUmodule LoadRenamed(std::string image, uint64_t number, std::string& name) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  name = "k";
  for (; name.size() < 4; number /= kLetters.size()) name += kLetters[number % kLetters.size()];
  for (size_t at = 0; (at = image.find("fill", at)) != std::string::npos; at += 4)
    image.replace(at, 4, name);
  CUmodule module = nullptr;
  CALL(cuModuleLoadData, &module, image.data());
  return module;
}

void RunLong(const std::string& image, uint64_t steps, uint64_t steps_for_kernel) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  for (uint64_t step = 0; step < steps; ++step) {
    if (step % steps_for_kernel == 0) {
      if (module != nullptr) CALL(cuModuleUnload, module);
      std::string name;
      module = LoadRenamed(image, step / steps_for_kernel, name);
      kernel = Function(module, name.c_str());
    }
    Descend(step, 24, [&] {
      const int count = static_cast<int>(1 + step % 1021);
      const bool pooled = step % 500 != 0;  // Any other free waits for the GPU.
      CUdeviceptr block = pooled ? 0 : Allocate(sizeof(int) * count);
      if (pooled) CALL(cuMemAllocAsync, &block, sizeof(int) * count, nullptr);
      Launch(kernel, 1 + step / 1021 % 4093, 32, nullptr, block, count, 0);
      pooled ? CALL(cuMemFreeAsync, block, nullptr) : CALL(cuMemFree, block);
    });
    if ((step + 1) % (steps / 10) == 0) client::PrintMemory(step + 1);
  }
}

long ThreadNanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void TimeLaunches(const std::string& image, uint64_t tensors) {
  constexpr uint64_t kStride = 512;
  constexpr int kLaunches = 20'000;
  CUmodule module = nullptr;
  CALL(cuModuleLoadData, &module, image.data());
  CUfunction fill = Function(module, "fill");
  const CUdeviceptr pool = Allocate(tensors * kStride);
  const auto tensor = [&](uint64_t index) { return pool + index % tensors * kStride; };
  for (uint64_t i = 0; i < tensors; ++i)
    cushadow_allocated(reinterpret_cast<void*>(tensor(i)), 128);
  std::vector<long> times;
  for (uint64_t round = 0, pick = 0; round < 9; ++round) {
    const long began = ThreadNanoseconds();
    for (int i = 0; i < kLaunches; ++i) Launch(fill, 1, 32, nullptr, tensor(pick += 7919), 32, 0);
    times.push_back((ThreadNanoseconds() - began) / kLaunches);
    CALL(cuStreamSynchronize, nullptr);
  }
  std::ranges::sort(times);
  printf("%ld\n", times[times.size() / 2]);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4 || std::stoul(argv[3]) < 10) return 2;
  client::Start();
  const std::string image = client::Contents(argv[1]);
  const std::string_view kind = argv[2];
  const uint64_t count = std::stoul(argv[3]);
  if (kind == "long") {
    RunLong(image, count, 1000);
  } else if (kind == "kernels") {
    RunLong(image, count, 1);
  } else if (kind == "shapes") {
    RunLong(image, count, count);
  } else if (kind == "live") {
    TimeLaunches(image, count);
  } else {
    return 2;
  }
}
