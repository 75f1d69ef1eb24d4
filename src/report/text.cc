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
#include "report/message.h"
#include "report/notice.h"
#include "report/symbols.h"

namespace cushadow::report {
namespace {

constexpr size_t kMaxFoldedFrames = 8;
constexpr size_t kMaxUncheckedLines = 5;
constexpr size_t kMaxNameLength = 160;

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

std::string Actor(const Finding& finding) {
  if (finding.kernel.empty()) return "in " + finding.call;
  const Access& access = finding.access;
  std::string text = "kernel " + Shortened(finding.kernel);
  if (access.source.IsPython()) absl::StrAppend(&text, " (", Location(access.source), ")");
  if (finding.race) return text;
  return absl::StrCat(text, ", block (", absl::StrJoin(access.block, ","), "), thread (",
                      absl::StrJoin(access.thread, ","), ")");
}

}  // namespace

std::string OwnLocation(StackId id) {
  const Stack stack = Folded(ResolveStack(id));
  return stack.empty() ? "an unknown place" : Location(stack.front());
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
  std::string text = absl::StrFormat("==%d==ERROR: cushadow: %s\n  %s\n  %s\n", pid,
                                     Headline(finding), Actor(finding), Whereabouts(finding));
  if (const std::optional<Allocation>& other = finding.neighbour) {
    absl::StrAppend(&text, "  the address belongs to another ", Noun(*other));
    if (other->allocated_at != StackId::kNone)
      absl::StrAppend(&text, ", allocated at ", OwnLocation(other->allocated_at));
    text += '\n';
  }
  if (finding.mismatch || finding.race)
    absl::StrAppend(&text, "  to mend it: ", Advice(finding), "\n");
  const auto append_stack = [&](std::string_view title, StackId id) {
    if (id != StackId::kNone)
      absl::StrAppend(&text, title, ":\n", StackText(ResolveStack(id), full_stacks));
  };
  const char* const deed = finding.kernel.empty() ? "called at" : "launched at";
  append_stack(finding.captured_at != StackId::kNone ? "replayed at" : deed, finding.launched_at);
  append_stack("captured at", finding.captured_at);
  append_stack("in the backward pass of", finding.forward_at);
  if (finding.mismatch) {
    append_stack("the thread last switched its device at", finding.mismatch->switched_at);
    if (finding.mismatch->switched_at == StackId::kNone)
      text += "the thread never switched its device\n";
  }
  if (finding.race) append_stack("handed out again at", finding.race->reissued_at);
  if (finding.allocation) {
    append_stack("freed at", finding.allocation->freed_at);
    append_stack("allocated at", finding.allocation->allocated_at);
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
