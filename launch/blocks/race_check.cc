#include "launch/blocks/race_check.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "launch/blocks/thread_order.h"

namespace cushadow::launch {
namespace {

using Kind = sass::BlockEvent::Kind;
using Moments = std::vector<Moment>;

constexpr size_t kMostUsesOfCell = 2048;  // Forgetting a use can only lose a finding.

// As many bytes as the trace's narrowest access, up to a word.
struct Cell {
  std::optional<uint32_t> value;
  Moments writes;  // Each gave it that value, or may have.
  // They are of different kinds, and so hardly repeat each other. Otherwise to be after one of them
  // is enough.
  bool mixed = false;
  Moments reads;  // Since the first of those, like the next.
  Moments atomics;
};

class RaceCheck {
 public:
  RaceCheck(const BlockTrace& trace, uint32_t limit, bool lockstep)
      : trace_(trace), lockstep_(lockstep), order_(trace), paired_(trace.sites.size()) {
    Survey();
    cells_.resize(limit / cell_bytes_);
  }

  RaceVerdict Run() && {
    for (now_ = 0; now_ < trace_.records.size() && !verdict_.race; ++now_) {
      order_.Advance(now_);
      thread_ = trace_.ThreadAt(now_);
      const sass::BlockEvent& event = trace_.EventAt(now_);
      if (event.kind == Kind::kFence) fenced_at_ = now_;
      if (trace_.IsOwnAccessAt(now_) &&
          (event.matrix_rows == 0 || thread_ % kWarpThreads < event.matrix_rows))
        Access(event);
    }
    return verdict_;
  }

 private:
  // A loop of compare-and-swap begins with a plain load, and so does an atomic minimum that is
  // skipped where it would change nothing.
  void Survey() {
    std::vector<std::optional<Moment>> last(trace_.threads());
    for (Moment now = 0; now < trace_.records.size(); ++now) {
      const sass::BlockEvent& event = trace_.EventAt(now);
      if (!event.IsAccess()) continue;
      cell_bytes_ = std::min<uint32_t>(cell_bytes_, event.bytes);
      const std::optional<Moment> before = std::exchange(last[trace_.ThreadAt(now)], now);
      if (event.kind == Kind::kAtomic && before && trace_.EventAt(*before).kind == Kind::kLoad &&
          trace_.AddressAt(*before) / 4 == trace_.AddressAt(now) / 4)
        paired_[trace_.SiteAt(*before)] = paired_[trace_.SiteAt(now)] = true;
    }
  }

  bool IsOrdered(Moment earlier) const {
    if (order_.IsBefore(earlier, thread_)) return true;
    const bool as_one = lockstep_ || trace_.EventAt(earlier).matrix_rows != 0 ||
                        trace_.EventAt(now_).matrix_rows != 0;
    return as_one && !order_.IsUnfinished(earlier) &&
           trace_.ThreadAt(earlier) / kWarpThreads == thread_ / kWarpThreads;
  }

  std::optional<Moment> FirstUnordered(const Moments& uses) const {
    const auto found = std::ranges::find_if(uses, [&](Moment each) { return !IsOrdered(each); });
    return found != uses.end() ? std::optional(*found) : std::nullopt;
  }

  // Machine code does not show which accesses were volatile, or relaxed atomics. So from a fence or
  // a poll to the block's next barrier, threads may be ordering themselves through such words.
  void Clash(Moment earlier) {
    if (trace_.EventAt(earlier).may_poll || trace_.EventAt(now_).may_poll) fenced_at_ = now_;
    if (fenced_at_ && *fenced_at_ >= order_.last_meeting()) {
      verdict_.by_flags = true;
    } else if (!verdict_.race) {
      verdict_.race = {now_, earlier, address_, order_.IsUnfinished(earlier)};
    }
  }

  void ForgetIfSettled(Moments& uses) const {
    if (!uses.empty() && order_.IsBeforeAll(uses.back())) uses.clear();
  }

  void FollowAll(Moments& uses) {
    ForgetIfSettled(uses);
    if (const std::optional<Moment> earlier = FirstUnordered(uses)) Clash(*earlier);
  }

  // The compiler may have copied such a load, as for a loop's first round.
  bool IsLookAhead(Moment load, Moment atomic) const {
    return paired_[trace_.SiteAt(atomic)] && trace_.SiteAt(load) < trace_.SiteAt(atomic);
  }

  // `uses` are reads if the access at hand is an atomic, and the other way round.
  void FollowReadsOrAtomics(Moments& uses, bool are_reads) {
    ForgetIfSettled(uses);
    const auto earlier = std::ranges::find_if(uses, [&](Moment each) {
      return !IsOrdered(each) && !(are_reads ? IsLookAhead(each, now_) : IsLookAhead(now_, each));
    });
    if (earlier != uses.end()) Clash(*earlier);
  }

  void FollowWrites(const Cell& cell) {
    const Moments& writes = cell.writes;
    if (const std::optional<Moment> other = cell.mixed ? FirstUnordered(writes) : std::nullopt)
      Clash(*other);
    if (!writes.empty() && std::ranges::none_of(writes, [&](Moment w) { return IsOrdered(w); }))
      Clash(writes.front());
  }

  void Remember(Moments& uses) const {
    ForgetIfSettled(uses);
    if (uses.size() == kMostUsesOfCell)
      uses.erase(uses.begin(), uses.begin() + kMostUsesOfCell / 2);
    uses.push_back(now_);
  }

  void Write(Cell& cell, std::optional<uint32_t> value) {
    if (value && cell.value == value) return cell.writes.push_back(now_);
    FollowAll(cell.atomics);
    if (const std::optional<Moment> other = FirstUnordered(cell.writes)) {
      if (!value || !cell.value) {
        cell.mixed |= trace_.EventAt(*other).kind != trace_.EventAt(now_).kind;
        if (cell.mixed) FollowAll(cell.reads);
        cell.value.reset();
        return cell.writes.push_back(now_);
      }
      Clash(*other);
    }
    FollowAll(cell.reads);
    cell.value = value;
    cell.mixed = false;
    cell.writes.assign(1, now_);
    cell.reads.clear();
    cell.atomics.clear();
  }

  void Access(const sass::BlockEvent& event) {
    const abi::TraceRecord& record = trace_.records[now_];
    const uint32_t bytes = trace_.BytesAt(now_);
    for (uint32_t at = 0; at < bytes; at += cell_bytes_) {
      address_ = trace_.AddressAt(now_) + at;
      if (address_ / cell_bytes_ >= cells_.size()) break;
      if (event.unused_words != 0 && (event.unused_words >> at / 4 & 1) != 0) continue;
      Cell& cell = cells_[address_ / cell_bytes_];
      // Unlike a thread's copy, it is not one of many with the same data.
      if (event.kind == Kind::kBulkLoad) FollowAll(cell.reads);
      if (event.kind == Kind::kStore || event.kind == Kind::kCopy ||
          event.kind == Kind::kBulkLoad) {
        uint32_t value = 0;
        if (event.HasData()) std::memcpy(&value, &record.data[at], cell_bytes_);
        Write(cell, event.HasData() ? std::optional(value) : std::nullopt);
        continue;
      }
      FollowWrites(cell);
      if (event.kind == Kind::kAtomic) {
        FollowReadsOrAtomics(cell.reads, true);
        cell.value.reset();
        Remember(cell.atomics);
      } else if (!paired_[trace_.SiteAt(now_)]) {
        FollowReadsOrAtomics(cell.atomics, false);
        Remember(cell.reads);
      }
    }
  }

  const BlockTrace& trace_;
  const bool lockstep_;
  ThreadOrder order_;
  std::vector<bool> paired_;  // By site: a load just before an atomic on its word, or that atomic.
  uint32_t cell_bytes_ = 4;
  std::vector<Cell> cells_;
  std::optional<Moment> fenced_at_;
  RaceVerdict verdict_;
  // The access at hand.
  Moment now_ = 0;
  uint32_t thread_ = 0;
  uint32_t address_ = 0;
};

}  // namespace

RaceVerdict FindSharedRace(const BlockTrace& trace, uint32_t limit, bool lockstep) {
  return RaceCheck(trace, limit, lockstep).Run();
}

}  // namespace cushadow::launch
