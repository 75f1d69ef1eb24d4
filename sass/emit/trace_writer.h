// Writes an abi::TraceRecord before each of a block's events. Like the slow path, it takes whole
// warps through one routine, and keeps what it borrows below the stack pointer.
#pragma once

#include <vector>

#include "sass/abi/twin_layout.h"
#include "sass/emit/code_writer.h"

namespace cushadow::sass {

class TraceWriter : public Instrumentation {
 public:
  // Fills in the layout's table of traced sites.
  TraceWriter(Kernel& kernel, const Resources& resources, std::vector<EventSite> sites,
              TwinLayout& layout, CodeWriter& writer);

  absl::Status Prepare() override;
  void Before(Index index) override;
  void After(Index index) override;
  void BeforeCopy(Index index) override { Before(index); }
  void OutOfLine() override;

 private:
  void EmitSites(Index index, bool after);
  void EmitSite(const EventSite& site);
  void EmitDescriptor(const EventSite& site, Reg descriptor, Reg spare);

  Kernel& kernel_;
  const Resources& resources_;
  const std::vector<EventSite> sites_;
  const TwinLayout& layout_;
  Assembler& out_;
  const Assembler::Label start_;
  const Assembler::Label routine_ = out_.NewLabel();
};

}  // namespace cushadow::sass
