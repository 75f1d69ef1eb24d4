"""Bugs inside a block, and legal kernels that look like them. See marks.py."""

import ctypes
import sys

from driver import Gpu, argument_list, call, capturing, graph_of, make, read, zeros
from marks import finds


def run(kernel, *arguments, blocks=1, threads=64):
    out = zeros(256)
    gpu.launch(kernel, blocks, threads, out, *arguments)
    print(read(out, 128))


@finds("shared-race", missing="barrier", says="nothing orders thread")
def read_before_barrier(bug):
    run("reverse", bug, blocks=5)  # CULPRIT


@finds("shared-race", missing="barrier", kernel="reuse")
def write_before_barrier(bug):
    run("reuse", bug)  # CULPRIT


@finds("shared-race", access={"block": [6, 2, 0], "size": 2})
def only_in_last_block(bug):
    out = zeros(64)
    pointers, _keep = argument_list([out, bug])
    call("cuLaunchKernel", gpu.function("last_block"), 7, 3, 1, 8, 8, 1, 0, 0, pointers, None)
    print(read(out, 64))


@finds("shared-race", type="write", other_access={"type": "write"})
def writes_of_two_values(bug):
    run("one_word", bug)


@finds("shared-race", missing="syncwarp")
def within_a_warp(bug):
    run("in_warp", bug)


@finds("shared-race", missing="barrier")
def write_after_arrival(bug):
    run("relay", bug, threads=96)


@finds("shared-race", kernel="count")
def read_among_atomics(bug):
    run("count", bug)


@finds("shared-race", kernel="count_to_limit")
def read_after_atomics_that_look_first(bug):
    run("count_to_limit", bug)


@finds("shared-race", missing="copy-wait", says="asynchronous copy")
def copy_not_waited_for(bug):
    run("stages", bug)


@finds("shared-race", kernel="fill_zeros")
def zeros_not_waited_for(bug):
    run("fill_zeros", bug)


@finds("shared-race", kernel="through_generic")
def generic_pointer(bug):
    run("through_generic", bug)


@finds("shared-race", kernel="reverse")
def in_a_later_shape(bug):
    out = zeros(64)
    for _ in range(3):
        gpu.launch("reverse", 1, 64, out, 0)
    run("reverse", bug, blocks=4)  # CULPRIT


@finds("barrier-misuse", says="at different barriers")
def one_barrier_more(bug):
    run("uneven_loop", bug)  # CULPRIT


@finds("barrier-misuse", kernel="lacks_caller", more_candidates=0)
def full_mask_lacks_caller(bug):
    run("lacks_caller", bug, threads=32)  # CULPRIT


@finds("local-out-of-bounds", type="write", frame_size=64, says="at offset 64 of")
def full_local_overrun(bug):
    run("local_list", 0, 16 + bug)  # CULPRIT


@finds("local-out-of-bounds", says="at offset -4 of")
def full_local_underrun(bug):
    run("local_list", -bug, 16)


@finds("local-out-of-bounds", type="write", says="at offset 64 of")
def full_local_overrun_beside_a_global_access(bug):
    run("local_then_either", zeros(64), bug)


@finds("local-out-of-bounds", type="write", kernel="fill_by_call", says="at offset 80 of")
def full_local_overrun_in_a_debug_build(bug):
    gpu.load("unoptimised_sm90.cubin")
    run("fill_by_call", 16 + bug)


@finds("out-of-bounds", type="write", kernel="distances")
def full_overrun_by_a_distance_within_a_window(bug):
    gpu.load("unoptimised_sm90.cubin")
    out = zeros(32)
    gpu.launch("distances", 1, 64, out, 128 + bug)
    print(read(out, 32))


def legal_recursion_in_a_debug_build():
    gpu.load("unoptimised_sm90.cubin")
    run("recurse", 5)


@finds("shared-out-of-bounds", says="at offset -4 of")
def full_shared_underrun(bug):
    run("shared_at", -bug)


def legal_float_atomics():
    run("add_floats", 0)


def legal_early_exit():
    run("early_exit", 0)


def legal_exits_from_an_unrolled_loop():
    run("unrolled_exits", 0)


def legal_warps_with_roles():
    run("by_role", 1)


def legal_trace_that_overflows():
    run("by_role", 800)


def legal_flag():
    run("by_flag", 0)


def legal_flag_in_last_block():
    run("by_flag", 2, blocks=3)


def legal_reserved_shared():
    run("wide_tiles", 0)


@finds("shared-race", missing="barrier", kernel="reverse")
def only_in_a_graph(bug):
    out = zeros(64)
    executable = graph_of(lambda on: gpu.launch("reverse", 1, 64, out, bug, stream=on))  # RECORDED
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    print(read(out, 64))


def replay(out):
    """The nodes of a graph that was updated from another are not run one by one."""
    graphs = ctypes.c_uint64(), ctypes.c_uint64()
    for graph in graphs:
        with capturing(graph) as stream:
            gpu.launch("reverse", 1, 64, out, 0, stream=stream)
    executable = make("cuGraphInstantiateWithFlags", graphs[0], 0)
    call("cuGraphExecUpdate_v2", executable, graphs[1], ctypes.create_string_buffer(24))
    call("cuGraphLaunch", executable, 0)
    print(read(out, 64))


def only_in_an_updated_graph():
    replay(zeros(64))


def updated_graph_after_warm_up():
    run("reverse", 0)
    replay(zeros(64))


if __name__ == "__main__":
    gpu = Gpu()
    gpu.load("blocks_sm90.cubin")
    globals()[sys.argv[1]](*(int(each == "bug") for each in sys.argv[2:]))
