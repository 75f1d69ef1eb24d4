#include "report/suppressor.h"

#include <algorithm>

#include "base/per_process.h"
#include "report/notice.h"
#include "report/symbols.h"

namespace cushadow::report {

const std::vector<Rule>& ProcessRules() {
  static const std::vector<Rule>* const rules = [] {
    absl::StatusOr<std::vector<Rule>> loaded = LoadRules(ProcessOptions());
    if (!loaded.ok()) ExitForBadUsage(Printable(loaded.status().message()));
    return new std::vector<Rule>(*std::move(loaded));
  }();
  return *rules;
}

bool Suppressor::ReadsFrames() const { return std::ranges::any_of(rules_, &Rule::ReadsFrames); }

Suppressor::Matches& Suppressor::Look(const std::string& name, StackId origin, StackId forward_at) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Matches>& known = known_[{std::hash<std::string>()(name), origin, forward_at}];
  if (known) return *known;
  Subject subject{Demangle(name), name};
  for (const StackId stack : {origin, forward_at}) {
    if (ReadsFrames()) std::ranges::move(ResolveStack(stack), std::back_inserter(subject.frames));
  }
  known = std::make_unique<Matches>();
  for (size_t i = 0; i < rules_.size(); ++i) {
    if (!rules_[i].Matches(subject)) continue;
    known->rules.push_back(i);
    known->kinds |= rules_[i].kinds();
  }
  return *known;
}

bool Suppressor::Take(const Finding& finding) {
  if (rules_.empty()) return false;
  const bool captured = finding.captured_at != StackId::kNone;
  Matches& matches = Look(finding.kernel + finding.call,
                          captured ? finding.captured_at : finding.launched_at, finding.forward_at);
  const Kinds kind = Bit(finding.kind);
  if ((matches.kinds & kind) == 0) return false;
  const std::lock_guard lock(mutex_);
  if ((std::exchange(matches.taken, matches.taken | kind) & kind) != 0) return true;
  ++taken_;
  for (const size_t i : matches.rules) uses_[i] += (rules_[i].kinds() & kind) != 0 ? 1 : 0;
  return true;
}

void Suppressor::AddCounts(Summary& summary) {
  const std::lock_guard lock(mutex_);
  summary.suppressed = taken_;
  for (size_t i = 0; i < rules_.size(); ++i)
    summary.rules.emplace_back(rules_[i].name()).findings = uses_[i];
}

Suppressor& TheSuppressor() { return PerProcess<Suppressor>(); }

}  // namespace cushadow::report
