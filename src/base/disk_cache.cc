#include "base/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/digest.h"
#include "base/files.h"

namespace cushadow {
namespace {

namespace fs = std::filesystem;

// An entry is named by its key's digest and this. One that is being written has more after it.
constexpr std::string_view kSuffix = ".entry";

std::string NameOf(std::string_view key) { return absl::StrCat(Digest(key), kSuffix); }

// An entry begins with this, so that it cannot pass for another.
std::string SealOf(std::string_view key, std::string_view value) {
  return Digest(absl::StrCat(key, Digest(value)));
}

}  // namespace

DiskCache::DiskCache(fs::path folder, uint64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes) {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(folder_.parent_path(), ignored);
  mkdir(folder_.c_str(), S_IRWXU);
  struct stat status {};
  if (stat(folder_.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return;
  shared_with_others_ = (status.st_uid != geteuid() && status.st_uid != 0) ||
                        (status.st_mode & (S_IWGRP | S_IWOTH)) != 0;
  usable_ = !shared_with_others_;
}

std::optional<std::string> DiskCache::Find(std::string_view key) const {
  const fs::path path = folder_ / NameOf(key);
  struct stat status {};
  if (!usable_ || lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      static_cast<uint64_t>(status.st_size) > max_bytes_)
    return std::nullopt;
  std::string content = ReadFile(path).value_or("");
  const std::string seal = content.substr(0, kDigestLength);
  if (seal != SealOf(key, content.erase(0, kDigestLength))) return std::nullopt;
  constexpr time_t kHour = 3600;
  if (time(nullptr) - status.st_mtime > kHour) utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return content;
}

void DiskCache::MakeRoom(uint64_t room) const {
  std::vector<std::tuple<time_t, long, uint64_t, fs::path>> entries;
  uint64_t total = room;
  std::error_code error;
  for (fs::directory_iterator each(folder_, error); each != fs::end(each); each.increment(error)) {
    const std::string name = each->path().filename();
    struct stat status {};
    if (name.find(kSuffix) != kDigestLength || lstat(each->path().c_str(), &status) != 0) continue;
    entries.emplace_back(status.st_mtime, status.st_mtim.tv_nsec, status.st_size, each->path());
    total += status.st_size;
  }
  std::ranges::sort(entries);
  for (const auto& [seconds, nanoseconds, bytes, path] : entries) {
    if (total <= max_bytes_) break;
    unlink(path.c_str());
    total -= bytes;
  }
}

void DiskCache::Store(std::string_view key, std::string_view value) {
  const uint64_t bytes = kDigestLength + value.size();
  if (!usable_ || bytes > max_bytes_) return;
  const fs::path path = folder_ / NameOf(key);
  std::string draft = path.string() + "XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  if (bytes > room_) MakeRoom(room_ = std::max(bytes, max_bytes_ / 16));
  room_ -= bytes;
  const bool written = WriteAll(file, SealOf(key, value)) && WriteAll(file, value);
  if (close(file) != 0 || !written || rename(draft.c_str(), path.c_str()) != 0)
    unlink(draft.c_str());
}

}  // namespace cushadow
