#include "sass/emit/code_writer.h"

#include "base/status.h"
#include "sass/image/bytes.h"
#include "sass/isa/encode.h"

namespace cushadow::sass {

CodeWriter::CodeWriter(Kernel& kernel, const FlowGraph& graph, const Resources& resources,
                       const TwinLayout& layout)
    : kernel_(kernel),
      graph_(graph),
      resources_(resources),
      layout_(layout),
      out_(*kernel.architecture, resources.uniform_stack_pointer, resources.Absent()) {
  labels_.reserve(graph.blocks.size());
  for (size_t i = 0; i < graph.blocks.size(); ++i) labels_.push_back(out_.NewLabel());
}

void CodeWriter::RedirectConstantWindow() {
  const int distance = layout_.HeaderWord(offsetof(abi::LaunchHeader, constants)) -
                       kernel_.architecture->words.constant_window;
  for (const Index index : kernel_.constant_window_reads)
    kernel_.code[index].SetConstantOffset(kernel_.code[index].ConstantOffset() + distance);
}

std::map<uint32_t, Index> CodeWriter::WriteCopiedFunctions() {
  constexpr Index kAlignment = 8;
  std::map<uint32_t, Index> firsts;
  for (const auto& [symbol, text] : kernel_.copied_functions) {
    while (out_.size() % kAlignment != 0) out_.Copy(Nop(), {});
    firsts[symbol] = out_.size();
    for (size_t at = 0; Fits(text, at, kInstructionBytes); at += kInstructionBytes)
      out_.Copy(Instruction::Decode(text, at, *kernel_.architecture), {});
  }
  return firsts;
}

void CodeWriter::WritePads() {
  if (graph_.register_targets.empty()) return;
  const Label entry = out_.NewLabel();
  out_.Copy(Branch(), {}, entry);
  for (const Index target : graph_.register_targets) {
    while (out_.size() < target) out_.Copy(Nop(), {});
    out_.Copy(Branch(), {}, labels_[graph_.block_of[target]]);
  }
  out_.Bind(entry);
}

std::optional<Assembler::Label> CodeWriter::NewTarget(Index index) {
  const Instruction& instruction = kernel_.code[index];
  if (!instruction.HasDisplacement()) return std::nullopt;
  if (instruction.op() == Op::kRet || kernel_.indirect_targets.contains(index))
    return out_.LabelAt(kernel_.PartOf(index).first);
  return labels_[graph_.block_of[TargetOf(instruction, index)]];
}

// After a copy of the instruction.
void CodeWriter::NoteAddressUse(Index index) {
  if (const auto use = kernel_.address_uses.find(index); use != kernel_.address_uses.end()) {
    address_uses_.emplace_back(use->second).offset =
        (out_.size() - 1) * kInstructionBytes + field::kImmediate.first_bit / 8;
  }
}

void CodeWriter::CopyAgain(Index index) {
  out_.Copy(Instruction(kernel_.code[index]).Set(field::kReuse, 0), kernel_.effects[index]);
  NoteAddressUse(index);
}

void CodeWriter::BeforeCopy(Index index) {
  for (Instrumentation* each : instrumentations_) each->BeforeCopy(index);
}

void CodeWriter::WriteBody() {
  for (BlockId id = 0; id < graph_.blocks.size(); ++id) {
    const BasicBlock& block = graph_.blocks[id];
    out_.Bind(labels_[id]);
    if (block.jumped_to) out_.AssumeRecentWrites(resources_.written);
    for (Index i = block.begin; i < block.end; ++i) {
      for (Instrumentation* each : instrumentations_) each->Before(i);
      out_.Copy(kernel_.code[i], kernel_.effects[i], NewTarget(i));
      NoteAddressUse(i);
      positions_.push_back(out_.size() - 1);
      for (Instrumentation* each : instrumentations_) each->After(i);
    }
  }
}

absl::StatusOr<TwinCode> CodeWriter::Write(std::span<Instrumentation* const> instrumentations) {
  for (Instrumentation* each : instrumentations) CUSHADOW_RETURN_IF_ERROR(each->Prepare());
  RedirectConstantWindow();
  out_.Bind(start_);
  WritePads();
  for (Instrumentation* each : instrumentations) each->AtEntry();
  instrumentations_ = instrumentations;
  WriteBody();
  for (Instrumentation* each : instrumentations) each->OutOfLine();
  std::map<uint32_t, Index> copies = WriteCopiedFunctions();
  return TwinCode{std::move(out_).Finish(), std::move(positions_), std::move(address_uses_),
                  std::move(copies)};
}

}  // namespace cushadow::sass
