"""Usage: loaded.py NAME. Correct programs whose kernels load their pointers."""

import ctypes
import sys

from driver import (
    ALL_MEMORY_TILE_WORDS,
    Gpu,
    array,
    call,
    capturing,
    empty,
    make,
    read,
    tensor_map,
    tile_in_all_memory,
    write,
    zeros,
)


def repeat(gpu, *launch, times=6):
    for _ in range(times):
        gpu.launch(*launch)
        call("cuCtxSynchronize")


def lasting_rows(gpu):
    rows, out = [array(range(n, n + 32)) for n in range(100)], zeros(32)
    table = array(rows, "Q")
    for _ in range(70):
        zeros(1)  # The rows are not the newest.
    repeat(gpu, "add_rows", 1, 32, table, 100, out)
    return read(out, 32)


def no_spare_predicate(gpu):
    table, out = array([array(range(n, n + 32)) for n in range(8)], "Q"), zeros(32)
    results = []
    for flags in (0, 50, 1, 5, 10, 17, 26):
        repeat(gpu, "rows_among_flags", 1, 32, table, 8, flags, out, times=1)
        results.append(read(out, 32))
    return results


def kernel_that_may_print(gpu):
    pool, out = array(range(3200)), zeros(32)
    table = array([pool + 128 * row for row in range(100)], "Q")
    repeat(gpu, "add_rows_or_complain", 1, 32, table, 100, out)
    return read(out, 32)


def temporary_rows(gpu):
    out = zeros(32)
    for _ in range(3):
        rows = [array(range(n, n + 32)) for n in range(8)]
        repeat(gpu, "add_rows", 1, 32, array(rows, "Q"), 8, out, times=1)
        for row in rows:
            call("cuMemFree_v2", row)
    return read(out, 32)


def table_in_place_of_an_array(gpu):
    out = zeros(32)
    repeat(gpu, "array_or_table", 1, 32, array([array(range(3200))], "Q"), 1, 100, out, times=2)
    return read(out, 32)


def table_in_a_graph(gpu):
    out, graph = zeros(32), ctypes.c_uint64()
    launch = "array_or_table", 1, 32, array([array(range(3200))], "Q"), 1, 100, out
    repeat(gpu, *launch, times=1)
    with capturing(graph) as stream:
        gpu.launch(*launch, stream=stream)
    call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, 0), 0)
    return read(out, 32)


def changed_tensor_map(gpu):
    first, second, stored = zeros(32), zeros(32), empty(128)
    call("cuMemcpyHtoD_v2", stored, tensor_map(first, 8, 4), 128)
    gpu.launch("tile_store_rebased", 1, 1, stored, second, 200)
    return read(first, 32), read(second, 32)


def tensor_map_of_one_warp(gpu):
    out = zeros(32)
    gpu.launch("tile_store_elected", 1, 128, tensor_map(out, 8, 4), zeros(1), 10)
    return read(out, 32)


def tensor_map_with_too_many_rows(gpu):
    out = zeros(64)
    gpu.launch("tile_store_elected", 1, 32, tensor_map(out, 8, 1 << 20), array([4]), 200)
    return read(out, 64)


def stored_maps(out, count):
    return write(empty(128 * count), tensor_map(out, 8, 4) * count, "B")


def tensor_maps_of_an_old_tensor(gpu):
    out = zeros(32)
    maps = stored_maps(out, 8)
    for _ in range(70):
        zeros(1)
    repeat(gpu, "tile_store", 1, 1, bytes(128), maps, 0, 0, 8, times=2)
    return read(out, 32)


def tensor_maps_of_the_last_argument(gpu):
    first, out = zeros(32), zeros(32)
    maps = [stored_maps(each, 8) for each in (first, out)]
    for _ in range(70):
        zeros(1)
    repeat(gpu, "tile_store", 1, 1, bytes(128), maps[0], 0, 0, 8, times=1)
    gpu.launch("stripe", 1, 1, out, 1)
    gpu.launch("tile_store", 1, 1, bytes(128), maps[1], 0, 0, 8)
    return read(out, 32)


def tensor_map_among_the_arguments(gpu):
    maps = [tensor_map(zeros(32), 8, 99), tensor_map(out := zeros(32), 8, 99)]
    for _ in range(70):
        zeros(1)
    for each in maps:
        repeat(gpu, "tile_store", 1, 1, each, 0, 0, 0, 1, times=1)
    return read(out, 32)


def tensor_maps_in_a_graph(gpu):
    out, graph = zeros(32), ctypes.c_uint64()
    launch = "tile_store", 1, 1, bytes(128), stored_maps(out, 8), 0, 0, 8
    repeat(gpu, *launch, times=1)
    with capturing(graph) as stream:
        gpu.launch("stripe", 1, 1, out, 1, stream=stream)
        gpu.launch(*launch, stream=stream)
    call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, 0), 0)
    return read(out, 32)


def tensor_map_over_all_memory(gpu):
    out = zeros(ALL_MEMORY_TILE_WORDS)
    described, column, row = tile_in_all_memory(out)
    repeat(gpu, "tile_store", 1, 1, described, 0, column, row, 1, times=2)
    return read(out, 8), read(out + 4 * ALL_MEMORY_TILE_WORDS - 32, 8)


def tensor_map_of_many_sites(gpu):
    out = zeros(8 * 64)
    stored = write(empty(128), tensor_map(out, 8, 64), "B")
    gpu.launch("tile_store_unrolled", 1, 1, stored, zeros(1), 10)
    return read(out, 8 * 64)


def seams(gpu):
    """The end pointer of one tensor and a base before another both lie in the one between."""
    pool, library = empty(3 * 512), ctypes.CDLL(None)
    for at in range(0, 3 * 512, 512):
        if hasattr(library, "cushadow_on_allocate"):
            library.cushadow_on_allocate(ctypes.c_uint64(pool + at), ctypes.c_uint64(512), None)
    repeat(gpu, "row_of_block", 1, 32, array([pool + 512], "Q"), -32, times=3)
    repeat(gpu, "row_of_block", 1, 32, array([pool + 1020], "Q"), 1, times=3)
    return read(pool, 128), read(pool + 1024, 128)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](Gpu()))
