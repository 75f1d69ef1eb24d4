#include "report/text.h"

#include <algorithm>
#include <filesystem>
#include <map>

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

std::string TitledStack(std::string_view title, StackId id, bool full) {
  return id == StackId::kNone ? "" : absl::StrCat(title, ":\n", StackText(ResolveStack(id), full));
}

// Of a Finding or a Launch.
std::string Origins(const auto& work, bool full) {
  const char* deed = work.kernel.empty() ? "called at" : "launched at";
  if (work.captured_at != StackId::kNone) deed = "replayed at";
  return absl::StrCat(TitledStack(deed, work.launched_at, full),
                      TitledStack("captured at", work.captured_at, full),
                      TitledStack("in the backward pass of", work.forward_at, full));
}

std::string LaunchText(const Launch& launch, bool full_stacks) {
  constexpr size_t kMaxTensors = 8;
  std::string text = absl::StrCat("  kernel ", Shortened(Demangle(launch.kernel)), ", on ",
                                  StreamName(launch.stream), " of ", Device(launch.device),
                                  launch.checked ? "" : ", unchecked", "\n");
  const size_t shown = std::min(launch.tensors.size(), kMaxTensors);
  for (const auto& [argument, tensor] : std::span(launch.tensors).first(shown)) {
    absl::StrAppend(&text, "    ", ArgumentName(argument), ": ",
                    Described(tensor, tensor.freed_at != StackId::kNone), ", allocated at ",
                    OwnLocation(tensor.allocated_at), "\n");
  }
  if (shown < launch.tensors.size())
    absl::StrAppend(&text, "    and ", launch.tensors.size() - shown, " more; --json lists all\n");
  return text + Origins(launch, full_stacks);
}

std::string HealthText(const Health& health) {
  std::vector<std::string> facts;
  if (health.xids)
    facts.push_back(health.xids->empty() ? "no Xid" : "Xid " + absl::StrJoin(*health.xids, ", "));
  if (health.corrected_errors && health.uncorrected_errors) {
    facts.push_back(absl::StrCat(Grouped(*health.corrected_errors), " corrected and ",
                                 Grouped(*health.uncorrected_errors), " uncorrected ECC errors"));
  }
  return absl::StrCat("NVML reports ", facts.empty() ? "nothing" : absl::StrJoin(facts, "; "),
                      "\n");
}

std::string FaultText(const Finding& finding, bool full_stacks) {
  const Fault& fault = *finding.fault;
  std::string text = absl::StrCat("  ", Whereabouts(finding), "\n");
  for (size_t i = 0; i < fault.candidates.size(); ++i) {
    if (fault.candidates.size() > 1) absl::StrAppend(&text, "candidate ", i + 1, ":\n");
    text += LaunchText(fault.candidates[i], full_stacks);
  }
  if (!fault.advice.empty()) absl::StrAppend(&text, fault.advice, "\n");
  if (!fault.command.empty()) {
    absl::StrAppend(&text, "to check just ", fault.candidates.size() > 1 ? "these" : "this",
                    ", run:\n  ", Printable(fault.command), "\n");
  }
  return finding.kind == Kind::kDeviceFault ? text + HealthText(fault.health) : text;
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
  std::string text = absl::StrFormat("==%d==ERROR: cushadow: %s\n", pid, Headline(finding));
  if (finding.fault) return text + FaultText(finding, full_stacks);
  absl::StrAppend(&text, "  ", Actor(finding), "\n  ", Whereabouts(finding), "\n");
  if (const std::optional<Allocation>& other = finding.neighbour) {
    absl::StrAppend(&text, "  the address belongs to another ", Noun(*other));
    if (other->allocated_at != StackId::kNone)
      absl::StrAppend(&text, ", allocated at ", OwnLocation(other->allocated_at));
    text += '\n';
  }
  if (finding.mismatch || finding.race)
    absl::StrAppend(&text, "  to mend it: ", Advice(finding), "\n");
  const auto append_stack = [&](std::string_view title, StackId id) {
    text += TitledStack(title, id, full_stacks);
  };
  text += Origins(finding, full_stacks);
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

std::string UnfinishedText(std::span<const Launch> launches, uint64_t more, int pid,
                           bool full_stacks) {
  constexpr size_t kMaxQueuedLines = 8;
  std::string text = absl::StrFormat("==%d==NOTE: cushadow: %s not finished\n", pid,
                                     Count(launches.size() + more, "launch has", "launches have"));
  size_t queued = 0;
  for (const Launch& launch : launches) {
    if (launch.state != Launch::State::kQueued) {
      absl::StrAppend(&text,
                      launch.state == Launch::State::kBegan ? "the last to begin on its stream"
                                                            : "possibly running",
                      ":\n", LaunchText(launch, full_stacks));
    } else if (++queued > kMaxQueuedLines) {
      ++more;
    } else {
      const StackId origin =
          launch.forward_at != StackId::kNone ? launch.forward_at : launch.launched_at;
      absl::StrAppend(&text, "queued: ", Shortened(Demangle(launch.kernel)), ", from ",
                      OwnLocation(origin), "\n");
    }
  }
  return more == 0 ? text : absl::StrCat(text, "queued: ", Grouped(more), " more\n");
}

std::string SummaryText(const Summary& summary) {
  std::string text;
  std::map<std::string, uint64_t> left_out;  // By reason.
  size_t rows = 0;
  for (const UncheckedKernel& row : summary.unchecked) {
    if (row.by_choice) {
      left_out[row.reason] += row.launches;
    } else if (++rows <= kMaxUncheckedLines) {
      absl::StrAppend(&text, "unchecked: ", Count(row.launches, "launch", "launches"), " of ",
                      Shortened(row.kernel), ": ", Printable(row.reason), "\n");
    }
  }
  if (rows > kMaxUncheckedLines)
    absl::StrAppend(&text, "unchecked: ", rows - kMaxUncheckedLines, " more; --json lists all\n");
  for (const auto& [reason, launches] : left_out)
    absl::StrAppend(&text, "unchecked: ", Count(launches, "launch", "launches"), ": ", reason,
                    "\n");
  absl::StrAppend(&text, "SUMMARY: cushadow: ", Count(summary.findings, "finding", "findings"),
                  "; ", Grouped(summary.checked_launches), " of ", Grouped(summary.launches),
                  " launches checked", summary.incomplete ? "; incomplete" : "", "\n");
  return text;
}

}  // namespace cushadow::report
