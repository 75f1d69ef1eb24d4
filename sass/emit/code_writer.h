#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "sass/abi/twin_layout.h"
#include "sass/analysis/flow_graph.h"
#include "sass/analysis/resources.h"
#include "sass/emit/assembler.h"
#include "sass/emit/instrumentation.h"

namespace cushadow::sass {

struct TwinCode {
  std::vector<Instruction> instructions;
  std::vector<Index> positions;  // Where each of the original's instructions went.
  std::vector<AddressUse> address_uses;
  std::map<uint32_t, Index> copied_functions;  // Where each of the Kernel's begins.
};

// The twin's code is, in order: landing pads, the original with the instrumentations' inline code,
// their other code, and the Kernel's copied functions.
//
// Return addresses and jump tables hold offsets into the original code, in places that cannot all
// be found. So they stay as they are, and each such offset holds a pad that jumps to the new place.
class CodeWriter {
 public:
  using Label = Assembler::Label;

  CodeWriter(Kernel& kernel, const FlowGraph& graph, const Resources& resources,
             const TwinLayout& layout);

  // Once.
  absl::StatusOr<TwinCode> Write(std::span<Instrumentation* const> instrumentations);

  // For the instrumentations.
  Assembler& out() { return out_; }
  Label start() const { return start_; }
  // Another copy, out of line, of an instruction of the original's that does not branch.
  void CopyAgain(Index index);
  // Lets every instrumentation put its code before such a copy.
  void BeforeCopy(Index index);

 private:
  void RedirectConstantWindow();
  void WritePads();
  void WriteBody();
  std::map<uint32_t, Index> WriteCopiedFunctions();
  std::optional<Label> NewTarget(Index index);
  void NoteAddressUse(Index index);

  Kernel& kernel_;
  const FlowGraph& graph_;
  const Resources& resources_;
  const TwinLayout& layout_;
  Assembler out_;
  const Label start_ = out_.NewLabel();
  std::span<Instrumentation* const> instrumentations_;
  std::vector<Label> labels_;  // By basic block.
  std::vector<Index> positions_;
  std::vector<AddressUse> address_uses_;
};

}  // namespace cushadow::sass
