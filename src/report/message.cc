#include "report/message.h"

#include "absl/strings/str_cat.h"

namespace cushadow::report {
namespace {

using Cause = DeviceMismatch::Cause;

bool IsFreed(const Finding& finding) {
  return finding.kind == Kind::kUseAfterFree || finding.allocation->freed_at != StackId::kNone;
}

std::string Subject(const Finding& finding) {
  std::string subject = finding.argument ? ArgumentName(*finding.argument) : "";
  if (!finding.allocation) return subject;
  return absl::StrCat(subject, subject.empty() ? "" : ", ",
                      Described(*finding.allocation, IsFreed(finding)));
}

std::string Culprit(const Fault& fault) {
  const uint64_t count = fault.candidates.size() + fault.more_candidates;
  std::string where = absl::StrCat("in one of ", Grouped(count), " launches");
  if (count <= 1) where = count == 0 ? "in no launch that cushadow saw" : "in this launch";
  return absl::StrCat(fault.description, " (", fault.error, ") ", where);
}

std::string Mismatch(const Finding& finding) {
  const std::string here = Device(finding.access.device);
  const Cause cause = finding.mismatch->cause;
  if (cause == Cause::kReadOnly) return absl::StrCat("is mapped read-only for ", here);
  return absl::StrCat("is on ", Device(finding.allocation->device),
                      cause == Cause::kNoGuard ? " like all of the kernel's memory, but it ran on "
                                               : " and is not mapped for ",
                      here);
}

}  // namespace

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

std::string_view Meaning(Kind kind) {
  constexpr std::array<std::string_view, kKindNames.size()> kMeanings = {
      "An access leaves the tensor or allocation that its pointer came from.",
      "An access is in a freed tensor or allocation.",
      "An access is in no allocation.",
      "A kernel accesses pageable host memory.",
      "An access is not at a multiple of its size.",
      "An access is past the end of the block's shared memory.",
      "A device uses memory that is not mapped for it, or a launch lacks a device guard.",
      "A copy or memset leaves its tensor or allocation.",
      "A free is repeated, or of an address that it may not free.",
      "Freed memory is handed out again while a use of it may be unfinished.",
      "An assertion failed in a kernel.",
      "The GPU faulted, and no checked access explains it.",
      "An allocation outlived its context."};
  return kMeanings[static_cast<int>(kind)];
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

std::string Described(const Allocation& allocation, bool freed) {
  const std::string noun = (freed ? "freed " : "") + Noun(allocation);
  return absl::StrCat(noun.starts_with('i') ? "an " : "a ", noun, " of ", Bytes(allocation.bytes));
}

std::string Headline(const Finding& finding) {
  const Access& access = finding.access;
  const bool sized = finding.HasAccess() && access.operation != Operation::kFree;
  return absl::StrCat(
      Name(finding.kind),
      sized ? absl::StrCat(" ", Name(access.operation), " of ", Bytes(access.bytes)) : "", " on ",
      Device(access.device));
}

std::string Whereabouts(const Finding& finding) {
  if (finding.fault) return Culprit(*finding.fault);
  if (const std::optional<Leak>& leak = finding.leak) {
    const std::string noun = Noun(*finding.allocation);
    return absl::StrCat(Bytes(leak->bytes), " in ", Count(leak->allocations, noun, noun + "s"),
                        leak->bytes == 1 ? " was" : " were", " never freed");
  }
  const uint64_t address = finding.access.address;
  if (const std::optional<SharedMemory>& shared = finding.shared) {
    // An address is 24 bits wide, so one in the upper half stands for a negative offset.
    const int64_t offset = static_cast<int32_t>((address - shared->begin) << 8) >> 8;
    return absl::StrCat("at offset ", offset < 0 ? "-" : "", Grouped(std::abs(offset)),
                        " of shared memory; the block has ", Bytes(shared->static_bytes),
                        " static and ", Grouped(shared->dynamic_bytes), " dynamic");
  }
  const std::string subject = Subject(finding);
  if (!finding.allocation) {
    std::string_view place = "in no allocation";
    if (finding.kind == Kind::kHostPointer) place = "in pageable host memory";
    if (finding.kind == Kind::kMisaligned) place = "not a multiple of the access's size";
    if (finding.kind == Kind::kInvalidCopy) place = "not the start of that much memory of its kind";
    return absl::StrCat("address 0x", absl::Hex(address),
                        subject.empty() ? "" : ", from " + subject + ",", " is ", place);
  }
  const Allocation& allocation = *finding.allocation;
  if (finding.race) {
    return absl::StrCat("the memory of ", subject, " was handed out again, and this use on ",
                        StreamName(finding.race->stream), " is not ordered before that");
  }
  if (finding.mismatch) return absl::StrCat(subject, ", ", Mismatch(finding));
  if (finding.kind == Kind::kInvalidFree && address == allocation.begin) {
    return subject + (IsFreed(finding) ? " is freed again" : " cannot be freed by this call");
  }
  if (address < allocation.begin) {
    return absl::StrCat(Bytes(allocation.begin - address), " before the start of ", subject);
  }
  if (address >= allocation.end()) {
    return absl::StrCat(Bytes(address - allocation.end()), " past the end of ", subject);
  }
  if (finding.kind == Kind::kOutOfBounds || finding.kind == Kind::kInvalidCopy) {
    return absl::StrCat("the access reaches ",
                        Bytes(finding.access.bytes - (allocation.end() - address)),
                        " past the end of ", subject);
  }
  return absl::StrCat(Bytes(address - allocation.begin), " into ", subject);
}

std::string Message(const Finding& finding) {
  return absl::StrCat(Headline(finding), ": ", Whereabouts(finding));
}

std::string Advice(const Finding& finding) {
  const Allocation& allocation = *finding.allocation;
  if (finding.race) {
    if (allocation.memory == Memory::kPinned)
      return "keep the buffer until an event or a synchronisation shows that this use has finished";
    return "make the allocating stream wait for this one before the free, or call PyTorch's "
           "record_stream";
  }
  const std::string here = Device(finding.access.device);
  if (finding.mismatch->cause == Cause::kNoGuard) {
    return absl::StrCat("make ", Device(allocation.device),
                        " current around the launch, with a device guard or cudaSetDevice");
  }
  if (finding.mismatch->cause == Cause::kReadOnly) return "map it for writing too";
  if (allocation.memory == Memory::kVirtual)
    return absl::StrCat("give ", here, " access with cuMemSetAccess");
  return absl::StrCat(
      "move it to ", here, ", keeping a copy for each device if it is cached, or ",
      allocation.memory == Memory::kPooled ? "call cudaMemPoolSetAccess" : "enable peer access");
}

}  // namespace cushadow::report
