// Posts each block that a kernel gets from malloc or gives to free, for the host to keep a table.
//
// The ABI leaves all predicates and R4 to R15 to the callee, so nothing is borrowed but R20, the
// return address. A call of malloc returns to code of ours, which finds the size on the stack.
#pragma once

#include <map>

#include "sass/abi/twin_layout.h"
#include "sass/emit/code_writer.h"

namespace cushadow::sass {

class HeapCalls : public Instrumentation {
 public:
  HeapCalls(Kernel& kernel, const TwinLayout& layout, Assembler& out)
      : kernel_(kernel), layout_(layout), out_(out) {}

  absl::Status Prepare() override;
  void Before(Index index) override;
  void After(Index index) override;

 private:
  using NameTest = bool (*)(std::string_view);

  struct Call {
    Pred guard;
    std::string_view callee;  // Empty if it is in a register.
  };

  void TestCallee(Index index, NameTest wanted);
  void Post(Reg kept, bool frees);
  void SetReturnAddress(Assembler::Label usual, Assembler::Label from_malloc);

  Kernel& kernel_;
  const TwinLayout& layout_;
  Assembler& out_;
  std::map<Index, Call> calls_;  // Those that may be of malloc or free.
  Assembler::Label after_{};
};

}  // namespace cushadow::sass
