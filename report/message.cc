#include "report/message.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "report/elements.h"
#include "report/operators.h"

namespace cushadow::report {
namespace {

struct Sentences {
  std::string whereabouts;
  std::string advice;
};

std::string SubjectText(const Access& access, const Allocation& allocation, bool freed = false) {
  return absl::StrCat(access.argument ? ArgumentName(*access.argument) + ", " : "",
                      Described(allocation, freed || allocation.freed_at != StackId::kNone));
}

// For an address that is in no allocation.
std::string Lone(const Access& access, std::string_view place) {
  return absl::StrCat("address 0x", absl::Hex(access.address.word()),
                      access.argument ? ", from " + ArgumentName(*access.argument) + "," : "",
                      " is ", place);
}

// Where the access begins.
std::string Start(const Access& access, const Allocation& allocation, bool freed = false) {
  const std::string subject = SubjectText(access, allocation, freed);
  if (access.address < allocation.begin)
    return absl::StrCat(Bytes(allocation.begin - access.address), " before the start of ", subject);
  if (access.address >= allocation.end())
    return absl::StrCat(Bytes(access.address - allocation.end()), " past the end of ", subject);
  return absl::StrCat(Bytes(access.address - allocation.begin), " into ", subject);
}

std::string Overrun(const Access& access, const Allocation& allocation) {
  if (!allocation.Contains(access.address)) return Start(access, allocation);
  return absl::StrCat("the access reaches ",
                      Bytes(access.bytes - (allocation.end() - access.address)),
                      " past the end of ", SubjectText(access, allocation));
}

// A shared or local address is 24 bits wide, so one in the upper half stands for a negative offset.
std::string AtOffset(Address address, uint32_t begin) {
  const int64_t offset = static_cast<int32_t>((address.word() - begin) << 8) >> 8;
  return absl::StrCat("at offset ", offset < 0 ? "-" : "", Grouped(std::abs(offset)));
}

std::string ThreadOf(const Access& access) {
  return absl::StrCat("thread (", absl::StrJoin(access.thread, ","), ")");
}

std::string InShared(const Access& access, const SharedMemory& shared) {
  return absl::StrCat(AtOffset(access.address, shared.begin), " of shared memory; the block has ",
                      Bytes(shared.static_bytes), " static and ", Grouped(shared.dynamic_bytes),
                      " dynamic");
}

Sentences OfFault(const Fault& fault) {
  const uint64_t count = fault.candidates.size() + fault.more_candidates;
  std::string where = absl::StrCat("in one of ", Grouped(count), " launches");
  if (count <= 1) where = count == 0 ? "in no launch that cushadow saw" : "in this launch";
  const std::string index = fault.bad_index
                                ? absl::StrCat(", at index ", fault.bad_index->value,
                                               " with a bound of ", fault.bad_index->bound)
                                : "";
  return {absl::StrCat(fault.description, " (", fault.error, ") ", where, index), fault.advice};
}

// A framework's own operators take the current stream.
bool MayLackStream(const Actor& side, StreamHandle stream) {
  return stream == StreamHandle() && !side.kernel.empty() &&
         OperatorOf(side.launched_at, side.kernel, side.activity).empty();
}

// As "rows 100 to 127", if the allocation has a dense shape.
std::optional<std::string> UnwrittenElements(const Allocation& allocation, Unwritten unwritten) {
  const std::optional<Shape> shape = ShapeOf(allocation.shape);
  if (!shape || shape->sizes.empty()) return std::nullopt;
  const View view{"", allocation.begin, *shape};
  const std::optional<Numbers> first = IndexAt(view, allocation.begin + unwritten.first);
  const std::optional<Numbers> last = IndexAt(view, allocation.begin + (unwritten.end - 1));
  if (!first || !last) return std::nullopt;
  const uint64_t size = shape->element_bytes;
  if (unwritten.bytes != unwritten.end - unwritten.first) {
    return absl::StrCat(Count((unwritten.bytes + size - 1) / size, "element", "elements"),
                        " between ", Bracketed(*first), " and ", Bracketed(*last));
  }
  const uint64_t row = shape->strides[0] * size;
  if (first->size() > 1 && row * shape->sizes[0] == allocation.bytes &&
      unwritten.first % row == 0 && unwritten.end % row == 0) {
    return unwritten.bytes == row ? absl::StrCat("row ", first->front())
                                  : absl::StrCat("rows ", first->front(), " to ", last->front());
  }
  return first == last ? "element " + Bracketed(*first)
                       : absl::StrCat("elements ", Bracketed(*first), " to ", Bracketed(*last));
}

std::string UnwrittenPart(const Allocation& allocation, Unwritten unwritten) {
  if (unwritten.bytes == allocation.bytes) return "all";
  if (std::optional<std::string> elements = UnwrittenElements(allocation, unwritten))
    return *std::move(elements);
  const bool dense = unwritten.bytes == unwritten.end - unwritten.first;
  return absl::StrCat(dense ? "" : Grouped(unwritten.bytes) + " of the ", "bytes ",
                      Grouped(unwritten.first), " to ", Grouped(unwritten.end - 1));
}

// One wording for each kind.
struct Wordings {
  const Actor& actor;

  Sentences operator()(const OutOfBounds& bug) const {
    return {Overrun(bug.access, bug.allocation)};
  }

  Sentences operator()(const UseAfterFree& bug) const {
    return {Start(bug.access, bug.allocation, true)};
  }

  Sentences operator()(const WildPointer& bug) const {
    return {Lone(bug.access, "in no allocation")};
  }

  Sentences operator()(const HostPointer& bug) const {
    return {Lone(bug.access, "in pageable host memory")};
  }

  Sentences operator()(const Misaligned& bug) const {
    std::string place = Lone(bug.access, "not a multiple of the access's size");
    if (bug.allocation) place = Start(bug.access, *bug.allocation);
    if (bug.shared) place = InShared(bug.access, *bug.shared);
    if (bug.in_tensor_map) place += "; the base of its tensor map is not a multiple of 16 bytes";
    return {place};
  }

  Sentences operator()(const SharedOutOfBounds& bug) const {
    return {InShared(bug.access, bug.shared)};
  }

  Sentences operator()(const WrongDevice& bug) const {
    const std::string subject = SubjectText(bug.access, bug.allocation);
    const std::string here = Device(actor.device);
    const std::string there = Device(bug.allocation.device);
    if (bug.cause == WrongDevice::Cause::kReadOnly)
      return {absl::StrCat(subject, ", is mapped read-only for ", here), "map it for writing too"};
    if (bug.cause == WrongDevice::Cause::kNoGuard) {
      return {absl::StrCat(subject, ", is on ", there,
                           " like all of the kernel's memory, but it ran on ", here),
              absl::StrCat("make ", there,
                           " current around the launch, with a device guard or cudaSetDevice")};
    }
    const Memory memory = bug.allocation.memory;
    return {
        absl::StrCat(subject, ", is on ", there, " and is not mapped for ", here),
        memory == Memory::kVirtual
            ? absl::StrCat("give ", here, " access with cuMemSetAccess")
            : absl::StrCat(
                  "move it to ", here, ", keeping a copy for each device if it is cached, or ",
                  memory == Memory::kPooled ? "call cudaMemPoolSetAccess" : "enable peer access")};
  }

  Sentences operator()(const ForbiddenAccess& bug) const {
    return {absl::StrCat(Start(bug.access, bug.allocation), ", which is marked ",
                         bug.may_read ? "read-only" : "inaccessible")};
  }

  Sentences operator()(const ViewOutOfBounds& bug) const {
    return {absl::StrCat(Bytes(bug.outside - bug.allocation.begin), " into the storage of ",
                         SubjectText(bug.access, bug.allocation),
                         ", and in no view that the call was given")};
  }

  Sentences operator()(const InvalidCopy& bug) const {
    return {bug.allocation ? Overrun(bug.access, *bug.allocation)
                           : Lone(bug.access, "not the start of that much memory of its kind")};
  }

  Sentences operator()(const InvalidFree& bug) const {
    if (!bug.allocation) return {Lone(bug.access, "in no allocation")};
    if (bug.access.address != bug.allocation->begin) return {Start(bug.access, *bug.allocation)};
    const bool freed = bug.allocation->freed_at != StackId::kNone;
    return {SubjectText(bug.access, *bug.allocation) +
            (freed ? " is freed again" : " cannot be freed by this call")};
  }

  Sentences OfLiveMemory(const StreamRace& bug, const OtherSide& other) const {
    using enum StreamRace::Between;
    const std::string place = absl::StrCat(Bytes(bug.address - bug.allocation.begin), " into ",
                                           SubjectText({}, bug.allocation), ", ");
    const std::string here = StreamName(static_cast<uint64_t>(bug.stream));
    const std::string deed = absl::StrCat(
        other.access.operation == Operation::kAtomic ? "an " : "a ", Name(other.access.operation));
    if (bug.between == kHostAndCopy) {
      const std::string_view work = actor.kernel.empty() ? "copy" : "launch";
      return {absl::StrCat(place, "which the host changed before it knew that this ", work, " on ",
                           here, " had ended"),
              absl::StrCat("record an event after the ", work,
                           " and synchronise with it before the buffer is written "
                           "again, or take a new buffer for each ",
                           work)};
    }
    if (bug.between == kCopyAndHost) {
      return {absl::StrCat(place, "which the host used before it knew that a copy on ", here,
                           " had filled it"),
              "record an event after the copy and synchronise with it before the buffer is used, "
              "or make the copy a blocking one"};
    }
    if (bug.between == kDependents) {
      return {absl::StrCat(place, "before the kernel waits for its predecessor, which has ", deed,
                           " there after its trigger"),
              "move the access after griddepcontrol.wait (cudaGridDependencySynchronize, or "
              "Triton's gdc_wait), or launch without programmatic dependency"};
    }
    if (bug.between == kBranches) {
      return {
          absl::StrCat(place, "and nothing orders it with ", deed,
                       " in another branch of its graph"),
          "add an edge between the two nodes: in a capture, make one stream wait for the other"};
    }
    const auto handle = static_cast<uint64_t>(other.stream.value_or(StreamHandle()));
    const std::string there = StreamName(handle);
    std::string advice = absl::StrCat("make ", here, " wait for ", there,
                                      " after that side is queued and before this one is, with "
                                      "wait_stream or an event");
    if (MayLackStream(actor, bug.stream) || MayLackStream(other.actor, StreamHandle{handle}))
      advice += "; or pass the current stream to the launch that is on the default one";
    return {absl::StrCat(place, "on ", here, ", and nothing orders it after ", deed, " on ", there),
            std::move(advice)};
  }

  Sentences operator()(const StreamRace& bug) const {
    if (bug.other) return OfLiveMemory(bug, *bug.other);
    return {
        absl::StrCat("the memory of ", SubjectText({}, bug.allocation),
                     " was handed out again, and this use on ",
                     StreamName(static_cast<uint64_t>(bug.stream)), " is not ordered before that"),
        bug.allocation.memory == Memory::kPinned
            ? "keep the buffer until an event or a synchronisation shows that this use has "
              "finished"
        : MayLackStream(actor, bug.stream)
            ? "pass the current stream to this launch, which is on the default one; if it belongs "
              "there, make the allocating stream wait for it before the free"
            : "make the allocating stream wait for this one before the free, or call PyTorch's "
              "record_stream"};
  }

  Sentences operator()(const UninitializedRead& bug) const {
    const std::string part = absl::StrCat(UnwrittenPart(bug.allocation, bug.unwritten), " of ",
                                          SubjectText({}, bug.allocation));
    std::string text =
        absl::StrCat(bug.bad_access ? absl::StrCat("an address (", *bug.bad_access, ")")
                                    : "a result that reached the host",
                     " depends on ", part, ", which ",
                     bug.overwritten_by ? "another graph's replay overwrote as its own temporary"
                                        : "nothing wrote");
    if (bug.other_suspects != 0) {
      absl::StrAppend(&text, ", or on the garbage in ",
                      Count(bug.other_suspects, "other operand", "other operands"));
    }
    return {std::move(text),
            bug.overwritten_by
                ? "allocate the tensor before the first capture or in another pool, or use it "
                  "before the other graph is replayed"
                : "write those bytes first, as by allocating zeros, or keep them out of the "
                  "result; a product with zero does not, since garbage can be a NaN"};
  }

  Sentences operator()(const Nan& bug) const {
    return {absl::StrCat(
        "this launch made a NaN from inputs that held none, and the NaN reached "
        "the host",
        bug.path_length == 0 ? "" : " through " + Count(bug.path_length, "launch", "launches"))};
  }

  Sentences operator()(const LocalOutOfBounds& bug) const {
    const std::string size = absl::StrCat(", which has ", Bytes(bug.bytes));
    std::string object;
    switch (bug.object) {
      using enum LocalObject;
      case kStack: object = " of the thread's local memory" + size; break;
      case kUnboundedStack: object = " from the end of the thread's local memory"; break;
      case kFrame: object = " of its function's stack frame" + size; break;
      case kVariable: object = absl::StrCat(" of the local variable ", bug.variable, size); break;
    }
    return {absl::StrCat(AtOffset(bug.access.address, 0), object,
                         bug.misaligned ? "; that is not a multiple of the access's size" : "")};
  }

  Sentences operator()(const SharedRace& bug) const {
    using enum SharedRace::Missing;
    const bool copy = bug.missing == kWaitForCopy;
    return {
        absl::StrCat(AtOffset(bug.address, bug.shared.begin), " of shared memory, nothing orders ",
                     ThreadOf(bug.access), " with the ",
                     copy ? "asynchronous copy" : Name(bug.other.operation), " by ",
                     ThreadOf(bug.other)),
        copy ? "wait for the copy's mbarrier; or let the copying thread wait for the copy's group, "
               "and then meet the other at a barrier"
             : absl::StrCat("put ", bug.missing == kWarpSync ? "__syncwarp()" : "__syncthreads()",
                            " between the two")};
  }

  Sentences operator()(const BarrierMisuse& bug) const {
    if (bug.fault) return OfFault(*bug.fault);
    return {
        absl::StrCat(ThreadOf(bug.barrier->at), " met ", ThreadOf(bug.other->at),
                     " at different barriers, and came to that thread's only after it had exited"),
        "take the barrier out of the branch or loop that only some threads of the block run"};
  }

  Sentences operator()(const DeviceAssert& bug) const { return OfFault(bug.fault); }

  Sentences operator()(const DeviceFault& bug) const { return OfFault(bug.fault); }

  Sentences operator()(const Leak& bug) const {
    const std::string noun = Noun(bug.allocation);
    const auto [allocations, bytes] = bug.leaked;
    return {absl::StrCat(Bytes(bytes), " in ", Count(allocations, noun, noun + "s"),
                         bytes == 1 ? " was" : " were", " never freed")};
  }
};

}  // namespace

Wording WordingOf(const Finding& finding) {
  std::string headline(Name(finding.kind()));
  if (const Access* access = finding.access();
      access != nullptr && access->operation != Operation::kFree)
    absl::StrAppend(&headline, " ", Name(access->operation), " of ", Bytes(access->bytes));
  auto [whereabouts, advice] = std::visit(Wordings{finding.actor}, finding.detail);
  return {absl::StrCat(headline, " on ", Device(finding.actor.device), ": ", whereabouts),
          std::move(advice)};
}

std::string Grouped(uint64_t number) {
  std::string digits = absl::StrCat(number);
  for (size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
}

std::string Count(uint64_t number, std::string_view one, std::string_view many) {
  return absl::StrCat(Grouped(number), " ", number == 1 ? one : many);
}

std::string Bytes(uint64_t number) { return Count(number, "byte", "bytes"); }

std::string Noun(const Allocation& allocation) {
  if (allocation.memory == Memory::kVariable) return "module variable";
  if (!allocation.tensor) return absl::StrCat(Name(allocation.memory), " allocation");
  const bool on_host =
      allocation.memory == Memory::kPinned || allocation.memory == Memory::kPageable;
  return on_host ? absl::StrCat(Name(allocation.memory), " tensor") : "tensor";
}

std::string Device(int ordinal) { return absl::StrCat("cuda:", ordinal); }

std::string StreamName(uint64_t handle) {
  return handle <= 2 ? "the default stream" : absl::StrCat("stream 0x", absl::Hex(handle));
}

std::string ArgumentName(const Argument& argument) {
  std::string name = absl::StrCat("argument ", argument.index);
  if (!argument.member_offset) return name;
  return absl::StrCat(name, " (the pointer at byte ", *argument.member_offset, ")");
}

std::string Named(const Allocation& allocation) {
  const std::string name = NameOf(allocation.name);
  return name.empty() ? "" : absl::StrCat(" named '", name, "'");
}

std::string Described(const Allocation& allocation, bool freed) {
  const std::string noun = (freed ? "freed " : "") + Noun(allocation);
  return absl::StrCat(noun.starts_with('i') ? "an " : "a ", noun, " of ", Bytes(allocation.bytes),
                      Named(allocation));
}

}  // namespace cushadow::report
