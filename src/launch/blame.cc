#include "launch/blame.h"

#include <algorithm>
#include <cstring>

#include "launch/bounds.h"
#include "report/symbols.h"
#include "sass/tensor_map.h"
#include "shadow/verdict.h"

namespace cushadow::launch {
namespace {

// The values that a site's address may derive from.
struct Suspects {
  std::vector<uint64_t> values;
  std::vector<std::optional<uint32_t>> offsets;  // In the parameters; none for a variable.
  bool certain = false;

  void AddWord(const LaunchRecord& launch, uint32_t offset) {
    std::memcpy(&values.emplace_back(), launch.parameters.data() + offset, sizeof(uint64_t));
    offsets.emplace_back(offset);
  }
};

Suspects SuspectsOf(const abi::Post& post, const LaunchRecord& launch,
                    const sass::TwinLayout::Class& each) {
  const sass::TwinLayout& layout = launch.twin->layout();
  const uint32_t ranges = (post.descriptor & abi::kRangesOffsetMask) - layout.parameter_base;
  Suspects suspects;
  if (each.indexed_root && layout.mirror_offset) {
    const uint32_t picked = (ranges - *layout.mirror_offset) / 2;
    if (picked < layout.original_bytes) suspects.AddWord(launch, picked);
    suspects.certain = true;
  } else {
    abi::Bounds first{};
    std::memcpy(&first, launch.parameters.data() + each.ranges_offset, sizeof first);
    suspects.certain = first != abi::kSearchMap;
  }
  for (const sass::RootId id : each.lineage.added) {
    const sass::Root& root = layout.roots[id];
    if (root.kind == sass::Root::Kind::kParameter) {
      suspects.AddWord(launch, root.place);
    } else if (root.kind == sass::Root::Kind::kVariable) {
      suspects.values.push_back(launch.twin->variable_roots()[id]);
      suspects.offsets.emplace_back();
    } else if (root.kind == sass::Root::Kind::kIndexed && id != each.indexed_root) {
      for (uint32_t offset = 0; offset < layout.original_bytes; offset += 8)
        suspects.AddWord(launch, offset);
    }
  }
  return suspects;
}

std::optional<report::Argument> ArgumentAt(const sass::TwinLayout& layout, uint32_t offset) {
  for (uint32_t index = 0; index < layout.parameters.size(); ++index) {
    const sass::Parameter& parameter = layout.parameters[index];
    const uint32_t member = offset - parameter.offset;
    if (member >= parameter.bytes || parameter.bytes < sizeof(uint64_t)) continue;
    return report::Argument{
        index, parameter.bytes > sizeof(uint64_t) ? std::optional(member) : std::nullopt};
  }
  return std::nullopt;
}

uint32_t AlignmentMask(const abi::Post& post) {
  return abi::kWidestMask >> (post.descriptor >> abi::kAlignmentShift & 7);
}

// What the post alone says about the access.
report::Access AccessOf(const abi::Post& post, int device) {
  const uint32_t mask = AlignmentMask(post);
  const uint32_t unread = (post.descriptor & abi::kZeroFill) != 0 ? post.address & mask : 0;
  const bool shared = (post.descriptor & abi::kShared) != 0;
  const bool whole_warp = (post.descriptor & abi::kNeededBytesMask) == 0;
  return {
      .operation = (post.descriptor & abi::kWrites) != 0 ? report::Operation::kWrite
                                                         : report::Operation::kRead,
      .address = shared ? post.address & UINT32_MAX >> abi::kSharedShift : post.address - unread,
      .bytes = whole_warp ? post.last - post.address + 1 : mask + 1 - unread,
      .device = device,
      .block = post.block,
      .thread = post.thread};
}

Suspects SuspectsOfTile(const abi::Post& post, const LaunchRecord& launch) {
  Suspects suspects{.values = {post.base}, .offsets = {std::nullopt}, .certain = true};
  EachTensorMap(launch.twin->layout(), launch.parameters,
                [&](uint32_t at, const sass::TensorMap& map) {
                  if (map.base == post.base) suspects.offsets = {at};
                });
  return suspects;
}

}  // namespace

report::Finding Blame(const abi::Post& post, int device,
                      const std::optional<LaunchRecord>& launch) {
  report::Finding finding{.kernel = std::string(kForgottenKernel),
                          .access = AccessOf(post, launch ? launch->device : device)};
  Suspects suspects;
  if (launch) {
    const sass::TwinLayout& layout = launch->twin->layout();
    finding.kernel = launch->twin->name();
    finding.launched_at = launch->launched_at;
    finding.forward_at = launch->forward_at;
    finding.scope = launch->scope;
    const auto site =
        std::ranges::find(layout.sites, post.site, &sass::TwinLayout::SlowSite::return_offset);
    if (site != layout.sites.end()) {
      finding.access.instruction_offset = site->original_offset;
      finding.access.source = {.function = report::Demangle(site->function),
                               .file = site->source.file,
                               .line = site->source.line};
      if (site->kind == sass::MemoryAccess::Kind::kAtomic)
        finding.access.operation = report::Operation::kAtomic;
      if ((post.descriptor & abi::kTile) != 0) suspects = SuspectsOfTile(post, *launch);
      if (site->class_index != sass::kNoClass)
        suspects = SuspectsOf(post, *launch, layout.classes[site->class_index]);
    }
  }
  const bool misaligned = (finding.access.address & AlignmentMask(post)) != 0;
  if ((post.descriptor & abi::kShared) != 0) {
    finding.kind = misaligned ? report::Kind::kMisaligned : report::Kind::kSharedOutOfBounds;
    finding.shared = launch ? launch->shared : report::SharedMemory();
    return finding;
  }
  const shadow::AllocationMap::View map(shadow::Allocations());
  const shadow::Verdict verdict = shadow::Judge(
      map,
      {.address = finding.access.address,
       .misaligned = misaligned,
       .roots = suspects.values,
       .departed = launch ? std::span(launch->departed) : std::span<const report::Allocation>(),
       .certain = suspects.certain,
       .epoch = launch ? launch->epoch : map.epoch(),
       .bytes = finding.access.bytes,
       .writes = (post.descriptor & abi::kWrites) != 0,
       .device = finding.access.device,
       .lacks_guard = launch && launch->lacks_guard});
  if (verdict.kind == report::Kind::kWrongDevice)
    finding.mismatch = {verdict.cause, launch ? launch->switched_at : report::StackId::kNone};
  finding.kind = verdict.kind;
  finding.allocation = verdict.allocation;
  finding.neighbour = verdict.neighbour;
  if (launch && verdict.root) {
    if (const auto offset = suspects.offsets[*verdict.root])
      finding.argument = ArgumentAt(launch->twin->layout(), *offset);
  }
  return finding;
}

std::vector<report::Allocation> AdjacentTo(const report::Allocation& allocation,
                                           shadow::Epoch epoch) {
  const shadow::AllocationMap::View map(shadow::Allocations());
  const std::optional<shadow::Record> own = map.LiveAt(allocation.begin, epoch);
  std::vector<report::Allocation> adjacent;
  if (!own || own->begin != allocation.begin) return adjacent;
  for (const uint64_t address : {own->begin - 1, own->end() + own->padding}) {
    if (const std::optional<shadow::Record> other = map.LiveAt(address, epoch))
      adjacent.push_back(*other);
  }
  return adjacent;
}

std::vector<std::pair<report::Argument, report::Allocation>> TensorsOf(const LaunchRecord& launch) {
  if (!launch.twin) return {};
  const sass::TwinLayout& layout = launch.twin->layout();
  // Structures hold stale pointers too, so roots are better, where they are known.
  const bool rooted =
      layout.has_checks() && !layout.has_tiles &&
      std::ranges::count(layout.roots, sass::Root::Kind::kIndexed, &sass::Root::kind) == 0;
  std::vector<std::pair<report::Argument, report::Allocation>> tensors;
  for (uint32_t at = 0; at + sizeof(uint64_t) <= layout.original_bytes; at += sizeof(uint64_t)) {
    const uint64_t pointer = WordAt(launch.parameters, at);
    const std::optional<report::Argument> argument = ArgumentAt(layout, at);
    if (!argument || !CouldBePointer(pointer)) continue;
    const bool trusted =
        !argument->member_offset || std::ranges::any_of(layout.roots, [&](const sass::Root& root) {
          return root.kind == sass::Root::Kind::kParameter && root.place == at;
        });
    if (!trusted && rooted) continue;
    const shadow::AllocationMap::View map(shadow::Allocations());
    std::optional<shadow::Record> tensor = map.LiveAt(pointer, launch.epoch);
    if (tensor) tensor->freed_at = report::StackId::kNone;
    if (!tensor && trusted) tensor = map.FreedBefore(pointer, launch.epoch);
    if (tensor) tensors.emplace_back(*argument, *tensor);
  }
  return tensors;
}

}  // namespace cushadow::launch
