#include "launch/races/uploads.h"

#include <algorithm>
#include <cstring>

#include "launch/races/stream_races.h"
#include "shadow/pageable.h"

namespace cushadow::launch {
namespace {

bool Overlap(shadow::Range a, shadow::Range b) { return a.begin < b.end && b.begin < a.end; }

// All of a small source. Of a large one, its first bytes and pieces that are spread over the rest.
void EachSampled(shadow::Range source, auto visit) {
  constexpr uint64_t kFirst = 2048;
  constexpr uint64_t kPiece = 64;
  constexpr uint64_t kPieces = 32;
  const uint64_t bytes = source.end - source.begin;
  if (bytes <= kFirst + kPieces * kPiece) return visit(source.begin, bytes);
  visit(source.begin, kFirst);
  const uint64_t step = (bytes - kFirst) / kPieces;
  for (uint64_t i = kPieces; i-- > 0;) visit(source.end - (i * step + kPiece), kPiece);
}

// The program may be writing it meanwhile, which is the very bug.
[[gnu::no_sanitize("thread")]] std::string SampleOf(shadow::Range source) {
  std::string sample;
  EachSampled(source, [&](Address begin, uint64_t bytes) {
    sample.append(static_cast<const char*>(begin.pointer()), bytes);
  });
  return sample;
}

constexpr std::string_view kHostWrite = "a write by the host";

// With the first runs of bytes in which two samples differ.
Evidence ChangesIn(shadow::Range source, std::string_view before, std::string_view now) {
  constexpr size_t kMostRuns = 256;
  Evidence write;
  size_t sampled = 0;
  EachSampled(source, [&](Address begin, uint64_t bytes) {
    for (uint64_t at = 0; at < bytes && write.sides.size() < kMostRuns; ++at) {
      const uint64_t first = at;
      while (at < bytes && before[sampled + at] != now[sampled + at]) ++at;
      if (at != first) write.AddSide({begin + first, begin + at}, true);
    }
    sampled += bytes;
  });
  return write;
}

}  // namespace

std::optional<report::Finding> Uploads::Compare(const Upload& upload) {
  // Memory that was only registered is the program's to unmap.
  if (shadow::Order().WasSignalled(upload.mark) ||
      (!upload.allocation.tensor && (shadow::IsSurelyUnreadable(upload.source.begin) ||
                                     shadow::IsSurelyUnreadable(upload.source.end - 1))))
    return std::nullopt;
  const std::string now = SampleOf(upload.source);
  if (now == upload.sample) return std::nullopt;
  // cuSOLVER sends parts of its workspace that it will not use, and goes on working in them.
  const report::StackId here = report::CaptureStack();
  if (report::IsOfNvidiaLibrary(upload.work.queued_at) && report::IsOfNvidiaLibrary(here))
    return std::nullopt;
  Evidence write = ChangesIn(upload.source, upload.sample, now);
  write.work = {.call = kHostWrite, .queued_at = here};
  if (upload.work.kernel) {
    TheStreamRaces().NoteHostWrite(upload.mark, upload.allocation, std::move(write));
    return std::nullopt;
  }
  const Address changed = write.sides.front().runs.hull().begin;
  return report::Finding{
      ActorOf(upload.work),
      report::StreamRace{.allocation = upload.allocation,
                         .stream = report::StreamHandle{upload.work.stream},
                         .between = report::StreamRace::Between::kHostAndCopy,
                         .access = {{report::Operation::kRead, upload.source.begin,
                                     upload.source.end - upload.source.begin}},
                         .other = {{.actor = ActorOf(write.work),
                                    .access = {report::Operation::kWrite, changed, 1}}},
                         .address = changed},
      upload.scope};
}

Uploads::Findings Uploads::End(absl::FunctionRef<bool(const Upload&)> ends) {
  Findings findings;
  std::erase_if(uploads_, [&](const Upload& upload) {
    if (!ends(upload)) return false;
    if (std::optional<report::Finding> finding = Compare(upload))
      findings.push_back(*std::move(finding));
    return true;
  });
  return findings;
}

bool Uploads::MayBeWritten(shadow::Range range) {
  shadow::Order().DropEnded(writers_of_any_);
  std::erase_if(writers_, [](Writer& writer) {
    shadow::Order().DropEnded(writer.point);
    return writer.point.empty();
  });
  return !writers_of_any_.empty() || std::ranges::any_of(writers_, [&](const Writer& writer) {
    return Overlap(writer.range, range);
  });
}

Uploads::Findings Uploads::Add(shadow::Range source, const report::Allocation& allocation,
                               const Evidence& copy) {
  constexpr size_t kMostUploads = 256;
  any_ = true;
  const Lock lock(mutex_);
  // A buffer that is sent again is usually filled again first. Its new upload ends no sooner.
  const Order::Tick oldest = uploads_.size() >= kMostUploads ? uploads_.front().mark.tick : 0;
  Findings findings = End([&](const Upload& each) {
    return (each.source == source && each.mark.timeline == copy.mark.timeline) ||
           each.mark.tick == oldest;
  });
  if (!MayBeWritten(source) && !shadow::Order().IsFinished(copy.mark))
    uploads_.push_back({source, allocation, copy.work, copy.scope, copy.mark, SampleOf(source)});
  return findings;
}

Uploads::Findings Uploads::NoteWriter(const Order::Clock& point,
                                      std::optional<shadow::Range> range) {
  constexpr size_t kMostWriters = 64;
  const Lock lock(mutex_);
  if (range && writers_.size() == kMostWriters) MayBeWritten(*range);
  if (range && writers_.size() < kMostWriters) {
    writers_.push_back({*range, point});
  } else {
    shadow::Order().Add(writers_of_any_, point);
  }
  return End([&](const Upload& each) { return !range || Overlap(each.source, *range); });
}

Uploads::Findings Uploads::BeforeFree(shadow::Range range) {
  if (!any()) return {};
  const Lock lock(mutex_);
  return End([&](const Upload& each) { return Overlap(each.source, range); });
}

Uploads::Findings Uploads::Conclude(bool all) {
  if (!any()) return {};
  const Lock lock(mutex_);
  return End([&](const Upload& each) { return all || shadow::Order().IsFinished(each.mark); });
}

}  // namespace cushadow::launch
