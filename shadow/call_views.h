// The views that an operator or a kernel was called with, and the bytes that they let it use.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "report/view.h"
#include "shadow/range.h"

namespace cushadow::shadow {

struct Call {
  std::vector<report::View> views;  // With sound shapes, in the order of the arguments.
  std::vector<Address> addresses;   // Given without a shape, so they may reach their whole storage.
  bool complete = true;             // Otherwise the views only name tensors, and bound nothing.

  bool operator==(const Call&) const = default;
};
using SharedCall = std::shared_ptr<const Call>;

// All of one call's views of one storage.
class StorageViews {
 public:
  // Nothing if the call may use the whole storage.
  static std::optional<StorageViews> Of(const Call& call, Range storage);

  // From the first to the last byte of the views that a pointer is in or at the end of. A pointer
  // that is in none did not come from these views.
  std::optional<Range> HullAround(Address pointer) const;
  bool HasGaps() const;
  uint64_t Rows() const;  // The runs of bytes of all the views.
  // The legal bytes from `address` on, as far as they have no gap. They may begin later.
  std::optional<Range> From(Address address) const;

  // What is left of a hull without its first gap, and without that many bytes at each end.
  std::optional<Range> MiddleOf(Range hull, uint64_t ends) const;

  // The first bytes of `range` that are in no view.
  std::optional<Range> FirstOutside(Range range) const;
  bool Touches(Range range) const;

  // All legal ranges or, if there are more than `most`, that many from `address` on.
  std::vector<Range> Listed(Address address, size_t most) const;

 private:
  std::vector<report::Runs> runs_;
  Range storage_;
};

}  // namespace cushadow::shadow
