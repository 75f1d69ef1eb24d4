"""Makes Python frameworks show their arrays. It is built into the library, which runs it just
before such a package's own code, and calls `prepare`."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:  # The library runs that file first, with the same globals.
    from autotuners import DIVERSIONS

Allocator = Callable[[int], Any]

ON_HOST, FOR_ALL_DEVICES = 1, 2
MIB = 1 << 20


class Library:
    """The functions of python_imports.cc, from their addresses, and the options that matter."""

    def __init__(
        self, issue: int, retire: int, give_way: int, fall_back: int, redzone: int, devices: int
    ) -> None:
        word, declare = ctypes.c_size_t, ctypes.PYFUNCTYPE
        self.issue = declare(None, word, word, word, word, ctypes.c_int)(issue)
        self.retire = declare(None, word, ctypes.py_object, ctypes.c_int)(retire)
        self.give_way = declare(None)(give_way)
        self.fall_back = declare(None, ctypes.c_char_p)(fall_back)
        self.redzone = redzone
        self.virtual_devices = devices


class AfterImport:
    """A finder that calls `action` with one module as soon as that has run."""

    def __init__(self, name: str, action: Callable[[Any], object], library: Library | None) -> None:
        """Without a `library` to tell, an unknown layout goes unmentioned."""
        self.name, self.action, self.library = name, action, library
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: Any = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        run = spec.loader.exec_module

        def run_and_act(module: Any) -> None:
            del spec.loader.exec_module
            run(module)
            try:
                self.action(module)
            except (AttributeError, TypeError):
                problem = f"{name} has an unknown layout, so its hook is off"
                if self.library:
                    self.library.fall_back(problem.encode())

        spec.loader.exec_module = run_and_act
        found: ModuleSpec = spec
        return found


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


def show_virtual_devices(cuda: Any, count: int) -> None:
    """PyTorch counts devices with NVML, past the runtime."""
    real = cuda._device_count_nvml
    cuda._device_count_nvml = lambda: count if real() > 0 else -1


def choose_jax_allocator(library: Library) -> None:
    if os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async").lower() == "cuda_async":
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    else:
        library.fall_back(
            b"XLA_PYTHON_CLIENT_ALLOCATOR is not cuda_async, "
            b"so JAX's arrays have only the bounds of the driver's blocks"
        )


def prepare(package: str, library: Library) -> None:
    for module, divert in DIVERSIONS.get(package, {}).items():
        AfterImport(module, divert, None)
    count = library.virtual_devices
    if package == "cupy":
        AfterImport("cupy.cuda", lambda cuda: CupyHooks(cuda, library), library)
    elif package == "torch" and count > 1:
        AfterImport("torch.cuda", lambda cuda: show_virtual_devices(cuda, count), library)
    elif package == "numba":
        os.environ.setdefault("NUMBA_CUDA_MAX_PENDING_DEALLOCS_COUNT", "0")
    elif package == "jax":
        choose_jax_allocator(library)
