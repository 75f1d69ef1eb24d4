#include "report/text.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "report/notice.h"
#include "report/symbols.h"

namespace cushadow::report {
namespace {

constexpr size_t kMaxFoldedFrames = 8;
constexpr size_t kMaxUncheckedLines = 5;
constexpr size_t kMaxNameLength = 160;

std::string Grouped(uint64_t number) {
  std::string digits = absl::StrCat(number);
  for (size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, 1, ',');
  return digits;
}

std::string Count(uint64_t number, std::string_view one, std::string_view many) {
  return absl::StrCat(Grouped(number), " ", number == 1 ? one : many);
}

std::string Bytes(uint64_t number) { return Count(number, "byte", "bytes"); }

std::string Shortened(std::string_view name) {
  if (name.size() <= kMaxNameLength) return Printable(name);
  size_t length = kMaxNameLength;
  while (length > 0 && (name[length] & 0xc0) == 0x80) --length;  // Not inside a UTF-8 character.
  return Printable(name.substr(0, length)) + "...";
}

bool InFramework(const Frame& frame) {
  const std::string& path = frame.IsPython() ? frame.file : frame.module;
  for (const char* folder : {"/site-packages/", "/dist-packages/", "/lib/python3."}) {
    if (absl::StrContains(path, folder)) return true;
  }
  if (frame.IsPython()) return path.starts_with("<frozen ");
  for (const char* library : {"libc.", "libpthread.", "libstdc++.", "libffi.", "libcuda"}) {
    if (BaseName(path).starts_with(library)) return true;
  }
  // The static CUDA runtime and nvcc's launch stubs are part of the program's own file.
  for (const char* prefix : {"libcudart_static", "__cuda", "__device_stub", "_start"}) {
    if (frame.function.starts_with(prefix)) return true;
  }
  return frame.function.starts_with("cuda") && absl::ascii_isupper(frame.function[4]);
}

std::string Location(const Frame& frame) {
  if (!frame.IsPython())
    return Printable(absl::StrFormat("%s+%#x", BaseName(frame.module), frame.offset));
  std::error_code ignored;
  const std::string here = std::filesystem::current_path(ignored).string() + "/";
  const std::string_view file =
      here.size() > 1 ? absl::StripPrefix(frame.file, here) : std::string_view(frame.file);
  return Printable(absl::StrCat(file, ":", frame.line));
}

std::string SourceLine(const Frame& frame) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(frame.file, ignored)) return "";
  const absl::StatusOr<std::string> source = ReadFile(frame.file);
  if (!source.ok()) return "";
  int number = 0;
  for (const std::string_view line : absl::StrSplit(*source, '\n')) {
    if (++number == frame.line) return Shortened(absl::StripAsciiWhitespace(line));
  }
  return "";
}

// The program's own frames; if there are none, the Python ones; failing that, all.
Stack Folded(const Stack& stack) {
  Stack kept;
  std::ranges::remove_copy_if(stack, std::back_inserter(kept), InFramework);
  if (kept.empty()) std::ranges::copy_if(stack, std::back_inserter(kept), &Frame::IsPython);
  return kept.empty() ? stack : kept;
}

std::string Noun(const Allocation& allocation) {
  if (allocation.tensor) return "tensor";
  if (allocation.memory == Memory::kVariable) return "module variable";
  return absl::StrCat(Name(allocation.memory), " allocation");
}

std::string Subject(const Finding& finding) {
  std::string subject;
  if (finding.argument) {
    subject = absl::StrCat("argument ", finding.argument->index);
    if (finding.argument->member_offset) {
      absl::StrAppend(&subject, " (the pointer at byte ", *finding.argument->member_offset, ")");
    }
  }
  if (!finding.allocation) return subject;
  const std::string noun =
      (finding.kind == Kind::kUseAfterFree ? "freed " : "") + Noun(*finding.allocation);
  return absl::StrCat(subject, subject.empty() ? "" : ", ", noun.starts_with('i') ? "an " : "a ",
                      noun, " of ", Bytes(finding.allocation->bytes));
}

std::string Headline(const Finding& finding) {
  const Access& access = finding.access;
  return absl::StrCat(Name(finding.kind), " ", Name(access.operation), " of ", Bytes(access.bytes),
                      " on cuda:", access.device);
}

std::string Whereabouts(const Finding& finding) {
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
    return absl::StrCat("address 0x", absl::Hex(address),
                        subject.empty() ? "" : ", from " + subject + ",", " is ", place);
  }
  const Allocation& allocation = *finding.allocation;
  if (address < allocation.begin) {
    return absl::StrCat(Bytes(allocation.begin - address), " before the start of ", subject);
  }
  if (address >= allocation.end()) {
    return absl::StrCat(Bytes(address - allocation.end()), " past the end of ", subject);
  }
  if (finding.kind == Kind::kOutOfBounds) {
    return absl::StrCat("the access reaches ",
                        Bytes(address + finding.access.bytes - allocation.end()),
                        " past the end of ", subject);
  }
  return absl::StrCat(Bytes(address - allocation.begin), " into ", subject);
}

}  // namespace

std::string Message(const Finding& finding) {
  return absl::StrCat(Headline(finding), ": ", Whereabouts(finding));
}

std::string StackText(const Stack& stack, bool full) {
  const Stack frames = full ? stack : Folded(stack);
  const size_t shown = full ? frames.size() : std::min(frames.size(), kMaxFoldedFrames);
  std::string text;
  for (size_t i = 0; i < shown; ++i) {
    const Frame& frame = frames[i];
    absl::StrAppend(&text, "  #", i, " ", Location(frame), " in ", Shortened(frame.function), "\n");
    if (const std::string line = SourceLine(frame); !line.empty()) {
      absl::StrAppend(&text, "       ", line, "\n");
    }
  }
  if (shown < frames.size()) {
    absl::StrAppend(&text, "  and ", frames.size() - shown, " more; --full-stacks shows all\n");
  }
  return frames.empty() ? "  (not recorded)\n" : text;
}

std::string FindingText(const Finding& finding, int pid, bool full_stacks) {
  const Frame& source = finding.access.source;
  const std::string place = source.IsPython() ? absl::StrCat(" (", Location(source), ")") : "";
  std::string text =
      absl::StrFormat("==%d==ERROR: cushadow: %s\n  kernel %s, block (%s), thread (%s)\n  %s\n",
                      pid, Headline(finding), Shortened(finding.kernel) + place,
                      absl::StrJoin(finding.access.block, ","),
                      absl::StrJoin(finding.access.thread, ","), Whereabouts(finding));
  if (finding.neighbour) {
    absl::StrAppend(&text, "  the address belongs to another ", Noun(*finding.neighbour));
    const Stack stack = Folded(ResolveStack(finding.neighbour->allocated_at));
    if (!stack.empty()) absl::StrAppend(&text, ", allocated at ", Location(stack.front()));
    text += '\n';
  }
  const auto append_stack = [&](std::string_view title, StackId id) {
    absl::StrAppend(&text, title, ":\n", StackText(ResolveStack(id), full_stacks));
  };
  const bool replayed = finding.captured_at != StackId::kNone;
  append_stack(replayed ? "replayed at" : "launched at", finding.launched_at);
  if (replayed) append_stack("captured at", finding.captured_at);
  if (finding.forward_at != StackId::kNone)
    append_stack("in the backward pass of", finding.forward_at);
  if (finding.allocation) {
    const Allocation& allocation = *finding.allocation;
    if (finding.kind == Kind::kUseAfterFree) append_stack("freed at", allocation.freed_at);
    if (allocation.memory != Memory::kVariable)
      append_stack("allocated at", allocation.allocated_at);
  }
  return text;
}

std::string SummaryText(const Summary& summary) {
  std::string text;
  const size_t shown = std::min(summary.unchecked.size(), kMaxUncheckedLines);
  for (size_t i = 0; i < shown; ++i) {
    const UncheckedKernel& row = summary.unchecked[i];
    absl::StrAppend(&text, "unchecked: ", Count(row.launches, "launch", "launches"), " of ",
                    Shortened(row.kernel), ": ", Printable(row.reason), "\n");
  }
  if (shown < summary.unchecked.size()) {
    absl::StrAppend(&text, "unchecked: ", summary.unchecked.size() - shown,
                    " more; --json lists all\n");
  }
  absl::StrAppend(&text, "SUMMARY: cushadow: ", Count(summary.findings, "finding", "findings"),
                  "; ", Grouped(summary.checked_launches), " of ", Grouped(summary.launches),
                  " launches checked", summary.incomplete ? "; incomplete" : "", "\n");
  return text;
}

}  // namespace cushadow::report
