#pragma once

#include <pthread.h>

#include <atomic>

namespace cushadow {

// The process's one T: built on first use and never destroyed, since hooks run before main and
// during exit. A forked child abandons its parent's, locks included, and builds its own.
// Racing first uses may each construct a T, so its constructor must have no side effects.
template <class T>
T& PerProcess() {
  static constinit std::atomic<T*> instance{nullptr};
  T* current = instance.load(std::memory_order_acquire);
  if (current != nullptr) [[likely]] {
    return *current;
  }
  static constinit std::atomic_flag watching_forks;
  if (!watching_forks.test_and_set()) pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  T* fresh = new T();
  if (instance.compare_exchange_strong(current, fresh)) return *fresh;
  delete fresh;
  return *current;
}

}  // namespace cushadow
