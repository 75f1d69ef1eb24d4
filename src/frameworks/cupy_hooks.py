"""Tells the library of each of CuPy's arrays. It is built in, beside python_hooks.py."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from python_hooks import Library

Allocator = Callable[[int], Any]

ON_HOST, FOR_ALL_DEVICES = 1, 2
MIB = 1 << 20


class Block:
    """Stands for the memory of one CuPy array, and holds the pool's own pointer to it."""

    def __init__(self, real: Any, size: int, library: Library, hold: bool) -> None:
        self._real, self._retire, self._hold = real, library.retire, hold
        self.ptr, self.size = real.ptr, size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real.mem, name)

    def __int__(self) -> int:
        return int(self.ptr)

    def free(self) -> None:
        self._retire(self.ptr, None, False)
        self.ptr = 0
        self._real.mem.free()

    def __del__(self) -> None:
        self._retire(self.ptr, self._real, self._hold)


class CupyHooks:
    """Wraps whichever allocators CuPy is given, unless they pass exact sizes to the driver."""

    def __init__(self, cuda: Any, library: Library) -> None:
        self.cuda, self.library = cuda, library
        memory, pinned = cuda.memory, cuda.pinned_memory
        self.block = type("Block", (Block, memory.BaseMemory), {})
        self.out_of_memory = memory.OutOfMemoryError
        names = "_malloc", "malloc_async", "malloc_managed", "malloc_system"
        self.exact = [pinned._malloc, *(getattr(memory, name, None) for name in names)]
        set_device, get_device = memory.set_allocator, memory.get_allocator
        set_local, set_pinned = memory._set_thread_local_allocator, cuda.set_pinned_memory_allocator

        def set_allocator(allocator: Allocator | None = None) -> None:
            set_device(self.wrapped(allocator, self.allocate))

        def get_allocator() -> Any:
            allocator = get_device()
            return getattr(allocator, "unwrapped", allocator)

        def set_pinned_memory_allocator(allocator: Allocator | None = None) -> None:
            set_pinned(self.wrapped(allocator, self.allocate_pinned))

        memory._set_thread_local_allocator = lambda new: set_local(self.wrapped(new, self.allocate))
        cuda.set_allocator = memory.set_allocator = set_allocator
        cuda.get_allocator = memory.get_allocator = get_allocator
        cuda.set_pinned_memory_allocator = set_pinned_memory_allocator
        pinned.set_pinned_memory_allocator = set_pinned_memory_allocator

    def wrapped(
        self, allocator: Allocator | None, allocate: Callable[[Allocator, int, bool], Any]
    ) -> Allocator | None:
        if allocator is None or allocator in self.exact or hasattr(allocator, "unwrapped"):
            return allocator
        pools = self.cuda.MemoryPool, self.cuda.PinnedMemoryPool
        own_pool = isinstance(getattr(allocator, "__self__", None), pools)

        def wrapper(size: int) -> Any:
            return allocate(allocator, size, own_pool) if size else allocator(size)

        wrapper.__dict__["unwrapped"] = allocator
        return wrapper

    def allocate(self, allocator: Allocator, size: int, own_pool: bool) -> Any:
        # After a whole number of mebibytes, a redzone would cost a page.
        taken = size + self.library.redzone if own_pool and size % MIB else size
        try:
            real = allocator(taken)
        except self.out_of_memory:
            real = None
        if real is None:
            self.library.give_way()
            real, taken = allocator(size), size
        flags = FOR_ALL_DEVICES if self.library.virtual_devices > 1 and is_for_a_cache() else 0
        whole = real.mem.size if own_pool else taken
        self.library.issue(real.ptr, size, whole, self.cuda.get_current_stream().ptr, flags)
        block = self.block(real, size, self.library, own_pool)
        block.device_id = real.device_id
        return self.cuda.MemoryPointer(block, 0)

    def allocate_pinned(self, allocator: Allocator, size: int, own_pool: bool) -> Any:
        real = allocator(size)
        self.library.issue(real.ptr, size, real.mem.size if own_pool else size, 0, ON_HOST)
        return self.cuda.PinnedMemoryPointer(Block(real, size, self.library, own_pool), 0)


def is_for_a_cache() -> bool:
    """CuPy keeps plans and generators for each device, and takes all virtual devices for one."""
    caller = sys._getframe(3).f_globals.get("__name__", "")
    return bool(caller.startswith(("cupy.fft", "cupy.random")))
