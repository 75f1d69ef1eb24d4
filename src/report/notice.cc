#include "report/notice.h"

#include <unistd.h>

#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/per_process.h"

namespace cushadow::report {
namespace {

struct Printed {
  std::mutex mutex;
  absl::flat_hash_set<std::string> texts;
};

}  // namespace

void Notice(std::string_view text) {
  auto& printed = PerProcess<Printed>();
  const std::lock_guard lock(printed.mutex);
  if (!printed.texts.emplace(text).second) return;
  WriteAll(STDERR_FILENO,
           absl::StrCat("==", getpid(), "==WARNING: cushadow: ", Printable(text), "\n"));
}

void Note(std::string_view text) {
  WriteAll(STDERR_FILENO, absl::StrCat("==", getpid(), "==NOTE: cushadow: ", text, "\n"));
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (const char c : text) {
    if (absl::ascii_iscntrl(c) && c != '\t') {
      absl::StrAppendFormat(&printable, "\\x%02x", c);
    } else {
      printable += c;
    }
  }
  return printable;
}

}  // namespace cushadow::report
