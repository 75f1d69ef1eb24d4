#include "report/json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "report/folding.h"
#include "report/message.h"
#include "report/rules.h"
#include "report/symbols.h"

namespace cushadow::report {
namespace {

// Addresses are strings, as many JSON readers round large integers.
std::string Hex(uint64_t number) { return absl::StrCat("0x", absl::Hex(number)); }

// The program's own frames come with their source, since the log may be read elsewhere.
Json ToJson(StackId id) {
  Stack stack = ResolveStack(id);
  for (const size_t own : OwnFrames(stack)) stack[own].source = SourceLine(stack[own]);
  Json frames = Json::array();
  for (const Frame& frame : stack) {
    Json entry = {{"function", frame.function}, {"file", frame.file}, {"line", frame.line}};
    if (!frame.IsPython()) entry.update({{"module", frame.module}, {"offset", Hex(frame.offset)}});
    if (frame.inlined) entry["inlined"] = true;
    if (!frame.source.empty()) entry["source"] = frame.source;
    frames.push_back(std::move(entry));
  }
  return frames;
}

Json Extent(const Allocation& allocation) {
  return {{"address", Hex(allocation.begin)},
          {"size", allocation.bytes},
          {"memory", Name(allocation.memory)},
          {"tensor", allocation.tensor},
          {"device", allocation.device}};
}

Json ToJson(const Allocation& allocation) {
  Json json = Extent(allocation);
  json["stack"] = ToJson(allocation.allocated_at);
  if (allocation.freed_at != StackId::kNone) json["free_stack"] = ToJson(allocation.freed_at);
  return json;
}

void AddArgument(const Argument& argument, Json& json) {
  json["argument"] = argument.index;
  if (argument.member_offset) json["argument_offset"] = *argument.member_offset;
}

void AddOrigins(StackId captured_at, StackId forward_at, Json& json) {
  if (captured_at != StackId::kNone) json["capture_stack"] = ToJson(captured_at);
  if (forward_at != StackId::kNone) json["forward_stack"] = ToJson(forward_at);
}

Json ToJson(std::span<const Launch> launches) {
  Json list = Json::array();
  for (const Launch& launch : launches) {
    Json json = {{"kernel", Demangle(launch.kernel)},
                 {"symbol", launch.kernel},
                 {"state", Name(launch.state)},
                 {"checked", launch.checked},
                 {"device", launch.device},
                 {"stream", Hex(launch.stream)},
                 {"stack", ToJson(launch.launched_at)},
                 {"tensors", Json::array()}};
    AddOrigins(launch.captured_at, launch.forward_at, json);
    for (const auto& [argument, allocation] : launch.tensors)
      AddArgument(argument, json["tensors"].emplace_back(ToJson(allocation)));
    list.push_back(std::move(json));
  }
  return list;
}

void AddFault(const Fault& fault, Json& json) {
  json.update({{"error", fault.error},
               {"candidates", ToJson(fault.candidates)},
               {"more_candidates", fault.more_candidates},
               {"nvml", Json::object()}});
  if (!fault.advice.empty()) json["advice"] = fault.advice;
  if (!fault.command.empty()) json["command"] = fault.command;
  const auto& [xids, corrected, uncorrected] = fault.health;
  if (xids) json["nvml"]["xids"] = *xids;
  if (corrected) json["nvml"]["corrected_ecc_errors"] = *corrected;
  if (uncorrected) json["nvml"]["uncorrected_ecc_errors"] = *uncorrected;
}

Json AccessJson(const Finding& finding) {
  const Access& access = finding.access;
  Json json = {{"type", Name(access.operation)},
               {"address", Hex(access.address)},
               {"size", access.bytes},
               {"device", access.device}};
  if (finding.kernel.empty()) return json;
  json.update({{"block", access.block},
               {"thread", access.thread},
               {"instruction", Hex(access.instruction_offset)}});
  if (!access.source.function.empty()) json["function"] = access.source.function;
  if (access.source.line != 0)
    json.update({{"file", access.source.file}, {"line", access.source.line}});
  if (const std::string line = SourceLine(access.source); !line.empty()) json["source"] = line;
  if (finding.argument) AddArgument(*finding.argument, json);
  return json;
}

Record MakeRecord(std::string_view type, const Origin& origin, Json json) {
  json.update({{"schema", kSchema}, {"type", type}, {"pid", origin.pid}, {"host", origin.host}});
  if (origin.rank) json["rank"] = *origin.rank;
  if (origin.local_rank) json["local_rank"] = *origin.local_rank;
  if (origin.world_size) json["world_size"] = *origin.world_size;
  if (origin.restart) json["restart"] = *origin.restart;
  if (!origin.job.empty()) json["job"] = origin.job;
  return Record(std::move(json));
}

}  // namespace

Record BareRecord(std::string_view type, const Origin& origin) {
  return MakeRecord(type, origin, Json::object());
}

Record FindingRecord(const Finding& finding, const Origin& origin, const Scope& scope) {
  Json json = {{"kind", Name(finding.kind)}, {"message", Message(finding)}};
  if (!scope.name.empty()) json["test"] = scope.name;
  if (scope.Expects(finding.kind)) json["expected"] = true;
  if (!finding.kernel.empty())
    json.update({{"kernel", Demangle(finding.kernel)}, {"symbol", finding.kernel}});
  if (finding.leak)
    json["leaked"] = {{"allocations", finding.leak->allocations}, {"size", finding.leak->bytes}};
  if (!finding.call.empty()) json["call"] = finding.call;
  if (finding.HasAccess()) json["access"] = AccessJson(finding);
  json["stack"] = ToJson(finding.launched_at);
  if (const std::optional<DeviceMismatch>& mismatch = finding.mismatch) {
    json.update({{"cause", Name(mismatch->cause)}, {"advice", Advice(finding)}});
    if (mismatch->switched_at != StackId::kNone)
      json["switch_stack"] = ToJson(mismatch->switched_at);
  }
  if (const std::optional<Race>& race = finding.race) {
    json.update({{"stream", Hex(race->stream)},
                 {"advice", Advice(finding)},
                 {"reissue_stack", ToJson(race->reissued_at)}});
  }
  AddOrigins(finding.captured_at, finding.forward_at, json);
  if (finding.fault) AddFault(*finding.fault, json);
  if (finding.allocation) json["allocation"] = ToJson(*finding.allocation);
  if (const std::optional<SharedMemory>& shared = finding.shared) {
    json["shared"] = {{"address", Hex(shared->begin)},
                      {"static_size", shared->static_bytes},
                      {"dynamic_size", shared->dynamic_bytes}};
  }
  if (finding.neighbour) json["neighbour"] = ToJson(*finding.neighbour);
  for (const Allocation& each : finding.adjacent) {
    json["adjacent"].emplace_back(Extent(each))["allocated_at"] =
        OwnLocation(ResolveStack(each.allocated_at));
  }
  json["suppression"] = RuleFor(SubjectOf(Field(&json)), Name(finding.kind));
  return MakeRecord("finding", origin, std::move(json));
}

Record UnfinishedRecord(std::span<const Launch> launches, uint64_t more, const Origin& origin) {
  return MakeRecord("unfinished", origin,
                    {{"launches", ToJson(launches)}, {"more_launches", more}});
}

Record SummaryRecord(const Summary& summary, const Origin& origin) {
  Json unchecked = Json::array();
  for (const UncheckedKernel& row : summary.unchecked) {
    unchecked.push_back(
        {{"kernel", row.kernel}, {"reason", row.reason}, {"launches", row.launches}});
  }
  Json json = {{"findings", summary.findings},
               {"launches", summary.launches},
               {"checked_launches", summary.checked_launches},
               {"unchecked", unchecked},
               {"fallbacks", summary.fallbacks},
               {"block_bounds_launches", summary.block_bounds_launches},
               {"incomplete", summary.incomplete}};
  if (summary.cupti_launches) json["cupti_launches"] = *summary.cupti_launches;
  if (!summary.noticed.empty() || !summary.unnoticed.empty())
    json["shrunk"] = {{"noticed", summary.noticed}, {"unnoticed", summary.unnoticed}};
  if (!summary.rules.empty()) json["suppressed"] = summary.suppressed;
  for (const RuleUse& row : summary.rules) {
    json["suppressions"].push_back(
        {{"rule", row.rule}, {"place", row.place}, {"findings", row.findings}});
  }
  return MakeRecord("summary", origin, std::move(json));
}

}  // namespace cushadow::report
