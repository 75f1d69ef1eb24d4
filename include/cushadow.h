/* Lets an allocator tell cushadow where the blocks lie that it cuts from CUDA's memory. Once one is
 * declared, only declared blocks are legal in the CUDA allocation around it.
 *
 * For C and C++. Nothing needs to be linked, except -ldl before glibc 2.34. Without cushadow these
 * functions do nothing. They may be called from any thread. */
#ifndef CUSHADOW_H
#define CUSHADOW_H

#include <dlfcn.h>
#include <stddef.h>

typedef void (*cushadow_entry_)(const void* address, size_t bytes, void* stream);

static inline void cushadow_call_(cushadow_entry_* entry, int* known, const char* name,
                                  const void* address, size_t bytes, void* stream) {
  cushadow_entry_ function;
  if (!__atomic_load_n(known, __ATOMIC_ACQUIRE)) {
    function = __extension__(cushadow_entry_) dlsym(NULL, name);
    __atomic_store_n(entry, function, __ATOMIC_RELAXED);
    __atomic_store_n(known, 1, __ATOMIC_RELEASE);
  }
  function = __atomic_load_n(entry, __ATOMIC_RELAXED);
  if (function) function(address, bytes, stream);
}

#define CUSHADOW_CALL_(name, address, bytes, stream) \
  static cushadow_entry_ entry;                      \
  static int known;                                  \
  cushadow_call_(&entry, &known, name, address, bytes, stream)

/* Call this as a block is handed out, with the size that was asked for. An empty block is
 * neither declared nor freed. */
static inline void cushadow_allocated(const void* address, size_t bytes) {
  CUSHADOW_CALL_("cushadow_on_allocate", address, bytes, NULL);
}

/* The same, for a block that is safe to use in the order of a cudaStream_t. It is a stream-race if
 * an earlier use of that memory is not ordered before the stream's next work. */
static inline void cushadow_allocated_for_stream(const void* address, size_t bytes, void* stream) {
  CUSHADOW_CALL_("cushadow_on_allocate_for_stream", address, bytes, stream);
}

/* Call this before the memory can be handed out again. An address at which no live block begins is
 * an invalid-free. Blocks that are still declared go with their CUDA allocation. */
static inline void cushadow_freed(const void* address) {
  CUSHADOW_CALL_("cushadow_on_free", address, 0, NULL);
}

#undef CUSHADOW_CALL_

#endif
