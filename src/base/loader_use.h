// dl_iterate_phdr, which unwinding calls too, takes a lock that glibc leaves locked in a forked
// child. The child would hang at its next dlopen, so a fork waits until no thread of ours is in it.
#pragma once

#include <pthread.h>

namespace cushadow {

// Marks such a time.
class LoaderUse {
 public:
  LoaderUse() { pthread_rwlock_rdlock(&lock_); }
  LoaderUse(const LoaderUse&) = delete;
  LoaderUse& operator=(const LoaderUse&) = delete;
  ~LoaderUse() { pthread_rwlock_unlock(&lock_); }

  // Once, and after the heap's own handlers: later ones run first, and a use may allocate.
  static void MakeForksWait() {
    pthread_atfork([] { pthread_rwlock_wrlock(&lock_); }, [] { pthread_rwlock_unlock(&lock_); },
                   [] { pthread_rwlock_init(&lock_, nullptr); });
  }

 private:
  static inline pthread_rwlock_t lock_ = PTHREAD_RWLOCK_INITIALIZER;
};

}  // namespace cushadow
