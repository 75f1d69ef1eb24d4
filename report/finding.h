// What cushadow has found, as plain values. A kind of finding is a struct here, with its place in
// Detail, its wording in message.cc, and its section in docs/kinds.md.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/local_object.h"
#include "report/facts.h"

namespace cushadow::report {

// Each kind's EachField names the members of its JSON record. A member that is empty is left out.

struct OutOfBounds {
  static constexpr std::string_view kName = "out-of-bounds";
  static constexpr std::string_view kMeaning =
      "An access leaves the tensor or allocation that its pointer came from.";

  Access access;
  Allocation allocation;                // The one that the access was meant for.
  std::optional<Allocation> neighbour;  // Another one, which holds the address.

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
    field("neighbour", neighbour);
  }
};

struct UseAfterFree {
  static constexpr std::string_view kName = "use-after-free";
  static constexpr std::string_view kMeaning = "An access is in a freed tensor or allocation.";

  Access access;
  Allocation allocation;
  std::optional<Allocation> neighbour;

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
    field("neighbour", neighbour);
  }
};

struct WildPointer {
  static constexpr std::string_view kName = "wild-pointer";
  static constexpr std::string_view kMeaning = "An access is in no allocation.";

  Access access;
  std::optional<Allocation> pool;  // Around the address, which is in none of its tensors.

  void EachField(auto field) const {
    field("access", access);
    field("neighbour", pool);
  }
};

struct HostPointer {
  static constexpr std::string_view kName = "host-pointer";
  static constexpr std::string_view kMeaning = "A kernel accesses pageable host memory.";

  Access access;

  void EachField(auto field) const { field("access", access); }
};

struct Misaligned {
  static constexpr std::string_view kName = "misaligned";
  static constexpr std::string_view kMeaning = "An access is not at a multiple of its size.";

  Access access;
  std::optional<Allocation> allocation;  // Around a global address.
  std::optional<SharedMemory> shared;    // Around a shared one.
  bool in_tensor_map = false;  // The access is a tile, whose tensor map's base is at fault.

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
    field("shared", shared);
  }
};

struct SharedOutOfBounds {
  static constexpr std::string_view kName = "shared-out-of-bounds";
  static constexpr std::string_view kMeaning = "An access is outside the block's shared memory.";

  Access access;
  SharedMemory shared;

  void EachField(auto field) const {
    field("access", access);
    field("shared", shared);
  }
};

struct WrongDevice {
  static constexpr std::string_view kName = "wrong-device";
  static constexpr std::string_view kMeaning =
      "A device uses memory that is not mapped for it, or a launch lacks a device guard.";

  enum class Cause : uint8_t { kUnmapped, kReadOnly, kNoGuard };

  Access access;
  Allocation allocation;
  std::optional<Allocation> neighbour;
  Cause cause = Cause::kUnmapped;
  StackId switched_at = StackId::kNone;  // Where the thread last changed its device.

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
    field("neighbour", neighbour);
    field("cause", std::array{"unmapped", "read-only", "no-guard"}[static_cast<int>(cause)]);
    field("switch_stack", switched_at);
  }
};

struct InvalidCopy {
  static constexpr std::string_view kName = "invalid-copy";
  static constexpr std::string_view kMeaning = "A copy or memset leaves its tensor or allocation.";

  Access access;
  std::optional<Allocation> allocation;
  std::optional<Allocation> neighbour;

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
    field("neighbour", neighbour);
  }
};

struct InvalidFree {
  static constexpr std::string_view kName = "invalid-free";
  static constexpr std::string_view kMeaning =
      "A free is repeated, or of an address that it may not free.";

  Access access;
  std::optional<Allocation> allocation;

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
  }
};

struct StreamRace {
  static constexpr std::string_view kName = "stream-race";
  static constexpr std::string_view kMeaning =
      "Nothing orders a use of memory with another that changes it, or with its reuse after a "
      "free.";

  enum class Between : uint8_t {
    kUseAndReuse,
    kStreams,
    kBranches,
    kDependents,
    kHostAndCopy,
    kCopyAndHost
  };

  Allocation allocation;
  StreamHandle stream{};  // Of the finding's own side.
  StackId reissued_at = StackId::kNone;
  Between between = Between::kUseAndReuse;
  // The rest is only for live memory.
  std::optional<Access> access;
  std::optional<OtherSide> other;
  Address address;                      // A byte that both sides touch.
  StackId ordered_at = StackId::kNone;  // The last wait of its stream for the other side's.

  void EachField(auto field) const {
    field("allocation", allocation);
    field("stream", stream);
    field("reissue_stack", reissued_at);
    field("between", std::array{"reuse", "streams", "branches", "dependent-launch", "host",
                                "host"}[static_cast<int>(between)]);
    field("access", access);
    field("other", other);
    field("wait_stack", ordered_at);
  }
};

struct DeviceAssert {
  static constexpr std::string_view kName = "device-assert";
  static constexpr std::string_view kMeaning = "An assertion failed in a kernel.";

  Fault fault;

  void EachField(auto field) const {
    fault.EachField(field);
    field("nvml", Health());
  }
};

struct DeviceFault {
  static constexpr std::string_view kName = "device-fault";
  static constexpr std::string_view kMeaning =
      "The GPU faulted, and no checked access explains it.";

  Fault fault;
  Health health;

  void EachField(auto field) const {
    fault.EachField(field);
    field("nvml", health);
  }
};

// For all that one stack allocated and never freed.
struct Leak {
  static constexpr std::string_view kName = "leak";
  static constexpr std::string_view kMeaning = "An allocation outlived its context.";

  Allocation allocation;  // The first.
  Amount leaked;

  void EachField(auto field) const {
    field("allocation", allocation);
    field("leaked", leaked);
  }
};

struct ForbiddenAccess {
  static constexpr std::string_view kName = "forbidden-access";
  static constexpr std::string_view kMeaning =
      "A kernel's access goes against the permissions that the program gave through NVTX.";

  Access access;
  Allocation allocation;
  bool may_read = false;

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
  }
};

struct ViewOutOfBounds {
  static constexpr std::string_view kName = "view-out-of-bounds";
  static constexpr std::string_view kMeaning =
      "An access stays in its storage, but leaves every view that the call was given.";

  Access access;
  Allocation allocation;
  Address outside;  // The access's first byte that is in no view.

  void EachField(auto field) const {
    field("access", access);
    field("allocation", allocation);
  }
};

// The actor is the first launch that computed on the garbage.
struct UninitializedRead {
  static constexpr std::string_view kName = "uninitialized-read";
  static constexpr std::string_view kMeaning =
      "A result that reached the host, or an address, depends on memory that nothing wrote.";
  Allocation allocation;
  Unwritten unwritten;
  std::optional<Actor> overwritten_by;  // The node of a graph that took the memory for a temporary.
  Actor reached;                        // The copy to the host, or the launch with the bad address.
  std::optional<std::string> bad_access;  // The kind of finding that the address would have been.
  uint64_t other_suspects = 0;            // Operands with garbage, which may be to blame instead.

  void EachField(auto field) const {
    field("allocation", allocation);
    field("unwritten", unwritten);
    field("overwritten_by", overwritten_by);
    field("reached", reached);
    field("bad_access", bad_access);
  }
};

// The actor is the launch that made the NaN.
struct Nan {
  static constexpr std::string_view kName = "nan";
  static constexpr std::string_view kMeaning = "A NaN that a launch made has reached the host.";
  std::vector<View> inputs;
  std::vector<Actor> path;  // The first and the last of the launches that passed it on.
  uint64_t path_length = 0;
  Actor reached;

  void EachField(auto field) const {
    field("inputs", inputs);
    field("path", path);
    field("path_length", path_length);
    field("reached", reached);
  }
};

struct LocalOutOfBounds {
  static constexpr std::string_view kName = "local-out-of-bounds";
  static constexpr std::string_view kMeaning =
      "An indexed access leaves its local array, its function's frame or its thread's stack.";

  Access access;  // Its address counts from the start of the object.
  LocalObject object = LocalObject::kStack;
  std::string variable;
  uint64_t bytes = 0;  // None for an unbounded stack, whose top the address then counts from.
  bool misaligned = false;

  void EachField(auto field) const {
    field("access", access);
    field("local", std::array{"stack", "stack", "frame", "variable"}[static_cast<int>(object)]);
    field("variable", variable);
    field("frame_size", bytes);
  }
};

struct SharedRace {
  static constexpr std::string_view kName = "shared-race";
  static constexpr std::string_view kMeaning =
      "No barrier orders two uses of shared memory, one of which changes it.";
  enum class Missing : uint8_t { kBarrier, kWarpSync, kWaitForCopy };

  Access access;
  Access other;
  SharedMemory shared;
  Address address;  // A byte that both touch.
  Missing missing = Missing::kBarrier;

  void EachField(auto field) const {
    field("access", access);
    field("other_access", other);
    field("shared", shared);
    field("missing", std::array{"barrier", "syncwarp", "copy-wait"}[static_cast<int>(missing)]);
  }
};

// Has either the two arrivals or the fault.
struct BarrierMisuse {
  static constexpr std::string_view kName = "barrier-misuse";
  static constexpr std::string_view kMeaning =
      "Threads of a block meet different barriers, or a barrier or a mask does not fit its "
      "threads.";

  std::optional<Arrival> barrier;
  std::optional<Arrival> other;
  std::optional<Fault> fault;

  void EachField(auto field) const {
    field("barrier", barrier);
    field("other_barrier", other);
    if (fault) fault->EachField(field);
  }
};

using Detail = std::variant<OutOfBounds, UseAfterFree, WildPointer, HostPointer, Misaligned,
                            SharedOutOfBounds, WrongDevice, InvalidCopy, InvalidFree, StreamRace,
                            DeviceAssert, DeviceFault, Leak, ForbiddenAccess, ViewOutOfBounds,
                            UninitializedRead, Nan, LocalOutOfBounds, SharedRace, BarrierMisuse>;

// The index of a kind's struct in Detail.
enum class Kind : uint8_t {};

template <class Variant>
struct KindTable;
template <class... Structs>
struct KindTable<std::variant<Structs...>> {
  static constexpr std::array kNames{Structs::kName...};
  static constexpr std::array kMeanings{Structs::kMeaning...};
};

inline constexpr const auto& kKindNames = KindTable<Detail>::kNames;
template <class Struct>
inline constexpr auto kKindOf = static_cast<Kind>(std::ranges::find(kKindNames, Struct::kName) -
                                                  kKindNames.begin());

constexpr std::string_view Name(Kind kind) { return kKindNames[static_cast<int>(kind)]; }
constexpr std::string_view Meaning(Kind kind) {
  return KindTable<Detail>::kMeanings[static_cast<int>(kind)];
}

// A bit for each.
using Kinds = uint32_t;
inline constexpr Kinds kAllKinds = (1 << kKindNames.size()) - 1;
constexpr Kinds Bit(Kind kind) { return 1U << static_cast<int>(kind); }

// The test or cell that was running, in the form of channel.h.
enum class ScopeId : uint64_t { kNone = 0 };

struct Finding {
  Actor actor;
  Detail detail;
  std::optional<ScopeId> scope;      // Of the launch. Otherwise the current one applies.
  std::vector<Allocation> adjacent;  // To the allocation of an access.
  std::optional<Element> element;
  std::optional<View> neighbour_view;  // Another view of the storage, which holds the address.
  std::optional<Module> module;

  Kind kind() const { return static_cast<Kind>(detail.index()); }
  template <class... Structs>
  bool Is() const {
    return (std::holds_alternative<Structs>(detail) || ...);
  }
  // Whether the GPU has stopped a context over it.
  bool IsFault() const {
    const auto* garbage = std::get_if<UninitializedRead>(&detail);
    const auto* misuse = std::get_if<BarrierMisuse>(&detail);
    return Is<DeviceAssert, DeviceFault>() || (misuse != nullptr && misuse->fault) ||
           (garbage != nullptr && (garbage->bad_access == DeviceAssert::kName ||
                                   garbage->bad_access == DeviceFault::kName ||
                                   garbage->bad_access == BarrierMisuse::kName));
  }

  // The members of these names. Null if the kind has none, or an empty one.
  const Access* access() const;
  const Allocation* allocation() const;
};

}  // namespace cushadow::report
