#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace cushadow {

// For short sections that every launch or allocation passes through. Unlike a mutex's, its release
// is a plain store, which need not wait for the cache misses before it.
class SpinLock {
 public:
  void lock() {
    if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]]
      Wait();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  [[gnu::noinline]] void Wait() {
    constexpr int kSpins = 200;
    for (int tries = 0; held_.load(std::memory_order_relaxed) ||
                        held_.exchange(true, std::memory_order_acquire);) {
      if (tries == kSpins) {
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      } else {
        ++tries;
        __builtin_ia32_pause();
      }
    }
  }

  std::atomic<bool> held_{false};
};

}  // namespace cushadow
