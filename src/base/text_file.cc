#include "base/text_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/unicode.h"

namespace cushadow {
namespace {

constexpr size_t kPieceBytes = 1 << 16;
constexpr size_t kMaxLineBytes = 64 << 20;

// Takes all whole characters from the front of `bytes`.
std::string TakeUtf16(std::string& bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  size_t at = 0;
  for (; at + 2 <= bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0xd800 >> 10) {
      if (at + 4 > bytes.size()) break;
      if (unit(at + 2) >> 10 == 0xdc00 >> 10) {
        at += 2;
        code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
      }
    }
    AppendUtf8(code, text);
  }
  bytes.erase(0, at);
  return text;
}

// Files that were joined have a mark at the start of each part.
std::string_view Trimmed(std::string_view line) {
  for (size_t size = 0; std::exchange(size, line.size()) != line.size();) {
    line = absl::StripAsciiWhitespace(line);
    for (const std::string_view blank : {"\ufeff", "\u00a0"})
      line = absl::StripSuffix(absl::StripPrefix(line, blank), blank);
  }
  return line;
}

class Splitter {
 public:
  explicit Splitter(LineVisitor visit) : visit_(visit) {}

  size_t pending() const { return line_.size(); }

  absl::Status Add(std::string_view text) {
    while (!text.empty()) {
      if (std::exchange(after_return_, false) && absl::ConsumePrefix(&text, "\n")) continue;
      const std::string_view to_feed = text.substr(0, text.find('\n'));
      const std::string_view piece = to_feed.substr(0, to_feed.find('\r'));
      line_ += piece;
      if (piece.size() == text.size()) break;
      after_return_ = text[piece.size()] == '\r';
      text.remove_prefix(piece.size() + 1);
      CUSHADOW_RETURN_IF_ERROR(EndLine());
    }
    return absl::OkStatus();
  }

  absl::Status EndLine() {
    ++number_;
    const std::string_view line = Trimmed(line_);
    absl::Status status = line.empty() ? absl::OkStatus() : visit_(number_, line);
    line_.clear();
    return status;
  }

 private:
  const LineVisitor visit_;
  std::string line_;
  uint64_t number_ = 0;
  bool after_return_ = false;
};

}  // namespace

absl::Status ForEachLine(const std::string& path, LineVisitor visit) {
  const auto failure = [&](std::string_view why) {
    return absl::UnavailableError(absl::StrCat("cannot read ", path, ": ", why));
  };
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return failure(strerror(errno));
  const absl::Cleanup close_file = [&] { close(file); };
  Splitter splitter(visit);
  std::string piece(kPieceBytes, '\0');
  std::string bytes;
  std::string mark;
  while (const ssize_t count = read(file, piece.data(), piece.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return failure(strerror(errno));
    bytes.append(piece, 0, count);
    if (mark.size() < 2) mark = bytes.substr(0, 2);
    if (mark.size() < 2) continue;
    const bool big_endian = mark == "\xfe\xff";
    CUSHADOW_RETURN_IF_ERROR(splitter.Add(big_endian || mark == "\xff\xfe"
                                              ? TakeUtf16(bytes, big_endian)
                                              : std::exchange(bytes, "")));
    if (splitter.pending() > kMaxLineBytes) return failure("it has a line of more than 64 MiB");
  }
  CUSHADOW_RETURN_IF_ERROR(splitter.Add(bytes));
  return splitter.EndLine();
}

}  // namespace cushadow
