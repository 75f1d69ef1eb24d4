#include "report/stack.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <string_view>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "base/foresight.h"
#include "base/interned.h"
#include "base/loaded_modules.h"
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

struct PythonFrame {
  Frame frame;
  bool called_from_native;
  uint64_t hash;
};
using SharedFrame = std::shared_ptr<const PythonFrame>;

struct Frames {
  std::vector<void*> native;
  std::vector<SharedFrame> python;
};

struct Table {
  SpinLock mutex;
  Interned<Frames> stacks;
  absl::flat_hash_map<uint64_t, SharedFrame> by_content;

  // Shortcuts keyed by addresses, good for one generation of Python's code objects.
  uint64_t generation = 0;
  absl::flat_hash_map<uint64_t, StackId> by_hash;  // Of both parts of a stack.
  absl::flat_hash_map<std::tuple<const void*, int32_t, bool>, SharedFrame> by_position;

  SharedFrame InternFrame(const PythonPosition& position) {
    const bool entry = position.called_from_native;
    SharedFrame& known = by_position[{position.code, position.bytecode_offset, entry}];
    if (known) return known;
    Frame frame = DescribePythonFrame(position);
    const uint64_t hash = absl::HashOf(frame.function, frame.file, frame.line, entry);
    SharedFrame& same = by_content[hash];
    if (!same) same = std::make_shared<PythonFrame>(PythonFrame{std::move(frame), entry, hash});
    return known = same;
  }

  [[gnu::cold]] StackId Intern(NativeStackId native) {
    ClearIfLarge(by_content);
    ClearIfLarge(by_position);
    ClearIfLarge(by_hash);
    Frames frames{ReturnAddresses(native)};
    uint64_t hash = absl::HashOf(frames.native);
    for (const PythonPosition& position : WalkPythonStack())
      hash = absl::HashOf(hash, frames.python.emplace_back(InternFrame(position))->hash);
    return StackId{stacks.Intern(hash, [&] { return std::move(frames); })};
  }
};

Frames FramesOf(StackId id) {
  auto& table = PerProcess<Table>();
  const std::lock_guard lock(table.mutex);
  const Frames* frames = table.stacks.Find(static_cast<uint32_t>(id));
  return frames != nullptr ? *frames : Frames();
}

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
  if (const auto known = table.by_hash.find(hash);
      known != table.by_hash.end() && table.stacks.IsFresh(static_cast<uint32_t>(known->second))) {
    Foresight::Note(*known);
    return known->second;
  }
  const StackId id = table.Intern(native);
  table.by_hash[hash] = id;
  return id;
}

}  // namespace

StackId CaptureStack(NativeDepth depth) { return CaptureFrames(depth, kMaxFramesUnderPython); }

StackId CaptureOuterStack(NativeDepth depth) { return CaptureFrames(depth, 0); }

Stack ResolveStack(StackId id) {
  const auto [native, python] = FramesOf(id);
  Stack stack;
  auto next = python.begin();
  for (void* address : native) {
    Frame frame = DescribeReturnAddress(address);
    if (frame.function.starts_with("_PyEval_EvalFrameDefault")) {
      for (bool entry = false; !entry && next != python.end(); ++next) {
        stack.push_back((*next)->frame);
        entry = (*next)->called_from_native;
      }
    } else if (!IsInterpreter(frame.module) && !IsOurs(frame.module)) {
      stack.push_back(std::move(frame));
    }
  }
  for (; next != python.end(); ++next) stack.push_back((*next)->frame);
  return WithDebugInfo(stack);
}

std::string InnermostModule(StackId id) {
  for (void* address : FramesOf(id).native) {
    if (Frame frame = LocateReturnAddress(address); !IsOurs(frame.module)) return frame.module;
  }
  return "";
}

}  // namespace cushadow::report
