"""Usage: devices.py MEMORY GRANT USE. Device 0 uses memory of device 1, on the fake driver."""

import ctypes
import struct
import sys

from driver import Gpu, array, call, capturing, empty, make, read, zeros

BYTES = 2 << 20
NONE, READ, READ_WRITE = 0, 1, 3


def switch(device):
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", device))


def access(device, flags):
    return struct.pack("3i", 1, device, flags)


def mapped():
    base = make("cuMemAddressReserve", BYTES, 0, 0, 0)
    handle = make("cuMemCreate", BYTES, struct.pack("4i16x", 1, 0, 1, 1), 0)
    call("cuMemMap", base, BYTES, 0, handle, 0)
    call("cuMemSetAccess", base, BYTES, access(1, READ_WRITE), 1)
    return base


def registered(flags):
    registered.data = ctypes.create_string_buffer(128)
    call("cuMemHostRegister_v2", registered.data, 128, flags)
    return ctypes.addressof(registered.data)


class Handle(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * 8),)


def imported(opener):
    call("cuIpcGetMemHandle", ctypes.byref(handle := Handle()), empty(128))
    switch(opener)
    return make("cuIpcOpenMemHandle_v2", handle, 1)


MEMORIES = {
    "device": lambda: empty(128),
    "pooled": lambda: make("cuMemAllocAsync", 128, 0),
    "virtual": mapped,
    "variable": lambda: Gpu(1).variable("counters"),
    "managed": lambda: make("cuMemAllocManaged", 128, 1),
    "pinned": lambda: make("cuMemHostAlloc", 128, 0),
    "registered": lambda: registered(0),
    "registered_read_only": lambda: registered(8),
    "imported_here": lambda: imported(0),
    "imported_there": lambda: imported(1),
}


def peer(device, owner, change="cuCtxEnablePeerAccess"):
    switch(device)
    call(change, make("cuDevicePrimaryCtxRetain", owner), 0)


def pool(flags):
    call("cuMemPoolSetAccess", make("cuDeviceGetDefaultMemPool", 1), access(0, flags), 1)


def mapping(memory, flags):
    call("cuMemSetAccess", memory, BYTES, access(0, flags), 1)


GRANTS = {
    "none": lambda _: None,
    "peer": lambda _: peer(0, 1),
    "peer_the_other_way": lambda _: peer(1, 0),
    "peer_of_a_third": lambda _: (peer(0, 2), peer(2, 1)),
    "peer_revoked": lambda _: (peer(0, 1), peer(0, 1, "cuCtxDisablePeerAccess")),
    "pool": lambda _: pool(READ_WRITE),
    "pool_revoked": lambda _: (pool(READ_WRITE), pool(NONE)),
    "mapping": lambda memory: mapping(memory, READ_WRITE),
    "mapping_read_only": lambda memory: mapping(memory, READ),
    "mapping_revoked": lambda memory: (mapping(memory, READ_WRITE), mapping(memory, NONE)),
}


def replay(gpu, memory):
    local, graph = zeros(1), ctypes.c_uint64()
    with capturing(graph) as stream:
        gpu.launch("copy4", 1, 1, memory, local, stream=stream)
    call("cuGraphLaunch", make("cuGraphInstantiateWithFlags", graph, 0), 0)


def peer_copy(memory):
    here = make("cuCtxGetCurrent")
    call("cuMemcpyPeer", zeros(1), here, memory, here, 4)


USES = {
    "read": lambda gpu, memory: gpu.launch("copy4", 1, 1, memory, zeros(1)),
    "write": lambda gpu, memory: gpu.launch("copy4", 1, 1, zeros(1), memory),
    "write_through_table": lambda gpu, memory: gpu.launch(
        "through_table", 1, 1, array([memory], "Q"), 0
    ),
    "replay": replay,
    "alone": lambda gpu, memory: gpu.launch("fill", 1, 1, memory, 1, 1),
    "unused_argument": lambda gpu, memory: gpu.launch("fill", 1, 1, memory, 0, 1),
    "copy": lambda _, memory: read(memory, 1),
    "copy_naming_this_device": lambda _, memory: peer_copy(memory),
    "memset": lambda _, memory: call("cuMemsetD32Async", memory, 0, 1, 0),
}


def main(memory, grant, use):
    gpu = Gpu()
    switch(1)
    address = MEMORIES[memory]()
    GRANTS[grant](address)
    switch(2)
    switch(0)  # SWITCHED
    USES[use](gpu, address)
    call("cuCtxSynchronize")


if __name__ == "__main__":
    main(*sys.argv[1:])
