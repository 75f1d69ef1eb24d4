#pragma once

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "sass/isa/memory_access.h"
#include "shadow/range.h"

namespace cushadow::launch {

// A pointer that work goes by, its legal range, and what the work does there.
struct Operand {
  Address pointer;
  Address begin;
  Address end;
  sass::AccessKinds kinds;
};

// The memory that a launch, a copy or a node of a graph certainly uses, if its accesses execute.
class Footprint {
 public:
  void Add(Address pointer, shadow::Range range, sass::AccessKinds kinds) {
    if (range.empty()) return;
    const auto known = std::ranges::find(operands_, pointer, &Operand::pointer);
    if (known != operands_.end()) {
      known->kinds |= kinds;
    } else {
      operands_.push_back({pointer, range.begin, range.end, kinds});
    }
  }

  // Without looking for its pointer among the others.
  void Append(const Operand& operand) { operands_.push_back(operand); }

  // For accesses that go by one of several pointers among the parameters, and for those that go by
  // none.
  void AddPicked(sass::AccessKinds kinds) { picked_ |= kinds; }
  void AddUnknown(sass::AccessKinds kinds) { unknown_ |= kinds; }
  bool picks() const { return picked_ != sass::AccessKinds(); }
  sass::AccessKinds picked() const { return picked_; }
  sass::AccessKinds unknown() const { return unknown_; }

  void Clear() {
    operands_.clear();
    picked_ = unknown_ = {};
  }

  bool empty() const { return operands_.empty(); }
  const Operand* begin() const { return operands_.begin(); }
  const Operand* end() const { return operands_.end(); }

 private:
  absl::InlinedVector<Operand, 8> operands_;
  sass::AccessKinds picked_, unknown_;
};

}  // namespace cushadow::launch
