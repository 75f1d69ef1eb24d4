#include "report/json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "report/message.h"
#include "report/symbols.h"

namespace cushadow::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSchema = 1;

// Addresses are strings, as many JSON readers round large integers.
std::string Hex(uint64_t number) { return absl::StrCat("0x", absl::Hex(number)); }

Json ToJson(StackId id) {
  Json frames = Json::array();
  for (const Frame& frame : ResolveStack(id)) {
    Json entry = {{"function", frame.function}, {"file", frame.file}, {"line", frame.line}};
    if (!frame.IsPython()) entry.update({{"module", frame.module}, {"offset", Hex(frame.offset)}});
    frames.push_back(std::move(entry));
  }
  return frames;
}

Json ToJson(const Allocation& allocation) {
  Json json = {{"address", Hex(allocation.begin)},  {"size", allocation.bytes},
               {"memory", Name(allocation.memory)}, {"tensor", allocation.tensor},
               {"device", allocation.device},       {"stack", ToJson(allocation.allocated_at)}};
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
  if (finding.argument) AddArgument(*finding.argument, json);
  return json;
}

std::string Line(std::string_view type, int pid, const Json& fields) {
  Json record = {{"schema", kSchema}, {"type", type}, {"pid", pid}};
  record.update(fields);
  return record.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string FindingJson(const Finding& finding, int pid) {
  Json json = {{"kind", Name(finding.kind)}, {"message", Message(finding)}};
  if (!finding.kernel.empty()) json["kernel"] = finding.kernel;
  if (!finding.call.empty()) json["call"] = finding.call;
  if (!finding.race && !finding.fault) json["access"] = AccessJson(finding);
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
  return Line("finding", pid, json);
}

std::string UnfinishedJson(std::span<const Launch> launches, uint64_t more, int pid) {
  return Line("unfinished", pid, {{"launches", ToJson(launches)}, {"more_launches", more}});
}

std::string SummaryJson(const Summary& summary, int pid) {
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
  return Line("summary", pid, json);
}

}  // namespace cushadow::report
