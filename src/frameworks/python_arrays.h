// What python_hooks.py calls, with the GIL.
#pragma once

#include <cuda.h>

#include "frameworks/python_api.h"

namespace cushadow::frameworks {

// `flags` are those of cupy_hooks.py.
void Issue(void* data, size_t bytes, size_t block_bytes, CUstream stream, int flags);

// The memory goes back to its pool with the last reference to `owner`, if that is given.
void Retire(void* data, Object owner, int hold);

// When memory has run out.
void GiveWay();

void FallBack(const char* reason);

}  // namespace cushadow::frameworks
