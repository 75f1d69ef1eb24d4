#include "report/json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "report/elements.h"
#include "report/message.h"
#include "report/operators.h"
#include "report/rules.h"
#include "report/stacks/folding.h"
#include "report/stacks/symbols.h"
#include "report/summary.h"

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
    if (IsCompiled(stack, &frame - stack.data())) {
      entry.update(
          {{"file", ""}, {"line", 0}, {"compiled", {{"file", frame.file}, {"line", frame.line}}}});
    }
    if (frame.inlined) entry["inlined"] = true;
    if (!frame.source.empty()) entry["source"] = frame.source;
    frames.push_back(std::move(entry));
  }
  return frames;
}

Json Extent(const Allocation& allocation) {
  Json json = {{"address", Hex(allocation.begin.word())},
               {"size", allocation.bytes},
               {"memory", Name(allocation.memory)},
               {"tensor", allocation.tensor},
               {"device", allocation.device}};
  if (const std::string name = NameOf(allocation.name); !name.empty()) json["name"] = name;
  return json;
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

void AddOrigins(std::string_view work, StackId launched_at, StackId captured_at,
                const Activity& activity, Json& json) {
  if (captured_at != StackId::kNone) json["capture_stack"] = ToJson(captured_at);
  if (activity.forward_at != StackId::kNone) json["forward_stack"] = ToJson(activity.forward_at);
  if (const std::string name = OperatorOf(launched_at, work, activity); !name.empty())
    json["operator"] = name;
  if (activity.step != Activity::kNoStep) json["step"] = activity.step;
}

Json ToJson(const View& view) {
  Json json = {{"address", Hex(view.data.word())},
               {"dtype", view.shape.dtype},
               {"element_size", view.shape.element_bytes},
               {"shape", view.shape.sizes},
               {"strides", view.shape.strides}};
  if (!view.name.empty()) json["name"] = view.name;
  return json;
}

Json ToJson(const Element& element) {
  Json json = ToJson(element.view);
  json["element_address"] = Hex(element.address.word());
  if (const std::optional<Numbers> index = IndexAt(element.view, element.address))
    json["index"] = *index;
  if (element.as_allocated) json["as_allocated"] = true;
  for (const std::string& each : Observations(element.view, element.address))
    json["observations"].push_back(each);
  return json;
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
    AddOrigins(launch.kernel, launch.launched_at, launch.captured_at, launch.activity, json);
    for (const auto& [argument, allocation] : launch.tensors)
      AddArgument(argument, json["tensors"].emplace_back(ToJson(allocation)));
    list.push_back(std::move(json));
  }
  return list;
}

Json ToJson(const Health& health) {
  Json json = Json::object();
  if (health.xids) json["xids"] = *health.xids;
  if (health.corrected_errors) json["corrected_ecc_errors"] = *health.corrected_errors;
  if (health.uncorrected_errors) json["uncorrected_ecc_errors"] = *health.uncorrected_errors;
  return json;
}

Json ToJson(const SharedMemory& shared) {
  return {{"address", Hex(shared.begin)},
          {"static_size", shared.static_bytes},
          {"dynamic_size", shared.dynamic_bytes}};
}

Json ToJson(const Amount& amount) {
  return {{"allocations", amount.allocations}, {"size", amount.bytes}};
}

Json ToJson(const BadIndex& index) { return {{"value", index.value}, {"bound", index.bound}}; }

Json ToJson(StreamHandle stream) { return Hex(static_cast<uint64_t>(stream)); }
Json ToJson(uint64_t number) { return number; }
Json ToJson(const char* text) { return text; }

Json ToJson(const Access& access, const Actor& actor) {
  Json json = {{"type", Name(access.operation)},
               {"address", Hex(access.address.word())},
               {"size", access.bytes},
               {"device", actor.device}};
  if (actor.kernel.empty()) return json;
  if (access.thread_is_known) json.update({{"block", access.block}, {"thread", access.thread}});
  json["instruction"] = Hex(access.instruction_offset);
  if (!access.source.function.empty()) json["function"] = access.source.function;
  if (access.source.line != 0)
    json.update({{"file", access.source.file}, {"line", access.source.line}});
  if (const std::string line = SourceLine(access.source); !line.empty()) json["source"] = line;
  for (const Frame& caller : access.callers) {
    Json& entry = json["callers"].emplace_back(Json{{"file", caller.file}, {"line", caller.line}});
    if (const std::string line = SourceLine(caller); !line.empty()) entry["source"] = line;
  }
  if (access.argument) AddArgument(*access.argument, json);
  return json;
}

Json ToJson(const Unwritten& unwritten) {
  return {{"offset", unwritten.first}, {"end", unwritten.end}, {"size", unwritten.bytes}};
}

Json ToJson(const Actor& actor) {
  Json json = {{"stack", ToJson(actor.launched_at)}};
  if (actor.kernel.empty()) {
    json["call"] = actor.call;
  } else {
    json.update({{"kernel", Demangle(actor.kernel)}, {"symbol", actor.kernel}});
  }
  AddOrigins(actor.kernel.empty() ? actor.call : actor.kernel, actor.launched_at, actor.captured_at,
             actor.activity, json);
  return json;
}

Json ToJson(const OtherSide& side) {
  Json json = ToJson(side.actor);
  json["access"] = ToJson(side.access, side.actor);
  if (side.stream) json["stream"] = ToJson(*side.stream);
  return json;
}

Json ToJson(const std::vector<UncheckedKernel>& rows) {
  Json list = Json::array();
  for (const UncheckedKernel& row : rows)
    list.push_back({{"kernel", row.kernel}, {"reason", row.reason}, {"launches", row.launches}});
  return list;
}

template <class T>
Json ToJson(const std::vector<T>& values) requires std::same_as<T, View> || std::same_as<T, Actor> {
  Json list = Json::array();
  for (const T& each : values) list.push_back(ToJson(each));
  return list;
}

// Adds the fields that a kind names to its record, unless they are empty.
struct FieldWriter {
  const Actor& actor;
  Json& json;

  void operator()(const char* key, const auto& value) const { json[key] = ToJson(value); }
  void operator()(const char* key, const Access& access) const {
    json[key] = ToJson(access, actor);
  }
  void operator()(const char* key, const Arrival& arrival) const {
    json[key] = ToJson(arrival.at, actor);
    for (const char* of_memory : {"type", "address", "size"}) json[key].erase(of_memory);
  }
  template <class T>
  void operator()(const char* key, const std::optional<T>& value) const {
    if (value) (*this)(key, *value);
  }
  void operator()(const char* key, StackId stack) const {
    if (stack != StackId::kNone) json[key] = ToJson(stack);
  }
  void operator()(const char* key, const std::string& text) const {
    if (!text.empty()) json[key] = text;
  }
};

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
  const Actor& actor = finding.actor;
  const Wording wording = WordingOf(finding);
  Json json = {{"kind", Name(finding.kind())},
               {"message", wording.message},
               {"stack", ToJson(actor.launched_at)}};
  const FieldWriter field{actor, json};
  field("advice", wording.advice);
  field("test", scope.name);
  if (scope.Expects(finding.kind())) json["expected"] = true;
  field("kernel", Demangle(actor.kernel));
  field("symbol", actor.kernel);
  field("call", actor.call);
  AddOrigins(actor.kernel.empty() ? actor.call : actor.kernel, actor.launched_at, actor.captured_at,
             actor.activity, json);
  field("tensor", finding.element);
  field("neighbour_view", finding.neighbour_view);
  if (finding.module)
    json.update({{"module", finding.module->path}, {"module_class", finding.module->type}});
  std::visit([&](const auto& kind) { kind.EachField(field); }, finding.detail);
  for (const Allocation& each : finding.adjacent) {
    json["adjacent"].emplace_back(Extent(each))["allocated_at"] =
        OwnLocation(ResolveStack(each.allocated_at));
  }
  json["suppression"] = RuleFor(SubjectOf(Field(&json)), Name(finding.kind()));
  return MakeRecord("finding", origin, std::move(json));
}

Record UnfinishedRecord(std::span<const Launch> launches, uint64_t more, const Origin& origin) {
  return MakeRecord("unfinished", origin,
                    {{"launches", ToJson(launches)}, {"more_launches", more}});
}

Record SummaryRecord(const Summary& summary, const Origin& origin) {
  Json json = {{"findings", summary.findings},
               {"launches", summary.launches},
               {"checked_launches", summary.checked_launches},
               {"unchecked", ToJson(summary.unchecked)},
               {"fallbacks", summary.fallbacks},
               {"block_bounds_launches", summary.block_bounds_launches},
               {"incomplete", summary.incomplete}};
  if (!summary.partly_checked.empty()) json["partly_checked"] = ToJson(summary.partly_checked);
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
