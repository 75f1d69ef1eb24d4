#include "launch/values/trial.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "launch/driver/driver.h"
#include "launch/monitor/findings.h"

namespace cushadow::launch {
namespace {

// A race with two equally likely outcomes passes for an effect of poison once in 30,000 times.
constexpr int kRepeats = 8;
constexpr size_t kMostCandidates = 6;

report::Unwritten UnwrittenOf(const Comparison& holes, const Region& region) {
  const uint64_t chunk = region.range.begin - region.allocation.begin - region.range.begin % 16;
  return {chunk + ~holes.inverse_first, chunk + holes.end, holes.differing};
}

}  // namespace

Trial::Trial(const Job& job, Submission& submission, GarbageMap& map, Probes& probes)
    : job_(job), submission_(submission), map_(map), probes_(probes) {
  for (const Region& region : job.regions) {
    Operand operand{region};
    for (const Garbage& each : map.In(region.range)) {
      operand.garbage.push_back(each);
      if (each.source && (!operand.source || each.computed)) operand.source = each.source;
    }
    operands_.push_back(std::move(operand));
  }
}

bool Trial::Prepare(Scratch& scratch) {
  for (Operand& each : operands_) {
    if (each.region.writes()) {
      each.zeroed = scratch.Take(job_.context, each.region.range);
      if (!each.zeroed) return false;
    }
    if (!each.region.writes() && each.garbage.empty()) continue;
    const shadow::Range range = each.region.writes() ? each.region.reach : each.region.range;
    if (std::ranges::count(saved_, range, &Saved::range) != 0) continue;
    if (!saved_.emplace_back(Saved{range, scratch.Take(job_.context, range)}).copy) return false;
  }
  return true;
}

void Trial::Load(Poisoned poisoned) {
  submission_.result.reset();
  for (const Saved& each : saved_) {
    runs_ == 0 ? probes_.Save(each.range, *each.copy) : probes_.Restore(each.range, *each.copy);
  }
  for (const Operand& operand : operands_) {
    if (poisoned(operand) || !probes_.ok()) continue;
    for (const Garbage& each : operand.garbage) {
      switch (each.state) {
        case Garbage::State::kHoles: probes_.ZeroHoles(each.range); break;
        case Garbage::State::kCopied: probes_.Restore(each.range, *each.zeroed); break;
        default: probes_.Zero(each.range);
      }
    }
  }
}

bool Trial::Submit() {
  if (!probes_.ok()) return false;
  std::optional<ExtraLaunches> extra;
  if (runs_++ != 0) extra.emplace();
  submission_.result = submission_.submit();
  return submission_.result == CUDA_SUCCESS;
}

bool Trial::RunOnZeros() {
  const bool first = runs_ == 0;
  Load([](const Operand& /*any*/) { return false; });
  std::vector<std::pair<Operand*, const Comparison*>> holes;
  for (Operand& each : operands_) {
    if (!first || each.source || !each.is_candidate()) continue;
    const shadow::Range range = each.region.range;
    const Saved& before = *std::ranges::find_if(saved_, [&](const Saved& saved) {
      return saved.range.begin <= range.begin && range.end <= saved.range.end;
    });
    holes.emplace_back(
        &each, &probes_.Compare(before.copy->Of(range.begin), range.begin, each.region.bytes()));
  }
  if (!Submit()) return false;
  for (const Operand& each : operands_) {
    if (each.zeroed) probes_.Save(each.region.range, *each.zeroed);
  }
  if (!probes_.Await(job_.may_wait) || job_.Strayed()) return false;
  for (const auto& [operand, found] : holes) {
    if (found->differing == 0) continue;
    operand->source = std::make_shared<GarbageSource>(
        GarbageSource{operand->region.allocation, UnwrittenOf(*found, operand->region)});
  }
  return true;
}

bool Trial::Compare() {
  std::vector<std::tuple<Operand*, const Comparison*, const Scan*>> results;
  for (Operand& each : operands_) {
    if (!each.zeroed) continue;
    const Region& region = each.region;
    results.emplace_back(&each,
                         &probes_.Compare(region.range.begin, each.zeroed->Of(region.range.begin),
                                          region.bytes(), GrossWords(region.type)),
                         &probes_.Look(region.range, Scan::kMatched, SuspectWords(region.type)));
  }
  if (!probes_.Await(job_.may_wait)) return false;
  for (const auto& [operand, difference, scan] : results) {
    operand->difference = *difference;
    operand->suspect = scan->matched != 0;
  }
  return true;
}

bool Trial::RunOnPoison(Poisoned poisoned) {
  Load(poisoned);
  return Submit() && Compare();
}

bool Trial::RunOnAllPoison() {
  return RunOnPoison([](const Operand& /*any*/) { return true; });
}

// After a fault nothing more can be tried, so an operand that could hold an index comes first.
std::optional<report::Finding> Trial::Suspicion() const {
  const Operand* likeliest = nullptr;
  uint64_t suspects = 0;
  const auto rank = [](const Operand& each) {
    return std::pair(!IsFloat(each.region.type), !each.region.writes());
  };
  for (const Operand& each : operands_) {
    if (!each.source || !each.is_candidate()) continue;
    ++suspects;
    if (likeliest == nullptr || rank(each) > rank(*likeliest)) likeliest = &each;
  }
  if (likeliest == nullptr) return std::nullopt;
  report::Finding finding = likeliest->source->FindingFor(job_.work);
  std::get<report::UninitializedRead>(finding.detail).other_suspects = suspects - 1;
  return finding;
}

// No order of threads turns a float into a NaN.
bool Trial::NeedsRepeats() const {
  return job_.work.kernel && std::ranges::any_of(operands_, [](const Operand& each) {
           return each.difference.subtle != 0 ||
                  (!IsFloat(each.region.type) && each.difference.computed != 0);
         });
}

bool Trial::Repeat(bool& erratic, bool& gross_holds) {
  const auto checksums = [&] {
    std::vector<std::array<uint32_t, 2>> all;
    all.reserve(operands_.size());
    for (const Operand& each : operands_) all.push_back(each.difference.checksums);
    return all;
  };
  const auto gross = [](const Operand& each) { return each.difference.gross_balance > 0; };
  const auto first = checksums();
  for (int round = 1;; ++round) {
    erratic |= checksums() != first;
    gross_holds &= std::ranges::any_of(operands_, gross);
    const bool certain = std::ranges::all_of(
        operands_, [&](const Operand& each) { return IsFloat(each.region.type) || !gross(each); });
    if (round == kRepeats || (erratic && (certain || !gross_holds))) return true;
    if (!RunOnZeros() || !RunOnAllPoison()) return false;
  }
}

// Gives the job poison in one operand at a time, where more than one had garbage.
bool Trial::FindCauses(bool erratic) {
  std::vector<const Operand*> candidates;
  for (const Operand& each : operands_) {
    if (each.is_candidate() && each.source) candidates.push_back(&each);
  }
  // What was computed on earlier comes first.
  std::ranges::stable_partition(
      candidates, [](const Operand* each) { return each->source->first_use.has_value(); });
  candidates.resize(std::min(candidates.size(), kMostCandidates));

  std::vector<std::pair<Operand*, bool>> open;  // With whether its differences are computed.
  for (Operand& each : operands_) {
    if (each.difference.differing == 0 || candidates.empty()) continue;
    const bool computed = each.difference.computed != 0;
    if (candidates.size() == 1 && (each.garbage.empty() || candidates[0] == &each)) {
      each.cause = computed || candidates[0] != &each ? candidates[0] : nullptr;
    } else {
      open.emplace_back(&each, computed);
    }
  }
  if (open.empty()) return true;
  for (const Operand* candidate : candidates) {
    if (!RunOnPoison([&](const Operand& each) { return &each == candidate; })) return false;
    std::erase_if(open, [&](const auto& each) {
      const auto& [operand, computed] = each;
      const Comparison& now = operand->difference;
      const bool shows = !computed ? now.differing != 0 && operand != candidate
                                   : (erratic ? now.gross_balance > 0 : now.computed != 0);
      if (shows) operand->cause = candidate;
      return shows;
    });
    if (open.empty()) break;
  }
  // It takes the garbage of several together.
  for (const auto& [operand, computed] : open) {
    if (computed && std::ranges::none_of(operand->garbage, &Garbage::computed))
      operand->cause = candidates.front();
  }
  return RunOnAllPoison();
}

bool Trial::KeepCertain(bool gross_holds) {
  for (const Operand& each : operands_) {
    if (!each.zeroed) continue;
    const bool gross = gross_holds && each.difference.gross_balance > 0;
    probes_.KeepGross(each.region.range, *each.zeroed,
                      gross ? GrossWords(each.region.type) : WordTests());
  }
  return Compare();
}

Trial::Outcome Trial::Store() {
  Outcome outcome;
  for (const Operand& each : operands_) {
    if (!each.zeroed) continue;
    const Comparison& found = each.difference;
    const bool ambiguous = found.poison_chunks != found.hole_chunks;
    const bool plain = found.computed == 0 && !ambiguous;
    outcome.ambiguous |= ambiguous;
    outcome.harmless &= plain;
    if (each.suspect || found.differing != 0) outcome.suspect.push_back(&each - operands_.data());
    if (found.differing == 0) {
      map_.Erase(each.region.range);
      continue;
    }
    std::shared_ptr<const GarbageSource> source;
    if (each.cause != nullptr) source = each.cause->source;
    for (const Garbage& before : each.garbage) {
      if (!source) source = before.source;
    }
    if (each.cause != nullptr && found.computed != 0 && !source->first_use && !job_.only_copies) {
      auto used = std::make_shared<GarbageSource>(*source);
      used->first_use = job_.work;
      source = std::move(used);
    }
    if (plain && found.differing == 16 * found.hole_chunks) {
      map_.Set({each.region.range, Garbage::State::kHoles, std::move(source)});
    } else {
      map_.Set({each.region.range, Garbage::State::kCopied, std::move(source), each.zeroed,
                found.checksums[0], found.computed != 0, found.subtle != 0});
    }
  }
  return outcome;
}

std::optional<Trial::Outcome> Trial::Run(bool erratic) {
  if (!RunOnZeros()) return std::nullopt;
  TheFindings().BlameOnGarbage(Suspicion());
  const absl::Cleanup stop_blaming = [] { TheFindings().BlameOnGarbage(std::nullopt); };
  if (!RunOnAllPoison()) return std::nullopt;

  bool gross_holds = true;
  const bool repeats = NeedsRepeats();
  if (repeats && !Repeat(erratic, gross_holds)) return std::nullopt;
  if (!FindCauses(erratic)) return std::nullopt;
  // The last run may be the first to show it.
  const bool doubtful = NeedsRepeats() && (erratic || !repeats);
  if (doubtful && !KeepCertain(gross_holds)) return std::nullopt;
  Outcome outcome = Store();
  outcome.erratic = erratic || doubtful;
  return outcome;
}

}  // namespace cushadow::launch
