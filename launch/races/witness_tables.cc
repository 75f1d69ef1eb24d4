#include "launch/races/witness_tables.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/container/flat_hash_set.h"

namespace cushadow::launch {
namespace {

std::optional<Evidence::Touch> TouchOf(const abi::Witness& witness, uint16_t tag,
                                       const sass::TwinLayout& layout) {
  if (witness.tagged_high >> abi::kWitnessTagShift != tag || witness.low != witness.low_again)
    return std::nullopt;
  const uint32_t extent = witness.site_and_extent & abi::Witness::kLongestExtent;
  const sass::TwinLayout::SlowSite* site =
      layout.SiteAt((witness.site_and_extent - extent) / abi::Witness::kSiteFactor);
  if (site == nullptr || site->form.gathers) return std::nullopt;
  const uint64_t high = witness.tagged_high & ((1U << abi::kWitnessTagShift) - 1);
  // A tile has gaps.
  const bool tile = site->form.space == sass::MemoryAccess::Space::kTile;
  return Evidence::Touch{Address(high << 32 | witness.low), tile ? 1 : extent + 1, site};
}

}  // namespace

std::optional<uint32_t> WitnessTables::FreeTables(const Context& context, uint32_t count) {
  const auto& lent = lent_[&context];
  for (uint32_t first = 0, end = 0; end < abi::kWitnessTables; ++end) {
    if (lent[end]) first = end + 1;
    if (end + 1 - first == count) return first;
  }
  return std::nullopt;
}

std::optional<Measurement> WitnessTables::Lend(const std::shared_ptr<Context>& context,
                                               std::shared_ptr<Evidence> evidence,
                                               uint64_t widest) {
  const sass::TwinLayout& layout = evidence->twin->layout();
  uint32_t ranges = layout.mirror_offset ? abi::kMostLaunchTables : 0;
  for (const sass::TwinLayout::Class& each : layout.classes) ranges += each.range_count;
  const uint32_t count = std::min(std::bit_ceil(ranges), abi::kMostLaunchTables);
  std::optional<uint32_t> first = FreeTables(*context, count);
  if (!first) {
    TakeBack();
    first = FreeTables(*context, count);
  }
  if (!first) return std::nullopt;
  for (uint32_t i = 0; i < count; ++i) lent_[context.get()].set(*first + i);
  last_tag_ = last_tag_ % UINT16_MAX + 1;
  evidence->awaits_witnesses = true;
  loans_.push_back({context, evidence, *first, count, last_tag_});
  const int granule_bits =
      evidence->reach == Reach::kPrefix
          ? kPrefixGranuleBits
          : std::clamp<int>(static_cast<int>(std::bit_width((widest - 1) / abi::kWitnessCells)),
                            kPrefixGranuleBits, abi::kCoarsestGranuleBits);
  return Measurement{
      evidence->reach,
      uint32_t{last_tag_} << abi::kWitnessTagShift | *first << abi::kFirstTableShift | (count - 1),
      1U << (abi::kCoarsestGranuleBits - granule_bits), std::move(evidence)};
}

void WitnessTables::NoteStamp(const Evidence& evidence, StampSlot stamp) {
  const auto loan = std::ranges::find(loans_.rbegin(), loans_.rend(), &evidence,
                                      [](const Loan& each) { return each.evidence.get(); });
  if (loan != loans_.rend()) loan->stamp = stamp;
}

void WitnessTables::End(const Loan& loan, bool reads) {
  Evidence& evidence = *loan.evidence;
  evidence.awaits_witnesses = false;
  for (uint32_t index = loan.first; index < loan.first + loan.count; ++index) {
    lent_[loan.context.get()].reset(index);
    if (loan.context->destroyed()) continue;
    abi::WitnessTable& table = loan.context->host_page().witnesses[index];
    for (const abi::Witness& witness : std::span(table).first(reads ? table.size() : 0)) {
      if (const auto touch = TouchOf(witness, loan.tag, evidence.twin->layout()))
        evidence.touches.push_back(*touch);
    }
    table.fill({});
  }
  std::ranges::sort(evidence.touches, {}, &Evidence::Touch::begin);
  if (lent_[loan.context.get()].none()) lent_.erase(loan.context.get());
}

void WitnessTables::TakeBack(const Context* idle) {
  absl::flat_hash_set<const shadow::StreamOrder::Timeline*> overtaken;
  for (auto loan = loans_.rbegin(); loan != loans_.rend(); ++loan) {
    const shadow::StreamOrder::Mark& mark = loan->evidence->mark;
    // No later work can be unordered with what the program knows to have ended.
    const bool known = shadow::Order().HasEnded(mark);
    // The driver may drop a needless wait, and with it an order that the program counts on.
    const bool stamps = loan->stamp != StampSlot::kNone;
    const bool begun = stamps && AllStamps().Read(loan->stamp) != 0;
    const bool ended = (known && (begun || !stamps)) || loan->context.get() == idle ||
                       overtaken.contains(mark.timeline.get());
    if (!ended && begun) overtaken.insert(mark.timeline.get());
    if (ended) End(*loan, !known || loan->evidence->wanted);
  }
  std::erase_if(loans_, [](const Loan& loan) { return !loan.evidence->awaits_witnesses; });
}

}  // namespace cushadow::launch
