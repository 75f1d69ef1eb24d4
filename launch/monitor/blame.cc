#include "launch/monitor/blame.h"

#include <algorithm>
#include <cstring>

#include "launch/monitor/naming.h"
#include "launch/monitor/posts.h"
#include "launch/monitor/view_judge.h"
#include "launch/twins/parameters.h"
#include "sass/abi/tensor_map.h"
#include "shadow/verdict.h"

namespace cushadow::launch {
namespace {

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

report::Detail JudgeViews(const abi::Post& post, const PastLaunch& launch,
                          const shadow::BadAccess& bad) {
  report::ViewOutOfBounds bug{.access = bad.access, .outside = bad.access.address};
  std::optional<shadow::AnyAllocation> storage =
      shadow::Allocations().LiveAt(bug.outside, launch.epoch);
  for (const shadow::RootValue& tied : launch.roots) {
    if (tied.own && tied.own->Contains(bug.outside)) storage = tied.own;
  }
  if (!storage) return bug;
  bug.allocation = *storage;
  bug.allocation.freed_at = report::StackId::kNone;
  for (const shadow::BadAccess::Root& root : bad.roots) {
    if (!bug.access.argument && storage->Contains(root.value)) bug.access.argument = root.argument;
  }
  const std::optional<ViewRuling> ruling = RuleByViews(post, launch, storage->range());
  if (ruling && ruling->outside) bug.outside = ruling->outside->begin;
  return bug;
}

report::Detail JudgeGlobal(const abi::Post& post, const std::optional<PastLaunch>& launch,
                           shadow::BadAccess bad) {
  if (!launch) {
    bad.epoch = shadow::Allocations().Now();
    return shadow::Judge(shadow::Allocations(), bad);
  }
  const SiteRoots site = RootsOf(post, *launch);
  std::vector<shadow::BadAccess::Root> roots;
  for (size_t i = 0; i < site.values.size(); ++i) {
    const std::optional<uint32_t> offset = site.offsets[i];
    roots.push_back(
        {site.values[i], offset ? ArgumentAt(launch->twin->layout(), *offset) : std::nullopt});
  }
  bad.roots = roots;
  bad.departed = launch->departed;
  bad.tied = launch->roots;
  bad.certain = site.certain || site.loaded;
  bad.epoch = launch->epoch;
  bad.lacks_guard = launch->lacks_guard;
  bad.switched_at = launch->switched_at;
  return (post.flags & abi::kOutsideViews) != 0 ? JudgeViews(post, *launch, bad)
                                                : shadow::Judge(shadow::Allocations(), bad);
}

report::LocalOutOfBounds OutsideLocal(const report::Access& access,
                                      const sass::TwinLayout::SlowSite& site, bool misaligned) {
  report::LocalOutOfBounds bug{access, site.form.local_object, site.variable, site.form.local_bytes,
                               misaligned};
  if (bug.object == LocalObject::kUnboundedStack) {  // Only its end means anything.
    bug.access.address = Address((access.address.word() - std::exchange(bug.bytes, 0)) &
                                 UINT32_MAX >> abi::kSharedShift);
  }
  return bug;
}

}  // namespace

report::Finding Blame(const abi::Post& post, int device, const std::optional<PastLaunch>& launch,
                      const std::optional<shadow::HeapBlocks::Block>& meant) {
  using Space = sass::MemoryAccess::Space;
  const sass::SiteForm form = FormOf(post, launch);
  report::Access access = AccessOf(post, form);
  report::Finding finding{{.kernel = std::string(kForgottenKernel), .device = device}};
  const sass::TwinLayout::SlowSite* site = launch ? SiteOf(post, *launch) : nullptr;
  if (launch) {
    finding.actor = {.kernel = launch->twin->name(),
                     .device = launch->device,
                     .launched_at = launch->launched_at,
                     .captured_at = launch->captured_at,
                     .activity = launch->activity};
    finding.scope = launch->scope;
  }
  if (site != nullptr) AddSource(site->place, access);
  const bool misaligned = IsMisaligned(post, form);
  if (site != nullptr && form.local_bytes != 0) {
    finding.detail = OutsideLocal(access, *site, misaligned);
    return finding;
  }
  if (form.space == Space::kShared) {
    const report::SharedMemory shared = launch ? launch->shared : report::SharedMemory();
    finding.detail = misaligned ? report::Detail(report::Misaligned{access, std::nullopt, shared})
                                : report::SharedOutOfBounds{access, shared};
    return finding;
  }
  if (meant) {
    finding.detail = meant->freed ? report::Detail(report::UseAfterFree{access, meant->allocation})
                                  : report::OutOfBounds{access, meant->allocation};
    return finding;
  }
  finding.detail = JudgeGlobal(
      post, launch, {.access = access, .misaligned = misaligned, .device = finding.actor.device});
  if (auto* bug = std::get_if<report::Misaligned>(&finding.detail))
    bug->in_tensor_map = form.space == Space::kTile;
  if (launch && finding.allocation() != nullptr) {
    if (auto view = ViewBehind(*finding.access(), *finding.allocation(), *launch))
      finding.element = {*std::move(view)};
  }
  return finding;
}

std::vector<report::Allocation> AdjacentTo(const report::Allocation& allocation,
                                           shadow::Epoch epoch) {
  shadow::AllocationMap& map = shadow::Allocations();
  const std::optional<shadow::AnyAllocation> own = map.LiveAt(allocation.begin, epoch);
  std::vector<report::Allocation> adjacent;
  if (!own || own->begin != allocation.begin) return adjacent;
  for (const Address address : {own->begin - 1, own->end() + own->padding}) {
    if (const std::optional<shadow::AnyAllocation> other = map.LiveAt(address, epoch))
      adjacent.push_back(*other);
  }
  return adjacent;
}

std::vector<std::pair<report::Argument, report::Allocation>> TensorsOf(const PastLaunch& launch) {
  if (!launch.twin) return {};
  const sass::TwinLayout& layout = launch.twin->layout();
  // Structures hold stale pointers too, so roots are better, where they are known.
  const bool rooted =
      layout.has_checks() && !layout.has_tiles &&
      std::ranges::count(layout.roots, sass::Root::Kind::kIndexed, &sass::Root::kind) == 0;
  std::vector<std::pair<report::Argument, report::Allocation>> tensors;
  for (uint32_t at = 0; at + sizeof(uint64_t) <= layout.original_bytes; at += sizeof(uint64_t)) {
    const Address pointer = WordAt(launch.parameters, at);
    const std::optional<report::Argument> argument = ArgumentAt(layout, at);
    if (!argument || !CouldBePointer(pointer)) continue;
    const bool trusted =
        !argument->member_offset || std::ranges::any_of(layout.roots, [&](const sass::Root& root) {
          return root.kind == sass::Root::Kind::kParameter && root.place == at;
        });
    if (!trusted && rooted) continue;
    shadow::AllocationMap& map = shadow::Allocations();
    std::optional<shadow::AnyAllocation> tensor = map.LiveAt(pointer, launch.epoch);
    if (tensor) tensor->freed_at = report::StackId::kNone;
    if (!tensor && trusted) tensor = map.FreedBefore(pointer, launch.epoch);
    if (tensor) tensors.emplace_back(*argument, *tensor);
  }
  return tensors;
}

}  // namespace cushadow::launch
