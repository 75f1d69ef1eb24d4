"""Has the names that the hooks use, since the real CuPy cannot run on the fake driver."""

import types

from cupy import cuda

cuda.set_allocator(cuda.MemoryPool().malloc)


def empty(size, _dtype):
    return types.SimpleNamespace(data=cuda.memory.alloc(size))
