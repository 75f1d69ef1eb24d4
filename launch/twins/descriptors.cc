#include "launch/twins/descriptors.h"

#include <array>
#include <set>
#include <vector>

#include "base/per_process.h"
#include "launch/driver/driver.h"
#include "launch/twins/parameters.h"
#include "sass/image/bytes.h"
#include "shadow/pageable.h"

namespace cushadow::launch {
namespace {

// Only a module that uses the device's runtime gets descriptors.
constexpr const char* kSamplePtx = R"(.version 6.3
.target sm_75
.address_size 64
.extern .func (.param .b32 error) __cuda_syscall_cnpv2GetLastError();
.visible .entry first() { .param .b32 error; call (error), __cuda_syscall_cnpv2GetLastError, (); ret; }
.visible .entry second() { .param .b32 error; call (error), __cuda_syscall_cnpv2GetLastError, (); ret; }
.visible .global .u64 descriptors[2] = {first, second};
)";

// A word of the object that a word of the CUfunction's object points to.
struct WordPlace {
  uint64_t outer;
  uint64_t inner;
};

// 0 if it cannot be read.
uint64_t HostWord(Address address) {
  uint64_t word = 0;
  return shadow::ReadFromHost(address, std::as_writable_bytes(std::span(&word, 1))) ? word : 0;
}

uint64_t WordOf(CUfunction function, WordPlace place) {
  return HostWord(Address(HostWord(Address(function) + place.outer)) + place.inner);
}

// Unloading the sample would wait for running kernels, so it ends with its context.
std::vector<WordPlace> LearnPlaces(const Context& context) {
  constexpr uint64_t kOuterBytes = 2048;
  constexpr uint64_t kInnerBytes = 256;
  CUmodule sample = nullptr;
  CUfunction first = nullptr;
  CUfunction second = nullptr;
  CUdeviceptr table = 0;
  size_t bytes = 0;
  if (CUSHADOW_DRIVER(cuModuleLoadData)(&sample, kSamplePtx) != CUDA_SUCCESS ||
      CUSHADOW_DRIVER(cuModuleGetFunction)(&first, sample, "first") != CUDA_SUCCESS ||
      CUSHADOW_DRIVER(cuModuleGetFunction)(&second, sample, "second") != CUDA_SUCCESS ||
      CUSHADOW_DRIVER(cuModuleGetGlobal)(&table, &bytes, sample, "descriptors") != CUDA_SUCCESS)
    return {};
  const auto known = sass::Read<std::array<uint64_t, 2>>(context.Read(table, bytes));
  if (known[0] == known[1]) return {};
  std::vector<WordPlace> places;
  for (WordPlace each{}; each.outer < kOuterBytes; each.outer += sizeof(uint64_t)) {
    for (each.inner = 0; each.inner < kInnerBytes; each.inner += sizeof(uint64_t)) {
      if (WordOf(first, each) == known[0] && WordOf(second, each) == known[1])
        places.push_back(each);
    }
  }
  return places;
}

}  // namespace

std::optional<uint64_t> DescriptorOf(CUfunction function, const Context& context) {
  auto& places = PerProcess<std::optional<std::vector<WordPlace>>>();
  if (!places) places = LearnPlaces(context);
  std::set<uint64_t> found;
  for (const WordPlace place : *places) found.insert(WordOf(function, place));
  if (found.size() != 1 || !CouldBePointer(Address(*found.begin()))) return std::nullopt;
  return *found.begin();
}

}  // namespace cushadow::launch
