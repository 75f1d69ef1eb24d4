#pragma once

#include <string_view>

#include "launch/pins.h"
#include "launch/reuse.h"
#include "launch/transfer.h"

namespace cushadow::launch {

// A copy or memset node of an executable graph.
class GraphCopy {
 public:
  GraphCopy(const Transfer& transfer, int device);

  std::string_view call() const { return transfer_.is_memset ? "a memset node" : "a copy node"; }
  const Pinned& pinned() const { return pinned_; }
  const Operands& operands() const { return operands_; }

  // Before a replay, or after the driver has refused it. Returns whether it was good.
  bool Check();

 private:
  Transfer transfer_;
  Pinned pinned_;
  Operands operands_;
};

}  // namespace cushadow::launch
