#include "launch/host_checks/reuse.h"

#include "launch/driver/captures.h"
#include "launch/driver/streams.h"
#include "launch/host_checks/unknown_pools.h"
#include "launch/monitor/findings.h"
#include "launch/races/races.h"
#include "shadow/map_view.h"

namespace cushadow::launch {
namespace {

// The driver's other memory is freed only once its device is idle.
bool IsReusedInFlight(const shadow::Block& block) {
  return block.memory == report::Memory::kPooled && block.whole() &&
         block.source != shadow::Block::Source::kGraph;
}

}  // namespace

OperandUses UsesOf(const Footprint& footprint, CUstream stream, int device,
                   std::span<const std::byte> parameters) {
  OperandUses uses;
  if (footprint.empty()) return uses;
  const shadow::StreamKey here = StreamKeyOf(stream);
  const auto note = [&](shadow::Allocation& allocation) {
    allocation.used_cross_stream = true;
    uses.cross_stream.push_back(allocation.begin);
  };
  std::optional<shadow::Block> divided;
  {
    shadow::MapView map;
    for (const Operand& operand : footprint) {
      if (map.IsKnownTensorOf(operand.begin, here, device)) continue;
      const auto note_host = [&](const shadow::Allocation& owner) {
        if (owner.memory == report::Memory::kPinned)
          (operand.kinds.changes() ? uses.writes_host : uses.reads_host) = true;
      };
      if (shadow::Tensor* tensor = map.LegalTensor(operand.begin)) {
        note_host(*tensor);
        if (tensor->pool_stream != here || tensor->device != device) note(*tensor);
      } else if (shadow::Block* block = map.LegalBlock(operand.begin)) {
        note_host(*block);
        if (SeemsDivided(*block, operand.pointer)) divided = *block;
        if (IsReusedInFlight(*block)) note(*block);
      }
    }
  }
  if (divided && !parameters.empty() && IsUnknownPool(*divided, parameters)) uses.divided = divided;
  return uses;
}

void NoteFlags(const sass::Hazards& hazards, const Footprint& footprint,
               shadow::StreamOrder::Stream& stream) {
  if (!hazards.signals && !hazards.polls) return;
  absl::InlinedVector<Address, 8> begins;
  bool to_host = false;
  {
    shadow::MapView map;
    for (const Operand& operand : footprint) {
      begins.push_back(operand.begin);
      const shadow::Allocation* owner = hazards.signals ? map.Owner(operand.begin) : nullptr;
      to_host |= owner != nullptr && (owner->memory == report::Memory::kPinned ||
                                      owner->memory == report::Memory::kManaged);
    }
  }
  if (to_host) shadow::Order().Signal(shadow::Order().PointAfter(stream));
  shadow::Order().NoteFlags(stream, begins, hazards.signals, hazards.polls);
}

bool NoteFreed(const shadow::Allocation& freed, std::optional<CUstream> stream) {
  if (freed.memory == report::Memory::kPinned && freed.tensor) NoteHostFree(freed.range());
  return freed.used_cross_stream &&
         shadow::Order().Free(freed, stream ? AllStreams().Get(*stream).get() : nullptr);
}

void CheckReissue(shadow::Range range, std::optional<CUstream> stream) {
  if (!shadow::Order().HasFreedUses() ||
      (stream ? IsCapturing(*stream) : AllCaptures().HasOneOfThisThread()))
    return;
  const std::optional<shadow::StreamOrder::Race> race =
      shadow::Order().Reissue(range, stream ? AllStreams().Get(*stream).get() : nullptr);
  if (!race) return;
  if (race->if_picked)
    return TheStreamRaces().NoteReissue(*race->if_picked, race->freed, range,
                                        report::CaptureStack());
  const shadow::Work& use = race->use;
  ReportFinding({ActorOf(use), report::StreamRace{race->freed, report::StreamHandle{use.stream},
                                                  report::CaptureStack()}});
}

void ForgetUses(shadow::Range range) {
  if (shadow::Order().HasFreedUses()) shadow::Order().Reissue(range, nullptr);
}

}  // namespace cushadow::launch
