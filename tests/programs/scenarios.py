"""Usage: scenarios.py NAME bug|fixed

Each scenario has one bug, at the line marked CULPRIT, and prints what it computed. Its decorator
says what the finding must be.
"""

import ctypes
import json
import struct
import sys

from driver import (
    ALL_MEMORY_TILE_WORDS,
    BUILD,
    Gpu,
    argument_list,
    array,
    call,
    empty,
    image,
    make,
    read,
    tensor_map,
    tile_in_all_memory,
    write,
    zeros,
)

SCENARIOS = {}
MIB = 1 << 20


def scenario(kind, access, *, needs_gpu=False, **expected):
    """`size` is the allocation's, `offset` the address's from it, `argument` the one to blame."""

    def register(function):
        SCENARIOS[function.__name__] = {
            "run": function,
            "kind": kind,
            "access": access,
            "needs_gpu": needs_gpu,
            **expected,
        }
        return function

    return register


@scenario(
    "out-of-bounds", "write", size=1000, offset=1000, argument=0, thread=[58, 0, 0], block=[3, 0, 0]
)
def one_past_the_end(gpu, bug):
    out = zeros(250)
    gpu.launch("fill", 4, 64, out, 250 + bug, 5)  # CULPRIT
    return read(out, 250)


@scenario("out-of-bounds", "read", size=512, argument=0, neighbour=True)
def into_a_neighbour(gpu, bug):
    table, neighbour, out = array(range(128)), zeros(128), zeros(32)
    ids = array([*range(31), (neighbour - table) // 4 + 3 if bug else 127], "q")
    gpu.launch("gather", 1, 32, table, ids, out)  # CULPRIT
    return read(out, 32)


@scenario("out-of-bounds", "read", size=512, offset=1 << 32, argument=0)
def four_gibibytes_away(gpu, bug):
    table, out = array(range(128)), zeros(1)
    gpu.launch("gather", 1, 1, table, array([bug << 30], "q"), out)  # CULPRIT
    return read(out, 1)


@scenario("out-of-bounds", "read", size=160, offset=-4, argument=0)
def one_before_the_start(gpu, bug):
    values, out = array(range(40)), zeros(36)
    gpu.launch("stencil", 1, 36, values, out, 2 - bug)  # CULPRIT
    return read(out, 36)


@scenario("out-of-bounds", "read", size=160, offset=160, argument=0)
def last_of_several_offsets(gpu, bug):
    values, out = array(range(40)), zeros(36)
    gpu.launch("stencil", 1, 36, values, out, 2 + bug)  # CULPRIT
    return read(out, 36)


def one_byte_short(width):
    def run(gpu, bug):
        source, out = array(range(8 * width - bug), "B"), array([0] * 8 * width, "B")
        gpu.launch(f"copy{width}", 1, 8, source, out)  # CULPRIT
        return read(out, 8 * width, "B")

    run.__name__ = f"one_byte_short_of_{width}"
    scenario("out-of-bounds", "read", size=8 * width - 1, offset=7 * width, bytes=width)(run)


for each in (1, 2, 4, 8, 16):
    one_byte_short(each)


@scenario("misaligned", "read", offset=12, bytes=16)
def misaligned_vector(gpu, bug):
    source, out = array(range(16)), zeros(4)
    gpu.launch("copy16", 1, 1, source + 16 - 4 * bug, out)  # CULPRIT
    return read(out, 4)


@scenario("out-of-bounds", "atomic", size=40, offset=40, argument=1)
def reduction(gpu, bug):
    bins = zeros(10)
    gpu.launch("histogram", 1, 64, array([i % (10 + bug) for i in range(64)]), bins)  # CULPRIT
    return read(bins, 10)


@scenario("out-of-bounds", "atomic", size=124, offset=124, argument=0)
def atomic_with_result(gpu, bug):
    cells, out = array(range(32 - bug)), zeros(32)
    gpu.launch("exchange", 1, 32, cells, out)  # CULPRIT
    return read(out, 32) + read(cells, 31)


@scenario("out-of-bounds", "read", size=5, offset=8)
def atomic_on_the_last_word(gpu, bug):
    data = array([0] * 5, "B")
    gpu.launch("add_to_bytes", 1, 9 if bug else 5, data)  # CULPRIT
    return read(data, 5, "B")


@scenario("out-of-bounds", "read", size=496, offset=496, bytes=16)
def asynchronous_copy(gpu, bug):
    source, out = array(range(128 - 4 * bug)), zeros(128)
    gpu.launch("stage", 1, 32, source, out)  # CULPRIT
    return read(out, 128)


@scenario("out-of-bounds", "read", size=100, offset=96, bytes=5)
def asynchronous_copy_with_zero_fill(gpu, bug):
    source, out = array(range(25)), zeros(128)
    gpu.launch("stage_partly", 1, 32, source, out, 100 + bug)  # CULPRIT
    return read(out, 128)


@scenario("out-of-bounds", "read", size=256, offset=256, argument=0, argument_offset=8)
def pointer_in_a_struct(gpu, bug):
    source, out = array(range(64)), zeros(32)
    gpu.launch("through_struct", 1, 32, struct.pack("iQqQ", bug, source, 2, out))  # CULPRIT
    return read(out, 32)


def lists(tensors, order):
    return struct.pack(
        "480Q64B", *tensors, *[0] * (480 - len(tensors)), *order, *[0] * (64 - len(order))
    )


@scenario("out-of-bounds", "read", size=256, argument=0, argument_offset=8, neighbour=True)
def indexed_parameter_into_a_neighbour(gpu, bug):
    tensors = [zeros(64) for _ in range(3)]
    gpu.launch("per_block", 3, 64, lists(tensors, [2, 0, 1]), 0)
    low, high = sorted(tensors[:2])
    gpu.launch("per_block", 1, 8, lists([high, low], [1]), (high - low) // 4 * bug)  # CULPRIT
    return [read(tensor, 64) for tensor in sorted(tensors[:2])]


@scenario("out-of-bounds", "write", size=512, offset=512, argument=0, argument_offset=16)
def parameter_indexed_by_thread(gpu, bug):
    tensors = [zeros(count) for count in (200, 200, 128, 200)]
    gpu.launch("per_thread", 1, 4, lists(tensors, range(4)), 127 + bug)  # CULPRIT
    return [read(tensor, 128) for tensor in tensors]


@scenario("out-of-bounds", "write", size=512, offset=512)
def pointer_table(gpu, bug):
    rows = [zeros(128 if i == 70 else 130) for i in range(96)]
    gpu.launch("through_table", 1, 96, array(rows, "Q"), 127 + bug)  # CULPRIT
    return [read(row + 4 * 127, 1) for row in rows]


def rows_in_turn(gpu, first, bug):
    """The middle row's block goes as far as to the same place in another row."""
    rows = [zeros(64) for _ in range(3)]
    distance = (rows[first] - rows[1]) // 4 + 8
    gpu.launch("row_of_block", 3, 32, array(rows, "Q"), 0)
    call("cuCtxSynchronize")
    return rows, array(rows[1:2], "Q"), distance * bug


@scenario("out-of-bounds", "write", size=256, neighbour=True)
def loaded_pointer_overruns_into_a_neighbour(gpu, bug):
    rows, table, first = rows_in_turn(gpu, 2, bug)
    gpu.launch("row_of_block", 1, 32, table, first)  # CULPRIT
    return [read(row, 64) for row in rows]


@scenario("out-of-bounds", "write", size=256, neighbour=True)
def loaded_pointer_underruns_into_a_neighbour(gpu, bug):
    rows, table, first = rows_in_turn(gpu, 0, bug)
    gpu.launch("row_of_block", 1, 32, table, first)  # CULPRIT
    return [read(row, 64) for row in rows]


@scenario("use-after-free", "read", size=256, offset=0)
def hinted_row_is_freed(gpu, bug):
    rows, out = [array(range(n, n + 64)) for n in range(21)], zeros(64)
    table = array(rows, "Q")
    for _ in range(3):
        gpu.launch("add_rows", 2, 32, table, 21, out)
        call("cuCtxSynchronize")
    call("cuMemFree_v2", rows[20])
    gpu.launch("add_rows", 1, 32, table, 20 + bug, out)  # CULPRIT
    return read(out, 64)


@scenario("out-of-bounds", "read", size=124, offset=124)
def pointer_of_the_last_round(gpu, bug):
    rows, out = [array(range(n, n + 32 - (bug and n == 2))) for n in range(4)], zeros(32)
    table = array(rows, "Q")
    gpu.launch("previous_rows", 1, 32, table, 2, out)
    call("cuCtxSynchronize")
    gpu.launch("previous_rows", 1, 32, table, 4, out)  # CULPRIT
    return read(out, 32)


@scenario("out-of-bounds", "read", size=124, offset=124)
def pointer_of_another_thread(gpu, bug):
    rows, out = [array(range(32 - bug)), array(range(100, 132))], zeros(32)
    gpu.launch("exchanged_rows", 1, 32, array(rows, "Q"), out)  # CULPRIT
    return read(out, 32)


@scenario("out-of-bounds", "read", size=512, offset=512)
def array_or_table(gpu, bug):
    rows, out = [array(range(n, n + 128)) for n in range(2)], zeros(64)
    table = array(rows, "Q")
    for given, is_table in ((table, 1), (table, 1), (rows[0], 0)):
        gpu.launch("array_or_table", 2, 32, given, is_table, 4, out)
        call("cuCtxSynchronize")
    gpu.launch("array_or_table", 2, 32, table, 1, 4 + bug, out)  # CULPRIT
    return read(out, 64)


@scenario("out-of-bounds", "write", size=124)
def tensor_map_changed_by_the_kernel(gpu, bug):
    first, second, stored = zeros(32), zeros(32 - bug), empty(128)
    call("cuMemcpyHtoD_v2", stored, tensor_map(first, 8, 4), 128)
    gpu.launch("tile_store_rebased", 1, 1, stored, second, 4)  # CULPRIT
    return read(first, 32), read(second, 31)


@scenario("use-after-free", "write", size=64, offset=0)
def freed_row_in_a_pointer_table(gpu, bug):
    rows = [zeros(16) for _ in range(4)]
    table = array(rows, "Q")
    call("cuMemFree_v2", rows[3])
    gpu.launch("through_table", 1, 3 + bug, table, 0)  # CULPRIT
    return [read(row, 1) for row in rows[:3]]


@scenario("out-of-bounds", "write", size=60, offset=60, argument=1)
def choice_of_two_pointers(gpu, bug):
    even, odd = zeros(16), zeros(16 - bug)
    gpu.launch("either", 1, 32, even, odd, 0)  # CULPRIT
    return read(even, 16) + read(odd, 15)


@scenario("out-of-bounds", "write", size=128, offset=128)
def base_shifted_on_purpose(gpu, bug):
    out = zeros(32)
    gpu.launch("shifted_base", 1, 32, out - (4 << 30), (1 << 30) + bug)  # CULPRIT
    return read(out, 32)


@scenario("out-of-bounds", "read", size=128, offset=128, argument=1)
def inside_a_function(gpu, bug):
    first, second, out = array(range(33)), array(range(33 - bug)), zeros(32)
    gpu.launch("calls", 1, 32, first, second, out)  # CULPRIT
    return read(out, 32)


@scenario("out-of-bounds", "read", size=140, offset=140, argument=0)
def inside_an_indirect_call(gpu, bug):
    source, out = array(range(36 - bug)), zeros(32)
    gpu.launch("calls_indirectly", 1, 32, source, out)  # CULPRIT
    return read(out, 32)


@scenario("out-of-bounds", "read", size=8, offset=8, argument=0)
def behind_a_jump_table(gpu, bug):
    source, out = array(range(5, 8 - bug)), zeros(3)
    gpu.launch("jump_table", 3, 1, source, out)  # CULPRIT
    return read(out, 3)


@scenario("out-of-bounds", "write", size=256, offset=256)
def generic_address(gpu, bug):
    out = zeros(64)
    gpu.launch("generic", 1, 64, out, bug)  # CULPRIT
    return read(out, 64)


@scenario("out-of-bounds", "read", size=28, offset=28)
def address_of_a_parameter(gpu, bug):
    other, out = array(range(8 - bug)), zeros(8)
    gpu.launch("grid_constant", 1, 8, struct.pack("8i", *range(10, 18)), other, out)  # CULPRIT
    return read(out, 8)


@scenario("out-of-bounds", "read", size=128, offset=128, memory="variable")
def module_variables(gpu, bug):
    gpu.launch("count_up", 1, 32)
    write(gpu.variable("weights"), [10, 20, 30, 40])
    gpu.launch("count_up", 1, 32 + bug)  # CULPRIT
    return read(gpu.variable("counters"), 32)


@scenario("out-of-bounds", "read", size=4000, offset=4000, argument=0)
def divergence_shuffles_and_barriers(gpu, bug):
    source, out = array([i * 7919 % 1009 for i in range(1000)]), zeros(256)
    gpu.launch("divergent", 2, 128, source, out, 1000 + bug)  # CULPRIT
    return read(out, 256)


@scenario("out-of-bounds", "read", size=4008, offset=4008, argument=0)
def no_free_registers(gpu, bug):
    source, out = array(range(1002)), zeros(64 * 40)
    gpu.launch("crowded", 1, 64, source, out, 1000, 3 + bug)  # CULPRIT
    return read(out, 64 * 40)


@scenario("wild-pointer", "write", argument=0)
def null_pointer(gpu, bug):
    gpu.launch("fill", 1, 32, 0, bug, 0)  # CULPRIT
    call("cuCtxSynchronize")


@scenario("wild-pointer", "write", argument=0)
def just_below_null(gpu, bug):
    gpu.launch("fill", 1, 32, -4, bug, 0)  # CULPRIT
    call("cuCtxSynchronize")


@scenario("host-pointer", "write", argument=0)
def pageable_host_memory(gpu, bug):
    host = (ctypes.c_int * 1024)()
    if not bug:
        call("cuMemHostRegister_v2", host, 4096, 2)
    gpu.launch("fill", 1, 32, ctypes.addressof(host), 32, 1)  # CULPRIT
    call("cuCtxSynchronize")
    return host[:32]


def of_kind(name, memory, allocate, free):
    def overrun(gpu, bug):
        out = allocate(1024)
        gpu.launch("fill", 3, 128, out, 256 + bug, 1)  # CULPRIT
        return read(out, 256)

    def stale(gpu, bug):
        out = allocate(1024)
        if bug:
            free(out)
        gpu.launch("fill", 1, 1, out + 8, 1, 3)  # CULPRIT
        call("cuCtxSynchronize")

    overrun.__name__, stale.__name__ = f"overrun_of_{name}_memory", f"freed_{name}_memory"
    scenario("out-of-bounds", "write", size=1024, offset=1024, memory=memory)(overrun)
    scenario("use-after-free", "write", size=1024, offset=8, memory=memory, argument=0)(stale)


def free_device(address):
    call("cuMemFree_v2", address)


def pitched(size):
    return make("cuMemAllocPitch_v2", ctypes.byref(ctypes.c_size_t()), 500, size // 512, 4)


of_kind("device", "device", empty, free_device)
of_kind("pitched", "device", pitched, free_device)
of_kind("managed", "managed", lambda size: make("cuMemAllocManaged", size, 1), free_device)
of_kind(
    "pinned",
    "pinned",
    lambda size: make("cuMemHostAlloc", size, 2),
    lambda at: call("cuMemFreeHost", at),
)
of_kind(
    "pooled",
    "pooled",
    lambda size: make("cuMemAllocAsync", size, 0),
    lambda at: call("cuMemFreeAsync", at, 0),
)


@scenario("use-after-free", "write", memory="virtual")
def virtual_memory(gpu, bug):
    base = make("cuMemAddressReserve", 4 * MIB, 0, 0, 0)
    for part in (base, base + 2 * MIB):
        handle = make("cuMemCreate", 2 * MIB, struct.pack("4i16x", 1, 0, 1, 0), 0)
        call("cuMemMap", part, 2 * MIB, 0, handle, 0)
        call("cuMemSetAccess", part, 2 * MIB, struct.pack("3i", 1, 0, 3), 1)
    gpu.launch("fill", 1, 32, base + 2 * MIB - 64, 32, 1)
    result = read(base + 2 * MIB, 16)
    if bug:
        call("cuMemUnmap", base + 2 * MIB, 2 * MIB)
    gpu.launch("fill", 1, 1, base + 2 * MIB, 1, 1)  # CULPRIT
    call("cuCtxSynchronize")
    return result


def loaded_as(name, load, needs_gpu=False):
    def run(gpu, bug):
        out = zeros(8)
        gpu.launch(load(), 1, 32, out, 8 + bug, 1)  # CULPRIT
        return read(out, 8)

    run.__name__ = f"loaded_{name}"
    scenario("out-of-bounds", "write", size=32, offset=32, needs_gpu=needs_gpu)(run)


def fill_of(loader, source):
    return make("cuModuleGetFunction", make(loader, source), b"fill")


def fill_of_library(*options):
    """cuBLAS, too, gives options without a list of values."""
    listed = struct.pack(f"{len(options)}i", *options), None, len(options)
    library = make("cuLibraryLoadData", image("kernels_zstd.fatbin"), None, None, 0, *listed)
    return make("cuLibraryGetKernel", library, b"fill")


loaded_as("from_a_file", lambda: fill_of("cuModuleLoad", bytes(BUILD / "tests/kernels_sm90.cubin")))
loaded_as("from_a_fatbin", lambda: fill_of("cuModuleLoadFatBinary", image("kernels_plain.fatbin")))
loaded_as("with_lz4", lambda: fill_of("cuModuleLoadData", image("kernels_lz4.fatbin")))
loaded_as("as_a_library", fill_of_library)
loaded_as("as_a_preserved_library", lambda: fill_of_library(1))
loaded_as("as_ptx", lambda: fill_of("cuModuleLoadData", image("kernels.ptx")), needs_gpu=True)


@scenario("out-of-bounds", "write", size=32, offset=32)
def packed_arguments(gpu, bug):
    out = zeros(8)
    packed, size = (
        ctypes.create_string_buffer(struct.pack("Qii", out, 8 + bug, 1)),
        ctypes.c_size_t(16),
    )
    extra = (ctypes.c_void_p * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), 0)
    config = struct.pack("7IQQI4x", 1, 1, 1, 32, 1, 1, 0, 0, 0, 0)
    call("cuLaunchKernelEx", config, gpu.function("fill"), None, extra)  # CULPRIT
    return read(out, 8)


@scenario("out-of-bounds", "write", size=32, offset=32)
def cooperative_launch(gpu, bug):
    out = zeros(8)
    pointers, _keep = argument_list([out, 8 + bug, 1])
    fill = gpu.function("fill")
    call("cuLaunchCooperativeKernel", fill, 1, 1, 1, 32, 1, 1, 0, 0, pointers)  # CULPRIT
    return read(out, 8)


@scenario("out-of-bounds", "write", size=32, offset=32)
def attribute_set_after_the_first_launch(gpu, bug):
    out = zeros(8)
    gpu.launch("fill", 1, 32, out, 8, 1)
    for shared in (60_000, 60_000, 100_000):
        call("cuFuncSetAttribute", gpu.function("fill"), 8, shared)  # Its dynamic shared memory.
        gpu.launch("fill", 1, 32, out, 8, 1, shared=shared)
    call("cuFuncSetAttribute", gpu.function("fill"), 9, 100)  # Its carve-out.
    gpu.launch("fill", 1, 32, out, 8 + bug, 2, shared=100_000)  # CULPRIT
    return read(out, 8)


@scenario("out-of-bounds", "write", size=32, offset=32)
def after_unloading_and_a_new_context(gpu, bug):
    gpu.launch("through_table", 1, 1, array([zeros(1)], "Q"), 0)
    call("cuCtxSynchronize")
    call("cuModuleUnload", gpu.module)
    call("cuDevicePrimaryCtxRelease_v2", 0)
    gpu = Gpu()
    out = zeros(8)
    gpu.launch("through_table", 1, 1, array([out], "Q"), 7 + bug)  # CULPRIT
    return read(out, 8)


@scenario("out-of-bounds", "write", size=16, offset=16, needs_gpu=True)
def after_printf(gpu, bug):
    out = array([41, 42, 43, 44])
    gpu.launch("talkative", 1, 1, out, 3 + bug)  # CULPRIT
    return read(out, 4)


@scenario("out-of-bounds", "atomic", size=10, offset=8, needs_gpu=True)
def nonzero_half_past_the_end(gpu, bug):
    one, halves = 0x3C00, array([0] * 5, "H")
    gpu.launch("add_halves", 1, 3, halves, 2, one, one * bug)  # CULPRIT
    return read(halves, 5, "H")


@scenario("shared-out-of-bounds", "write", shared_offset=156, thread=[39, 0, 0])
def dynamic_shared_memory(gpu, bug):
    values, out = array(range(40)), zeros(40)
    gpu.launch("reverse_dynamic", 1, 40, values, out, shared=160 - bug)  # CULPRIT
    return read(out, 40)


@scenario("shared-out-of-bounds", "read", shared_offset=1028)
def static_shared_memory(gpu, bug):
    out = zeros(1)
    gpu.launch("around_static", 1, 33, out, 1024 if bug else 124)  # CULPRIT
    return read(out, 1)


@scenario("misaligned", "read", thread=[32, 0, 0])
def misaligned_shared_memory(gpu, bug):
    out = zeros(1)
    gpu.launch("around_static", 1, 33, out, 4 + 2 * bug)  # CULPRIT
    return read(out, 1)


@scenario("shared-out-of-bounds", "write", shared_offset=112, bytes=16)
def copy_into_shared_memory(gpu, bug):
    values, out = array(range(32)), zeros(32)
    gpu.launch("stage_dynamic", 1, 8, values, out, shared=128 - bug)  # CULPRIT
    return read(out, 32)


@scenario("shared-out-of-bounds", "write", shared_offset=4004)
def generic_address_of_shared_memory(gpu, bug):
    out = zeros(32)
    gpu.launch("generic_shared", 1, 32, out, 1000 * bug)  # CULPRIT
    return read(out, 32)


@scenario("shared-out-of-bounds", "read", shared_offset=256, needs_gpu=True)
def matrix_rows(gpu, bug):
    out = zeros(32)
    gpu.launch("load_matrices", 1, 32, out, 16 + 16 * bug)  # CULPRIT
    return read(out, 32)


@scenario("shared-out-of-bounds", "read", shared_offset=4000, needs_gpu=True)
def shared_memory_of_another_block(gpu, bug):
    out = zeros(64)
    gpu.launch("in_a_cluster", 2, 32, out, 1000 * bug)  # CULPRIT
    return read(out, 64)


@scenario("out-of-bounds", "write", size=112, offset=0, bytes=128, argument=0)
def bulk_store(gpu, bug):
    out = zeros(28)
    gpu.launch("bulk_store", 1, 1, out, 112 + 16 * bug)  # CULPRIT
    return read(out, 28)


@scenario("out-of-bounds", "write", size=640, offset=480, bytes=224, argument=0)
def tile_past_a_map_that_claims_too_much(gpu, bug):
    out = zeros(16 * 10)
    gpu.launch("tile_store", 1, 1, tensor_map(out, 16, 10), 0, 8, 8, 1)  # The map clips this one.
    gpu.launch("tile_store", 1, 1, tensor_map(out, 16, 99), 0, 16, 50, 1)  # And all of this one.
    gpu.launch("tile_store", 1, 1, tensor_map(out, 16, 99), 0, 8, 6 + bug, 1)  # CULPRIT
    return read(out, 160)


@scenario("out-of-bounds", "write", size=736, offset=544, bytes=224, argument=0)
def last_tile_of_a_slice_that_does_not_fit(gpu, bug):
    out = zeros(16 * 12 - 8 * bug)
    gpu.launch("tile_store_down", 1, 1, tensor_map(out, 16, 99), 12)  # CULPRIT
    return read(out, 184)


@scenario("out-of-bounds", "write", size=512, neighbour=True)
def tile_in_a_neighbour_by_a_map_in_memory(gpu, bug):
    out, other = sorted((zeros(128), zeros(128)))
    described = write(empty(128), tensor_map(out, 8, 1 << 30), "B")
    row = (other - out) // 32 * bug
    fitting = write(empty(128), tensor_map(out, 8, 16), "B")
    gpu.launch("tile_store", 1, 1, bytes(128), fitting, 0, 14, 1)
    gpu.launch("tile_store", 1, 1, bytes(128), described, 0, row, 1)  # CULPRIT
    return read(out, 128)


@scenario("out-of-bounds", "write", size=512, offset=448, bytes=128)
def tile_by_the_second_map_of_a_loop(gpu, bug):
    out = zeros(128)
    maps = write(empty(256), tensor_map(out, 8, 16) + tensor_map(out, 8, 16 + 2 * bug), "B")
    gpu.launch("tile_store", 1, 1, bytes(128), maps, 0, 14, 2)  # CULPRIT
    return read(out, 128)


def hint_at(gpu, *tensors):
    """Makes the later launches of tile_store find these tensors among their hints."""
    for each in tensors * 2:
        described = write(empty(128), tensor_map(each, 8, 4), "B")
        gpu.launch("tile_store", 1, 1, bytes(128), described, 0, 0, 1)
        call("cuCtxSynchronize")


@scenario("out-of-bounds", "write", size=508, offset=384, bytes=128)
def hinted_tile_ends_one_element_late(gpu, bug):
    out = zeros(128 - bug)
    hint_at(gpu, out)
    gpu.launch("tile_store", 1, 1, tensor_map(out, 8, 99), 0, 0, 12, 1)  # CULPRIT
    return read(out, 127)


@scenario("out-of-bounds", "write", size=512, neighbour=True)
def tile_in_a_hinted_neighbour(gpu, bug):
    out, other = sorted((zeros(128), zeros(128)))
    hint_at(gpu, out, other)
    row = (other - out) // 32 * bug
    gpu.launch("tile_store", 1, 1, tensor_map(out, 8, 1 << 30), 0, 0, row, 1)  # CULPRIT
    return read(out, 128)


@scenario("use-after-free", "write", size=128)
def hinted_tile_is_freed(gpu, bug):
    out, freed = zeros(32), zeros(32)
    maps = [tensor_map(each, 8, 99) for each in (out, freed)]
    hint_at(gpu, out, freed)
    call("cuMemFree_v2", freed)
    gpu.launch("tile_store", 1, 1, maps[bug], 0, 0, 0, 1)  # CULPRIT
    return read(out, 32)


@scenario("out-of-bounds", "write", size=4 * ALL_MEMORY_TILE_WORDS, offset=16)
def hinted_tile_of_a_map_over_all_memory(gpu, bug):
    out = zeros(ALL_MEMORY_TILE_WORDS)
    hint_at(gpu, out)
    described, column, row = tile_in_all_memory(out)
    gpu.launch("tile_store", 1, 1, described, 0, column + 4 * bug, row, 1)  # CULPRIT
    return read(out, 8)


def shifted_map(address, shift):
    """In memory, as a kernel may build it. The driver would refuse such a base."""
    rest = tensor_map(address, 8, 4)[8:]
    return write(empty(128), struct.pack("Q", address + shift) + rest, "B")


@scenario("misaligned", "write", size=256)
def hinted_tile_with_a_misaligned_base(gpu, bug):
    out = zeros(64)
    hint_at(gpu, out)
    gpu.launch("tile_store", 1, 1, bytes(128), shifted_map(out, 16 - 4 * bug), 0, 0, 1)  # CULPRIT
    return read(out, 64)


@scenario("misaligned", "write", size=256)
def tile_by_a_map_with_a_misaligned_base(gpu, bug):
    out = zeros(64)
    gpu.launch("tile_store", 1, 1, bytes(128), shifted_map(out, 16 - 4 * bug), 0, 0, 1)  # CULPRIT
    return read(out, 64)


@scenario("misaligned", "read", size=256, needs_gpu=True)
def many_blocks_load_by_a_map_with_a_misaligned_base(gpu, bug):
    described, out = shifted_map(array(range(64)), 16 - 4 * bug), zeros(32)
    gpu.launch("tile_load", 64, 1, bytes(128), 0, 0, 0, out, described)  # CULPRIT
    return read(out, 32)


@scenario("use-after-free", "write", size=128)
def tile_of_a_freed_tensor(gpu, bug):
    out, spare = zeros(32), zeros(32)
    call("cuMemFree_v2", out if bug else spare)
    gpu.launch("tile_store", 1, 1, tensor_map(out, 8, 4), 0, 0, 0, 1)  # CULPRIT
    return read(spare if bug else out, 32)


@scenario("out-of-bounds", "read", size=64, offset=0, bytes=96, needs_gpu=True)
def tile_load_from_before_the_first_row(gpu, bug):
    source, out = array(range(16)), zeros(32)
    gpu.launch("tile_load", 1, 1, tensor_map(source, 8, 99), 0, 0, bug - 2, out, 0)  # CULPRIT
    return read(out, 32)


@scenario(
    "out-of-bounds", "write", size=16, argument=0, function="Store(int*, int, int)", neighbour=True
)
def separate_function(gpu, bug):
    gpu.load("linked_sm90.cubin")
    row, neighbour = zeros(4), zeros(4)
    gpu.launch("direct", 1, 4, row, bug * (neighbour - row) // 4)  # CULPRIT
    return read(row, 4), read(gpu.variable("called"), 1)


@scenario("out-of-bounds", "read", size=20, offset=20, function="Fold(int const*, int)")
def separate_recursion(gpu, bug):
    gpu.load("linked_sm90.cubin")
    out = zeros(1)
    gpu.launch("recursive", 1, 1, array([2, 3, 4, 5, 6]), 4 + bug, out)  # CULPRIT
    return read(out, 1)


@scenario("out-of-bounds", "write", size=36, offset=36, function="Choose(int*, int, int)")
def separate_jump_table(gpu, bug):
    gpu.load("linked_sm90.cubin")
    row = array(range(1, 10))
    gpu.launch("switched", 1, 7, row, 2 + bug)  # CULPRIT
    return read(row, 9)


@scenario("out-of-bounds", "write", size=16, offset=16, argument=0)
def separate_function_pointers(gpu, bug):
    gpu.load("linked_sm90.cubin")
    row = zeros(4)
    write(gpu.variable("storers"), read(gpu.variable("storers"), 2, "Q")[::-1], "Q")
    gpu.launch("by_table", 1, 4, row, bug)  # CULPRIT
    return read(row, 4)


@scenario("out-of-bounds", "read", size=16, offset=16, argument=1)
def separate_virtual_call(gpu, bug):
    gpu.load("linked_sm90.cubin")
    shape, out = empty(8), zeros(1)
    gpu.launch("make_shape", 1, 1, shape)
    gpu.launch("ask_shape", 1, 1, shape, array(range(5 - bug)), out)  # CULPRIT
    return read(out, 1)


@scenario("out-of-bounds", "read", size=7, offset=7, memory="variable")
def separate_strings(gpu, bug):
    gpu.load("linked_sm90.cubin")
    out = zeros(1)
    gpu.launch("letters", 1, 1, out, 5 + 2 * bug)  # CULPRIT
    return read(out, 1)


@scenario("out-of-bounds", "write", size=16, offset=16, needs_gpu=True)
def linked_at_run_time(gpu, bug):
    link = ctypes.c_uint64()
    call("cuLinkCreate_v2", 0, None, None, ctypes.byref(link))
    for kind, data in (1, image("callers.ptx") + b"\0"), (0, image("callees_sm90.cubin")):
        call("cuLinkAddData_v2", link, kind, data, len(data), None, 0, None, None)
    cubin = ctypes.c_void_p()
    call("cuLinkComplete", link, ctypes.byref(cubin), ctypes.byref(ctypes.c_size_t()))
    gpu.module = make("cuModuleLoadData", cubin)
    row = zeros(4)
    gpu.launch("by_table", 1, 4, row, bug)  # CULPRIT
    return read(row, 4)


if __name__ == "__main__":
    outcome = SCENARIOS[sys.argv[1]]["run"](Gpu(), int(sys.argv[2] == "bug"))
    print("result:", json.dumps(outcome), flush=True)
