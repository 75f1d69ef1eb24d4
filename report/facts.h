// The plain values that findings are made of.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"
#include "report/names.h"
#include "report/stacks/stack.h"
#include "report/view.h"

namespace cushadow::report {

enum class Operation : uint8_t { kRead, kWrite, kAtomic, kFree };
constexpr std::string_view Name(Operation operation) {
  return std::array{"read", "write", "atomic", "free"}[static_cast<int>(operation)];
}

enum class Memory : uint8_t {
  kDevice,
  kPinned,
  kManaged,
  kPooled,
  kVirtual,
  kImported,
  kVariable,
  kPageable,
  kHeap
};
inline constexpr std::array<std::string_view, 9> kMemoryNames = {
    "device",   "pinned",   "managed",  "pooled",     "virtual",
    "imported", "variable", "pageable", "device-heap"};
constexpr std::string_view Name(Memory memory) { return kMemoryNames[static_cast<int>(memory)]; }

// As the program gave it to the driver.
enum class StreamHandle : uint64_t {};

// The innermost and the outermost nn.Module that were running. See frameworks/torch_modules.h.
enum class ModulesId : uint32_t { kNone = 0 };

// What the framework was doing at a launch or a copy, as far as that is known.
struct Activity {
  static constexpr uint32_t kNoStep = UINT32_MAX;

  StackId forward_at = StackId::kNone;  // In a backward pass, the forward call behind it.
  NameId operator_name = NameId::kNone;
  ModulesId modules = ModulesId::kNone;
  uint32_t step = kNoStep;  // The optimizer steps that had finished.
};

// The launch or the call that a finding is about.
struct Actor {
  std::string kernel;  // Mangled.
  std::string call;    // Without a kernel: the function that copies, sets or frees.
  int device = 0;
  StackId launched_at = StackId::kNone;
  StackId captured_at = StackId::kNone;  // If the launch was a graph's replay.
  Activity activity;
};

// Where a kernel got a pointer from.
struct Argument {
  uint32_t index = 0;
  std::optional<uint32_t> member_offset;  // If the argument is a structure.
};

struct Access {
  Operation operation = Operation::kRead;
  Address address;
  uint64_t bytes = 0;

  // The rest is known only of a kernel's access.
  uint32_t instruction_offset = 0;  // In the original kernel.
  Frame source;   // Its line if known, and its function if that is compiled separately.
  Stack callers;  // If that line is in an inlined function, the calls that lead to it.
  std::array<uint32_t, 3> block{};
  std::array<uint32_t, 3> thread{};
  bool thread_is_known = true;
  std::optional<Argument> argument;
};

// A thread at a barrier. Only the thread and the place in the code count.
struct Arrival {
  Access at;
};

// The side of a race that is not the finding's own.
struct OtherSide {
  Actor actor;
  std::optional<StreamHandle> stream;  // None for the host.
  Access access;
};

// The bytes of an allocation that nothing had written.
struct Unwritten {
  uint64_t first = 0;  // Offsets.
  uint64_t end = 0;
  uint64_t bytes = 0;  // Fewer than lie between those, if some there were written.
};

struct Allocation {
  Address begin;
  uint64_t bytes = 0;
  Memory memory = Memory::kDevice;
  bool tensor = false;  // Declared by a framework, not by the driver.
  int device = 0;
  StackId allocated_at = StackId::kNone;
  StackId freed_at = StackId::kNone;
  NameId name = NameId::kNone;
  ShapeId shape = ShapeId::kNone;

  Address end() const { return begin + bytes; }
  bool Contains(Address address) const { return address - begin < bytes; }
};

// The tensor that an access was meant for, and the first byte that was wrong.
struct Element {
  View view;
  Address address;
  bool as_allocated = false;  // The launch's own view is not known, and may have another shape.
};

struct Module {
  std::string path;  // Empty for the outermost.
  std::string type;
};

struct Amount {
  uint64_t allocations = 0;
  uint64_t bytes = 0;
};

// What a block of threads has.
struct SharedMemory {
  uint32_t begin = 0;  // Its first address.
  uint32_t static_bytes = 0;
  uint32_t dynamic_bytes = 0;

  uint32_t end() const { return begin + static_bytes + dynamic_bytes; }
};

// A launch that is not known to have finished.
struct Launch {
  enum class State : uint8_t { kBegan, kUnknown, kQueued };

  std::string kernel;  // Mangled.
  State state = State::kUnknown;
  bool checked = false;
  int device = 0;
  uint64_t stream = 0;
  StackId launched_at = StackId::kNone;
  StackId captured_at = StackId::kNone;
  Activity activity;
  std::vector<std::pair<Argument, Allocation>> tensors;
};

constexpr std::string_view Name(Launch::State state) {
  return std::array{"began", "unknown", "queued"}[static_cast<int>(state)];
}

// What NVML knows of a GPU.
struct Health {
  std::optional<std::vector<uint64_t>> xids;                     // If NVML was listening.
  std::optional<uint64_t> corrected_errors, uncorrected_errors;  // Since the driver was loaded.
};

// An index that failed an assertion, and the number that it had to stay below.
struct BadIndex {
  int64_t value = 0;
  int64_t bound = 0;
};

// The GPU has stopped a context.
struct Fault {
  std::string error;               // The driver's name for the fault.
  std::string description;         // And the driver's words.
  std::vector<Launch> candidates;  // The likeliest first.
  uint64_t more_candidates = 0;
  std::string advice;
  std::string command;  // That checks just the candidates, unless all were checked.
  std::optional<BadIndex> bad_index;

  void EachField(auto field) const {
    field("error", error);
    field("candidates", candidates);
    field("more_candidates", more_candidates);
    field("command", command);
    field("bad_index", bad_index);
  }
};

}  // namespace cushadow::report
