// An interpreter for the integers and the plainest floats of sm_90: enough for the test kernels and
// their twins. The machine checks the logic of a rewritten kernel, and the plainest scheduling
// mistakes, and says nothing about how hardware behaves; only tests on a GPU do.
#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "memory.h"
#include "sass/isa/effects.h"
#include "sass/isa/instruction.h"
#include "sass/isa/opcodes.h"

namespace cushadow::fake {

// Whatever would stop a real GPU.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What a real GPU can do, and this one cannot.
struct Unsupported : Fault {
  using Fault::Fault;
};

// What stops a real GPU with another error than that of a bad address.
struct Stop {
  CUresult error;
};

using Sizes = std::array<uint32_t, 3>;

inline uint32_t Volume(Sizes sizes) { return sizes[0] * sizes[1] * sizes[2]; }

// One launch.
struct Grid {
  std::string_view code;  // Of all modules, from kCodeWindow on.
  uint32_t entry = 0;     // Instruction.
  std::string parameter_bank;
  std::map<int, std::string_view> other_banks;
  uint64_t constants = 0;  // The address of the bank of __constant__ variables.
  Sizes blocks{1, 1, 1};
  Sizes threads{1, 1, 1};
  int registers = 0;
  uint32_t stack_bytes = 0;
  bool asserted = false;  // The block's other threads run up to a barrier, and may fail too.
};

void Execute(Grid grid, const Memory& memory);

inline constexpr int kLanes = 32;
inline constexpr uint32_t kStackTop = 0xfffdc0;
inline constexpr uint64_t kCodeWindow = uint64_t{0x7e00} << 32;
// The driver's functions.
inline constexpr uint64_t kAssertFail = kCodeWindow - 16;
inline constexpr uint64_t kMalloc = kCodeWindow - 32;
inline constexpr uint64_t kFree = kCodeWindow - 48;
inline constexpr uint64_t kSharedWindow = uint64_t{0xa000} << 32;
inline constexpr uint64_t kLocalWindow = uint64_t{0xa001} << 32;
inline constexpr uint64_t kParameterWindow = uint64_t{0xa002} << 32;

struct Thread {
  std::array<uint32_t, sass::kRegisterIds>
      registers{};  // The uniform registers' places are unused.
  std::vector<std::byte> stack;
  uint32_t index = 0;
  uint32_t next = 0;  // Instruction.
  enum class State {
    kRunning,
    kAtJoin,
    kAtBarrier,
    kAtNamedBarrier,
    kExited
  } state = State::kExited;
  // Whom it meets at each convergence barrier, which two parts of a warp may use at once.
  std::array<uint32_t, 16> joins{};
  int join = 0;  // The one that it waits at.
  uint32_t barrier = 0;
  uint32_t meeting = 0;  // How many that barrier had had when this thread came.
};

// One thread executing one instruction.
class Lane {
 public:
  struct Surroundings {
    Grid& grid;
    const Memory& memory;
    std::vector<std::byte>& shared;
    std::array<uint32_t, sass::kRegisterIds>& uniform;
    uint32_t block;
    // Of the instruction that the warp is at, looked up once for all of its threads.
    const sass::Opcode* opcode = nullptr;
    std::array<sass::Operand, 3> operands{};
  };

  Lane(const Surroundings& around, Thread& thread, const sass::Instruction& instruction)
      : around_(around),
        thread_(thread),
        instruction_(instruction),
        uniform_(around.opcode->Is(sass::trait::kUniform)) {}

  bool Predicate(sass::Field at) const;
  uint32_t& Register(int id) const;
  uint64_t Pair(int id) const { return Register(id) | uint64_t{Register(id + 1)} << 32; }
  void SetResult(uint64_t value, int words = 1);
  void SetPredicate(sass::Field at, bool value);

  // Each returns false for an opcode that is not of its kind.
  bool Compute();
  bool ComputeFloat();
  bool Access();
  void StoreRow(const std::array<uint32_t, 4>& words) const;

 private:
  uint64_t Value(const sass::Operand& operand, int words = 1) const;
  uint64_t Addend(const sass::Operand& operand, int words = 1) const;
  uint64_t Carry(sass::Field at) const;
  uint32_t Special() const;
  void Multiply(const std::array<sass::Operand, 3>& operands, int words);
  void Compare(uint32_t a, uint32_t b);
  void SetCombined(bool result);
  uint32_t Shift(uint32_t low, uint32_t count, uint32_t high) const;
  uint32_t ScaledTerm(const std::array<sass::Operand, 3>& operands) const;

  const char* Constant(int bank, int64_t offset, int bytes) const;
  std::byte* Shared(uint64_t offset, int bytes) const;
  std::byte* Local(uint64_t offset, int bytes) const;
  std::byte* Global(uint64_t address, int bytes, bool generic) const;
  uint64_t NarrowAddress(sass::Field uniform) const;
  void Load(const void* from, int bytes);
  void Store(std::byte* to, int bytes) const;
  void AccessGlobal();
  void SharedAtomic();
  void StoreForWarp();

  const Surroundings& around_;
  Thread& thread_;
  const sass::Instruction& instruction_;
  bool uniform_;
};

}  // namespace cushadow::fake
