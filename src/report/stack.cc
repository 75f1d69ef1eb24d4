#include "report/stack.h"

#include <algorithm>
#include <mutex>
#include <string_view>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "base/foresight.h"
#include "base/mix.h"
#include "base/per_process.h"
#include "base/spin_lock.h"
#include "report/debug_info.h"
#include "report/native_stack.h"
#include "report/python_stack.h"
#include "report/symbols.h"

namespace cushadow::report {
namespace {

constexpr size_t kMaxFramesUnderPython = 56;  // Those beyond are nearly all the interpreter's.
static_assert(static_cast<size_t>(NativeDepth::kDeep) <= kMaxNativeFrames);

// A Python frame as an index into Table::python_frames, and whether native code called it.
using PythonEntry = std::pair<uint32_t, bool>;
using Record = std::pair<NativeStackId, std::vector<PythonEntry>>;

struct Table {
  SpinLock mutex;
  std::vector<Record> records{1};
  std::vector<Frame> python_frames;
  absl::flat_hash_map<Record, StackId> by_record;
  absl::flat_hash_map<std::tuple<std::string, std::string, int>, uint32_t> by_location;

  // Shortcuts keyed by addresses, good for one generation of Python's code objects.
  uint64_t generation = 0;
  absl::flat_hash_map<uint64_t, StackId> by_hash;  // Of both parts of a stack.
  absl::flat_hash_map<std::pair<const void*, int32_t>, uint32_t> by_position;

  uint32_t InternFrame(const PythonPosition& position) {
    const auto [known, fresh] = by_position.try_emplace({position.code, position.bytecode_offset});
    if (fresh) {
      Frame frame = DescribePythonFrame(position);
      const auto [same, added] =
          by_location.try_emplace({frame.function, frame.file, frame.line}, python_frames.size());
      if (added) python_frames.push_back(std::move(frame));
      known->second = same->second;
    }
    return known->second;
  }

  [[gnu::cold]] StackId Intern(NativeStackId native) {
    Record record{native, {}};
    for (const PythonPosition& position : WalkPythonStack())
      record.second.emplace_back(InternFrame(position), position.called_from_native);
    const auto [known, fresh] = by_record.try_emplace(record, static_cast<StackId>(records.size()));
    if (fresh) records.push_back(std::move(record));
    return known->second;
  }
};

bool IsOurs(std::string_view module) { return BaseName(module).starts_with("libcushadow"); }

bool IsInterpreter(std::string_view module) {
  const std::string_view name = BaseName(module);
  return name.starts_with("python") || name.starts_with("libpython");
}

StackId CaptureFrames(NativeDepth depth, size_t most_under_python) {
  const uint64_t python = HashPythonStack();
  const size_t most = python != 0 ? most_under_python : kMaxNativeFrames;
  const NativeStackId native = CaptureNativeStack(std::min(static_cast<size_t>(depth), most));
  const uint64_t hash = Mixed(python, static_cast<uint64_t>(native));

  auto& table = PerProcess<Table>();
  const std::lock_guard lock(table.mutex);
  if (const uint64_t generation = PythonCodeGeneration(); generation != table.generation) {
    table.generation = generation;
    table.by_hash.clear();
    table.by_position.clear();
  }
  if (const auto known = table.by_hash.find(hash); known != table.by_hash.end()) {
    Foresight::Note(*known);
    return known->second;
  }
  const StackId id = table.Intern(native);
  table.by_hash.emplace(hash, id);
  return id;
}

}  // namespace

StackId CaptureStack(NativeDepth depth) { return CaptureFrames(depth, kMaxFramesUnderPython); }

StackId CaptureOuterStack(NativeDepth depth) { return CaptureFrames(depth, 0); }

Stack ResolveStack(StackId id) {
  NativeStackId native{};
  std::vector<std::pair<Frame, bool>> python;
  {
    auto& table = PerProcess<Table>();
    const std::lock_guard lock(table.mutex);
    const Record& record = table.records.at(static_cast<size_t>(id));
    native = record.first;
    for (const auto& [frame, entry] : record.second) {
      python.emplace_back(table.python_frames[frame], entry);
    }
  }
  Stack stack;
  auto next = python.begin();
  for (void* address : ReturnAddresses(native)) {
    Frame frame = DescribeReturnAddress(address);
    if (frame.function.starts_with("_PyEval_EvalFrameDefault")) {
      for (bool entry = false; !entry && next != python.end(); ++next) {
        stack.push_back(next->first);
        entry = next->second;
      }
    } else if (!IsInterpreter(frame.module) && !IsOurs(frame.module)) {
      stack.push_back(std::move(frame));
    }
  }
  for (; next != python.end(); ++next) stack.push_back(next->first);
  return WithDebugInfo(stack);
}

std::string InnermostModule(StackId id) {
  auto& table = PerProcess<Table>();
  std::unique_lock lock(table.mutex);
  const NativeStackId native = table.records.at(static_cast<size_t>(id)).first;
  lock.unlock();
  for (void* address : ReturnAddresses(native)) {
    if (Frame frame = LocateReturnAddress(address); !IsOurs(frame.module)) return frame.module;
  }
  return "";
}

}  // namespace cushadow::report
