"""Usage: graphs.py NAME bug|fixed. A replay, marked CULPRIT, of a launch marked RECORDED."""

import ctypes
import struct
import sys

from driver import (
    Gpu,
    argument_list,
    array,
    call,
    capturing,
    empty,
    make,
    read,
    tensor_map,
    write,
    zeros,
)


def node_of(gpu, kernel, *arguments):
    pointers, keep = argument_list(arguments)
    words = gpu.function(kernel), 1, 1, 1, 32, 1, 1, 0, ctypes.addressof(pointers), 0, 0, 0
    launch = ctypes.create_string_buffer(struct.pack("Q7I4Q", *words))
    launch.keep = pointers, keep
    return launch


def graph_of(launch):
    graph = make("cuGraphCreate", 0)
    return graph, make("cuGraphAddKernelNode_v2", graph, None, 0, launch)


def overrun(gpu, bug):
    out, graph = zeros(8), ctypes.c_uint64()
    with capturing(graph) as stream:
        gpu.launch("fill", 1, 32, out, 8 + bug, 1, stream=stream)  # RECORDED
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(out, 8)


def freed_between_replays(gpu, bug):
    out, spare, graph = zeros(8), zeros(8), ctypes.c_uint64()
    with capturing(graph) as stream:
        gpu.launch("fill", 1, 32, out, 8, 1, stream=stream)  # RECORDED
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphDestroy", graph)
    call("cuGraphLaunch", executable, 0)
    call("cuMemFree_v2", out if bug else spare)
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(spare if bug else out, 8)


def table_filled_after_capture(gpu, bug):
    table, graph = array([0], "Q"), ctypes.c_uint64()
    with capturing(graph) as stream:
        gpu.launch("through_table", 1, 1, table, 3, stream=stream)  # RECORDED
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    for size in (4, 4 - bug):
        row = array([9] * size)
        write(table, [row], "Q")
        call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(row, size)


def table_changed_between_queued_replays(gpu, bug):
    """The first replay keeps its own map, though the second is launched before it runs."""
    rows = [make("cuMemAllocAsync", size, 0) for size in (16, 16 - 4 * bug)]
    table, addresses = array(rows[:1], "Q"), array(rows, "Q")
    graph = ctypes.c_uint64()
    with capturing(graph) as stream:
        gpu.launch("through_table", 1, 1, table, 3, stream=stream)  # RECORDED
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, 0)
    call("cuMemFreeAsync", rows[0], 0)
    gpu.launch("copy8", 1, 1, addresses + 8, table)
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    call("cuCtxSynchronize")
    return read(rows[1] + 12, 1)


def freed_after_updates(gpu, bug):
    outs = [zeros(8) for _ in range(3)]
    graph, node = graph_of(node_of(gpu, "fill", outs[0], 8, 1))
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    for out in outs[1:]:
        call("cuGraphLaunch", executable, 0)
        launch = node_of(gpu, "fill", out, 8, 2)
        call("cuGraphExecKernelNodeSetParams_v2", executable, node, launch)  # RECORDED
    call("cuMemFree_v2", outs[1 + bug])
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(outs[2 - bug], 8)


def hint_is_freed(gpu, bug):
    """The kernel before is handed the tile's tensor, and leaves it alone."""
    out, spare, graph = zeros(32), zeros(32), ctypes.c_uint64()
    launch = "tile_store", 1, 1, bytes(128), write(empty(128), tensor_map(out, 8, 4), "B"), 0, 0, 1
    gpu.launch(*launch)
    call("cuCtxSynchronize")
    with capturing(graph) as stream:
        gpu.launch("fill", 1, 1, out, 0, 0, stream=stream)
        gpu.launch(*launch, stream=stream)  # RECORDED
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, 0)
    result = read(out, 32)
    call("cuMemFree_v2", out if bug else spare)
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    call("cuCtxSynchronize")
    return result


def nested_and_freed(gpu, bug):
    out, spare = zeros(8), zeros(8)
    parent = make("cuGraphCreate", 0)
    make("cuGraphAddChildGraphNode", parent, None, 0, graph_of(node_of(gpu, "fill", out, 8, 1))[0])
    executable = make("cuGraphInstantiateWithFlags", parent, 0)  # RECORDED
    call("cuMemFree_v2", out if bug else spare)
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(spare if bug else out, 8)


def add_if_node(graph, condition):
    """Returns its body."""
    context, conditional = make("cuCtxGetCurrent"), 13
    handle = make("cuGraphConditionalHandleCreate", graph, context, condition, 1)
    content = ctypes.create_string_buffer(256)
    struct.pack_into("i12xQ2I2Q", content, 0, conditional, handle, 0, 1, 0, context)
    make("cuGraphAddNode_v2", graph, None, None, 0, content)
    return ctypes.c_uint64.from_address(struct.unpack_from("Q", content, 32)[0]).value


def in_conditional_node(gpu, bug):
    """The body that does not run has a bug in both forms."""
    out, graph = zeros(8), make("cuGraphCreate", 0)
    for condition, count in (0, 9), (1, 8 + bug):
        launch = node_of(gpu, "fill", out, count, 1)
        make("cuGraphAddKernelNode_v2", add_if_node(graph, condition), None, 0, launch)
    executable = make("cuGraphInstantiateWithFlags", graph, 0)  # RECORDED
    call("cuGraphDestroy", graph)
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(out, 8)


def freed_under_conditional_node(gpu, bug):
    out, spare, graph = zeros(8), zeros(8), make("cuGraphCreate", 0)
    for condition, target in (0, spare), (1, out):
        launch = node_of(gpu, "fill", target, 8, 1)
        make("cuGraphAddKernelNode_v2", add_if_node(graph, condition), None, 0, launch)
    executable = make("cuGraphInstantiateWithFlags", graph, 0)  # RECORDED
    call("cuMemFree_v2", out if bug else spare)
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(spare if bug else out, 8)


def node_updated(gpu, bug):
    graph, node = graph_of(node_of(gpu, "fill", zeros(32), 32, 1))
    executable, out = make("cuGraphInstantiateWithFlags", graph, 0), zeros(8)
    launch = node_of(gpu, "fill", out, 8 + bug, 2)
    call("cuGraphExecKernelNodeSetParams_v2", executable, node, launch)  # RECORDED
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    own = ctypes.create_string_buffer(128)
    call("cuGraphKernelNodeGetParams_v2", node, own)
    return read(out, 8), struct.unpack_from("Q", own)[0] == gpu.function("fill")


def graph_updated(gpu, bug):
    graph, _ = graph_of(node_of(gpu, "fill", zeros(32), 32, 1))
    executable, out = make("cuGraphInstantiateWithFlags", graph, 0), zeros(8)
    other, _ = graph_of(node_of(gpu, "fill", out, 8 + bug, 2))
    call("cuGraphExecUpdate_v2", executable, other, ctypes.create_string_buffer(64))  # RECORDED
    call("cuGraphLaunch", executable, 0)  # CULPRIT
    return read(out, 8)


def for_the_device(gpu, bug):
    """The row comes after the graph, whose replays no host need announce."""
    table = array([0], "Q")
    launch = node_of(gpu, "through_table", table, 3)
    struct.pack_into("I", launch, 20, 1)
    executable = make("cuGraphInstantiateWithFlags", graph_of(launch)[0], 4)  # RECORDED
    row = array([9] * (4 - bug))
    write(table, [row], "Q")
    call("cuGraphLaunch", executable, 0)
    return read(row, 3)


def tile_freed_for_the_device(gpu, bug):
    """The tensor map claims too much, so its tile has only hints and the host to go by."""
    out, spare, graph = zeros(32), zeros(32), ctypes.c_uint64()
    launch = "tile_store", 1, 1, tensor_map(out, 8, 99), 0, 0, 0, 1
    gpu.launch(*launch)
    call("cuCtxSynchronize")
    with capturing(graph) as stream:
        gpu.launch(*launch, stream=stream)
    executable = make("cuGraphInstantiateWithFlags", graph, 4)
    call("cuMemFree_v2", out if bug else spare)
    call("cuGraphLaunch", executable, 0)
    call("cuCtxSynchronize")


if __name__ == "__main__":
    print(globals()[sys.argv[1]](Gpu(), int(sys.argv[2] == "bug")))
