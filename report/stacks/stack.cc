#include "report/stacks/stack.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "base/interned.h"
#include "base/loaded_modules.h"
#include "base/locks.h"
#include "base/mix.h"
#include "base/per_process.h"
#include "report/stacks/debug_info.h"
#include "report/stacks/native_stack.h"
#include "report/stacks/python_stack.h"
#include "report/stacks/symbols.h"

namespace cushadow::report {
namespace {

constexpr size_t kMaxFramesUnderPython = 56;  // The frames beyond are nearly all the interpreter's.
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

// Python's frames, each described once.
class PythonFrames {
 public:
  std::vector<SharedFrame> OfThisThread(uint64_t generation) {
    const Lock lock(mutex_);
    if (std::exchange(generation_, generation) != generation) by_position_.clear();
    ClearIfLarge(by_content_);
    ClearIfLarge(by_position_);
    std::vector<SharedFrame> frames;
    for (const PythonPosition& position : WalkPythonStack()) frames.push_back(Intern(position));
    return frames;
  }

 private:
  SharedFrame Intern(const PythonPosition& position) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool entry = position.called_from_native;
    SharedFrame& known = by_position_[{position.code, position.bytecode_offset, entry}];
    if (known) return known;
    Frame frame = DescribePythonFrame(position);
    const uint64_t hash = absl::HashOf(frame.function, frame.file, frame.line, entry);
    SharedFrame& same = by_content_[hash];
    if (!same) same = std::make_shared<PythonFrame>(PythonFrame{std::move(frame), entry, hash});
    return known = same;
  }

  Mutex<rank::kFrames> mutex_;
  absl::flat_hash_map<uint64_t, SharedFrame> by_content_ ABSL_GUARDED_BY(mutex_);
  // A shortcut keyed by addresses, good for one generation of Python's code objects.
  uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_map<std::tuple<const void*, int32_t, bool>, SharedFrame> by_position_
      ABSL_GUARDED_BY(mutex_);
};

struct Table {
  SpinLock mutex;
  Interned<Frames> stacks ABSL_GUARDED_BY(mutex);
  // The same kind of shortcut, by a hash of both parts of a stack.
  uint64_t generation ABSL_GUARDED_BY(mutex) = 0;
  absl::flat_hash_map<uint64_t, StackId> by_hash ABSL_GUARDED_BY(mutex);
};

[[gnu::cold]] StackId InternStack(NativeStackId native, uint64_t shortcut, uint64_t generation) {
  Frames frames{ReturnAddresses(native), PerProcess<PythonFrames>().OfThisThread(generation)};
  uint64_t hash = absl::HashOf(frames.native);
  for (const SharedFrame& frame : frames.python) hash = absl::HashOf(hash, frame->hash);
  auto& table = PerProcess<Table>();
  const Lock lock(table.mutex);
  const StackId id{table.stacks.Intern(hash, [&] { return std::move(frames); })};
  ClearIfLarge(table.by_hash);
  if (table.generation == generation) table.by_hash[shortcut] = id;
  return id;
}

Frames FramesOf(StackId id) {
  auto& table = PerProcess<Table>();
  const Lock lock(table.mutex);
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
  const uint64_t generation = PythonCodeGeneration();
  {
    const Lock lock(table.mutex);
    if (generation != table.generation) {
      table.generation = generation;
      table.by_hash.clear();
    }
    if (const auto known = table.by_hash.find(hash);
        known != table.by_hash.end() &&
        table.stacks.IsFresh(static_cast<uint32_t>(known->second))) {
      return known->second;
    }
  }
  return InternStack(native, hash, generation);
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

uint64_t PlaceOf(StackId id) {
  auto& table = PerProcess<Table>();
  const Lock lock(table.mutex);
  const Frames* frames = table.stacks.Find(static_cast<uint32_t>(id));
  if (frames == nullptr || frames->python.empty()) return static_cast<uint64_t>(id);
  return frames->python.front()->hash;
}

uint64_t PythonPartOf(StackId id) {
  uint64_t hash = 0;
  for (const SharedFrame& frame : FramesOf(id).python) hash = Mixed(hash, frame->hash);
  return hash;
}

bool IsOfNvidiaLibrary(StackId call) {
  constexpr std::array kLibraries{"libcublas",   "libcudnn",    "libcufft",
                                  "libcurand",   "libcusolver", "libcusparse",
                                  "libcutensor", "libnccl",     "libnvshmem"};
  for (void* address : FramesOf(call).native) {
    const std::string module = LocateReturnAddress(address).module;
    if (IsOurs(module)) continue;
    return std::ranges::any_of(
        kLibraries, [&](const char* name) { return BaseName(module).starts_with(name); });
  }
  return false;
}

}  // namespace cushadow::report
