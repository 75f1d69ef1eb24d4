#include "frameworks/torch_autograd.h"

#include <array>
#include <atomic>
#include <cstdint>

#include "base/cpu/returned.h"
#include "base/guarded.h"
#include "base/per_process.h"
#include "frameworks/torch_layout.h"
#include "frameworks/torch_modules.h"
#include "frameworks/torch_symbols.h"

#define CUSHADOW_NEXT_SEQUENCE_NUMBER "_ZN2at15sequence_number17get_and_incrementEv"

namespace cushadow::frameworks {
namespace {

// The latest nodes' forward calls. Each half is stored with enough of its key to tell when it was
// replaced.
class NodeCalls {
 public:
  void Put(uint64_t thread, uint64_t number, ForwardCall call) {
    const uint64_t tag = uint64_t{Tag(thread, number)} << 32;
    auto& [stack, modules] = Entry(thread, number);
    stack.store(tag | static_cast<uint32_t>(call.stack), std::memory_order_relaxed);
    modules.store(tag | static_cast<uint32_t>(call.modules), std::memory_order_relaxed);
  }

  ForwardCall Get(uint64_t thread, uint64_t number) {
    const auto half = [&](size_t index) -> uint32_t {
      const uint64_t word = Entry(thread, number)[index].load(std::memory_order_relaxed);
      return word >> 32 == Tag(thread, number) ? word : 0;
    };
    return {report::StackId{half(0)}, report::ModulesId{half(1)}};
  }

 private:
  static constexpr int kIndexBits = 18;

  static uint32_t Tag(uint64_t thread, uint64_t number) {
    return thread << 20 ^ number >> kIndexBits;
  }
  using Halves = std::array<std::atomic<uint64_t>, 2>;
  Halves& Entry(uint64_t thread, uint64_t number) {
    return entries_[(number + thread * 40'503) % entries_.size()];
  }

  std::array<Halves, 1 << kIndexBits> entries_{};
};

// A std::shared_ptr<Node> up to PyTorch 2.12; from 2.13 an intrusive pointer, without `control`.
struct NodePointer {
  char* node = nullptr;
  char* control = nullptr;
};
using CurrentNode = cpu::Returned (*)();

constinit std::atomic<bool> noting{false};
constinit std::atomic<CurrentNode> current_node{nullptr};

void NoteNode(uint64_t number) {
  static const auto thread_id = [] {
    current_node = TorchSymbol<CurrentNode>(kTorchCpu, "_ZN5torch8autograd16get_current_nodeEv");
    return TorchSymbol<uint64_t (*)()>(kTorchCpu, "_ZN2at14RecordFunction15currentThreadIdEv");
  }();
  if (thread_id == nullptr) return;
  const report::StackId here = report::CaptureStack(report::NativeDepth::kNone);
  PerProcess<NodeCalls>().Put(thread_id(), number,
                              {here, RunningModules(ForwardCallOfNode().modules)});
}

}  // namespace

void StartNotingForwardStacks() { noting = true; }

ForwardCall ForwardCallOfNode() {
  const CurrentNode get = current_node.load(std::memory_order_relaxed);
  NodePointer pointer;
  if (get != nullptr) cpu::CallInto(&pointer, get);
  if (pointer.node == nullptr) return {};
  const bool shared = pointer.control != nullptr;
  const auto* words = reinterpret_cast<const uint64_t*>(pointer.node);
  const uint64_t number = words[shared ? 3 : 2];
  const uint64_t thread = words[shared ? 6 : 5];
  // Gives back our reference, which is never the last: the engine is running this node.
  --std::atomic_ref(*reinterpret_cast<uint32_t*>((shared ? pointer.control : pointer.node) + 8));
  return PerProcess<NodeCalls>().Get(thread, number);
}

[[gnu::visibility("default")]] uint64_t NextSequenceNumber() asm(CUSHADOW_NEXT_SEQUENCE_NUMBER);

uint64_t NextSequenceNumber() {
  static const auto original =
      TorchSymbol<uint64_t (*)()>(kTorchCpu, CUSHADOW_NEXT_SEQUENCE_NUMBER);
  static constinit thread_local uint64_t own_count = 0;  // For a PyTorch that we cannot find.
  const uint64_t number = original != nullptr ? original() : own_count++;
  if (noting.load(std::memory_order_relaxed)) Guarded([&] { NoteNode(number); });
  return number;
}

}  // namespace cushadow::frameworks
