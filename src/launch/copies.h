#pragma once

#include <cuda.h>

#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "launch/pins.h"
#include "launch/reuse.h"
#include "launch/transfer.h"

namespace cushadow::launch {

struct CopyRequest {
  std::string_view call;  // A literal.
  std::span<const Transfer> transfers;
  CUstream stream = nullptr;  // Never null to mean the thread's own stream.
  bool asynchronous = false;
  report::StackId forward_at = report::StackId::kNone;
};

// Calls `submit` unless the transfers are bad, which is reported, and to be refused. Never throws.
CUresult Copy(const CopyRequest& request, absl::FunctionRef<CUresult()> submit);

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
