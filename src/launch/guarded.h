#pragma once

#include <cerrno>
#include <exception>
#include <string>

#include "launch/monitor.h"
#include "report/notice.h"

namespace cushadow::launch {

// Runs our part of a hook. A failure of ours makes the summary incomplete; it never reaches the
// program, and neither does our errno.
template <class Body>
void Guarded(Body body) noexcept {
  const int saved = errno;
  try {
    body();
  } catch (const std::exception& error) {
    try {
      TheMonitor().coverage().MarkIncomplete();
      report::Notice(std::string("internal error: ") + error.what());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): out of memory to say so.
    }
  }
  errno = saved;
}

}  // namespace cushadow::launch
