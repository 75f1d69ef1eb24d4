#pragma once

#include <cuda.h>

#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "launch/graphs/graph_memory.h"
#include "launch/graphs/graph_parts.h"
#include "launch/graphs/replay_order.h"
#include "launch/graphs/replay_plan.h"
#include "launch/graphs/replay_races.h"
#include "launch/graphs/replay_values.h"

namespace cushadow::launch {

// What we know of an executable graph. One thread at a time.
class Executable {
 public:
  using Call = absl::FunctionRef<CUresult()>;

  Executable(CUgraph graph, bool device_launches);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  // Replaces all parts with those of `source` or, given `owner`, only that node's.
  CUresult CopyFrom(CUgraph source, CUgraphNode owner, Call call);

  CUresult SetKernel(CUgraphExec handle, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& launch,
                     Call call);
  void SetTransfer(CUgraphNode node, const Transfer& transfer, const GraphCopy::Content& content);
  void SetEvent(CUgraphNode node, CUevent event, bool recorded);
  void SetEnabled(CUgraphNode node, bool enabled);
  void ForgetNode(CUgraphNode node);
  // After the first CopyFrom. The edition lasts until the program changes anything.
  void MakeQuietEdition(CUgraphExec handle);

  // Returns the executable to launch. The replay is counted first: the monitor may end the process
  // before the driver has returned.
  CUgraphExec BeforeReplay(CUgraphExec handle, CUstream stream);
  // Puts the program's own kernels back, as far as their nodes can still be named.
  void Withdraw(CUgraphExec handle, const absl::Status& reason);
  // Right after BeforeReplay. `call` launches the executable that it returned.
  CUresult Replay(CUstream stream, Call call);
  // If the driver then refused a replay.
  void CancelReplay();

  bool HasLostItsContext() const { return context_ && context_->destroyed(); }

  const CUgraph graph;  // That it was instantiated from.

 private:
  GraphSetting Setting(CUgraph source) const {
    return {context_, replay_.address, device_launches_, source};
  }
  std::unique_ptr<GraphKernel>* PlaceOf(CUgraphNode node);
  void Replace(std::unique_ptr<GraphKernel>& place, std::unique_ptr<GraphKernel> fresh);
  void PlanOrder(CUstream stream);
  void NoteChange();
  void ForgetPlans();
  ReplayPlan& Plan();  // Of the current edition.
  void ChooseEdition(CUstream stream);
  void Prepare(CUgraphExec handle, CUstream stream);
  void RenewBounds(CUgraphExec handle);
  void Reinstall(CUgraphExec handle, GraphKernel& kernel, const Measurement* measurement);

  // Tells the twins which replay this is and how the map stands.
  absl::Status Announce(CUstream stream, shadow::StreamOrder::Mark mark,
                        report::StackId replayed_at);
  absl::Status AnnounceInOrder(CUstream stream, const abi::Replay& replay);

  const std::shared_ptr<Context> context_;
  const ReplaySlot replay_;
  const bool device_launches_;
  // No host comes before a launch by the device. So all replays go by this one in the History, and
  // ask about any access outside the first bounds.
  std::optional<uint64_t> standing_replay_;
  GraphParts parts_;
  bool knows_enabled_ = true;          // Whether the parts say which nodes run.
  bool addressable_ = true;            // Whether our kernels' nodes are those of `graph`.
  std::optional<GraphMemory> memory_;  // None if all nodes are to be looked at.
  GraphShape shape_;
  std::optional<ReplayOrder> order_;
  ReplayRaces races_;
  ReplayValues values_;
  std::array<std::optional<ReplayPlan>, 2> plans_;  // By edition.
  CUgraphExec quiet_ = nullptr;
  Edition edition_ = Edition::kOwn;  // Of the latest replay.
  bool unseen_ = true;               // Whether its bounds have changed since they were last used.
  bool ran_quietly_ = false;
  std::optional<shadow::StreamKey> last_stream_;
  std::optional<uint64_t> last_replay_;
  std::optional<shadow::StreamOrder::Mark> last_mark_;
  shadow::StreamOrder::Clock after_last_;  // The driver runs an executable's replays in turn.
};

}  // namespace cushadow::launch
