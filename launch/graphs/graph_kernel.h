#pragma once

#include <cuda.h>

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "launch/driver/context.h"
#include "launch/eager/binding.h"
#include "launch/graphs/graph_setting.h"
#include "launch/host_checks/captured_pointers.h"
#include "launch/host_checks/reuse.h"
#include "launch/races/footprint.h"
#include "launch/races/witness_tables.h"
#include "launch/twins/kernel.h"
#include "launch/twins/parameters.h"
#include "launch/values/job.h"
#include "shadow/map_view.h"

namespace cushadow::launch {

// In watch mode, or with launches left out, a graph has a second executable with bare twins.
// Changing the first back and forth would make each of its nodes slower for good.
enum class Edition : uint8_t { kOwn, kQuiet };

// A kernel node of an executable graph, which runs a twin if it can. One thread at a time.
class GraphKernel {
 public:
  using Apply = absl::FunctionRef<CUresult(const CUDA_KERNEL_NODE_PARAMS&)>;

  // Copies what it needs of `launch`.
  GraphKernel(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& launch, const GraphSetting& setting);
  GraphKernel(const GraphKernel&) = delete;
  GraphKernel& operator=(const GraphKernel&) = delete;
  ~GraphKernel();

  CUgraphNode node() const { return node_; }
  const std::string& name() const { return kernel_->name(); }

  Kernel& kernel() const { return *kernel_; }
  StampSlot stamp() const { return stamp_; }
  // In the History, for as long as it stays as it is.
  uint64_t HistoryId(Edition edition);
  const CapturedNode& captured() const { return captured_; }
  const Footprint& footprint() const { return footprint_; }
  std::shared_ptr<const std::string> shared_name() const { return kernel_->shared_name(); }

  // Before InstallTwin. A kernel with tiles takes the arguments of the one before it as hints,
  // since that one often hands it the pointers for its tensor maps.
  void Follow(const GraphKernel& before);
  std::span<const CapturedPointer> hinted() const { return hinted_; }

  // Why it is not checked, if it is not.
  const absl::Status& status() const { return status_; }
  void GiveUp(absl::Status reason) { status_ = std::move(reason); }

  // Whether the graph holds a twin for it.
  bool installed() const { return Of(Edition::kOwn).twin != nullptr; }
  const std::shared_ptr<Twin>& twin() const { return Of(Edition::kOwn).twin; }
  std::span<const std::byte> parameters() const { return bytes_; }
  bool reads_constants() const { return reads_constants_; }
  bool ReadsWrittenConstants() const { return reads_constants_ && kernel_->variables_exposed(); }

  // Hands over the twin with up-to-date bounds, or the program's own kernel and arguments.
  void InstallTwin(Apply apply, const Measurement* measurement = nullptr);
  CUresult InstallOriginal(Apply apply);
  // Goes back to the original for good: a twin without its bounds would refuse good accesses.
  void Withdraw(Apply apply, const absl::Status& reason);

  // The same, if the original is back already.
  void NoteWithdrawn(const absl::Status& reason);

  // For the quiet edition, after InstallTwin. Returns whether it succeeded.
  bool InstallQuiet(Apply apply);
  bool IsBare(Edition edition) const {
    return Of(edition).twin && Of(edition).twin->layout().variant.bare;
  }

  // Whether an allocation that it points at has changed since InstallTwin, or is gone.
  bool Outdated();
  // The captured pointers whose memory was gone at that time.
  std::vector<const CapturedPointer*> Dangling() const;
  // Whether all that its bounds admit may still be reached. The host admits the rest when asked.
  bool IsStillSafe() const;
  bool IsUpdatedByDevice() const;

  // In deep mode, queues the node as `job` without its graph, and traces it if that is due.
  CUresult RunAlone(const Job& job);
  // For a replay that cannot trace it.
  void NoteUntraced() const;

  // Before each replay, if ReadsWrittenConstants.
  absl::Status Refresh(Edition edition, CUstream stream) {
    return kernel_->Refresh(*Of(edition).twin, Function(), stream);
  }

 private:
  struct Installed {
    std::shared_ptr<Twin> twin;
    std::optional<uint64_t> history_id;
  };

  // A twin with the node's arguments and up-to-date bounds.
  struct Bound {
    std::shared_ptr<Twin> twin;
    uint64_t history_id = 0;
    void** arguments = nullptr;  // Into its Binding.
    std::vector<shadow::Range> reaches;
    std::vector<shadow::Range> hints;
  };

  const Installed& Of(Edition edition) const { return installed_[static_cast<int>(edition)]; }
  CUfunction Function() const;
  LaunchShape Shape() const;
  absl::Status Prepare(const GraphSetting& setting);
  bool HintsHold() const;
  CUresult InOwnContext(Apply apply, const CUDA_KERNEL_NODE_PARAMS& launch) const;
  absl::StatusOr<Bound> Bind(Binding& binding, Edition edition, const Measurement* measurement);
  std::optional<Bound> BindTraced(Binding& binding, const Job& job);
  CUresult Launch(const Twin& twin, void** arguments, CUstream stream);
  absl::Status Install(Apply apply, Edition edition, const Measurement* measurement = nullptr);

  const CUgraphNode node_;
  CUDA_KERNEL_NODE_PARAMS launch_;
  const std::shared_ptr<Context> context_;
  const uint64_t replay_;
  const std::shared_ptr<Kernel> kernel_;

  std::vector<std::byte> bytes_;
  std::vector<void*> arguments_;  // Into `bytes_`.
  const StampSlot stamp_ = AllStamps().Take();
  bool needs_twin_ = false;
  bool reads_constants_ = false;
  bool takes_tile_hints_ = false;  // Only where a host comes before each replay.
  bool measured_ = false;
  CapturedNode captured_;
  std::vector<shadow::Range> reaches_;  // For each captured pointer.
  std::vector<CapturedPointer> hinted_;
  std::vector<shadow::Range> hints_;  // For each of those, if its twin takes them.
  Footprint footprint_;
  // For RunAlone: the attributes that a launch cannot do without, and the twin's parameters.
  std::vector<CUlaunchAttribute> attributes_;
  std::vector<std::byte> twin_bytes_;
  std::array<Installed, 2> installed_;
  absl::Status status_;
};

}  // namespace cushadow::launch
