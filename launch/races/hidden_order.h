// Work can be ordered in ways that no stream or event shows: through a flag, a host function, or
// another rank. No race is reported among work that is queued while such work is unfinished.
#pragma once

#include <algorithm>

#include "shadow/stream_order.h"

namespace cushadow::launch {

// One thread at a time.
class HiddenOrder {
 public:
  using Order = shadow::StreamOrder;

  // Work from `point` on may follow other work in a way that is not known.
  void Add(const Order::Clock& point) { shadow::Order().Add(unfinished_, point); }
  // The same for all that has been queued.
  void AddAll() {
    excused_through_ = shadow::Order().Now();
    Add(shadow::Order().PointAfterAll());
  }

  // For each piece of work, before it is compared with earlier work.
  void Pass(Order::Tick now) {
    if (unfinished_.empty()) return;
    excused_through_ = std::max(excused_through_, now - 1);
    shadow::Order().DropFinished(unfinished_);
  }

  // Whether the work at `tick` may come before any later work.
  bool Excuses(Order::Tick tick) const { return tick <= excused_through_; }

 private:
  Order::Clock unfinished_;
  Order::Tick excused_through_ = 0;
};

}  // namespace cushadow::launch
