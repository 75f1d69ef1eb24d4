// The calls of cushadow.h, as an allocator of the program's own would make them.

#include "cushadow.h"

extern "C" {

[[gnu::visibility("default")]] void allocated(void* block, size_t bytes) {
  cushadow_allocated(block, bytes);
}

[[gnu::visibility("default")]] void allocated_for_stream(void* block, size_t bytes, void* stream) {
  cushadow_allocated_for_stream(block, bytes, stream);
}

[[gnu::visibility("default")]] void freed(void* block) { cushadow_freed(block); }
}
