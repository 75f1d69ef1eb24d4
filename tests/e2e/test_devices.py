"""Which device may use which memory, on a fake driver with three."""

import pytest
from conftest import PROGRAMS, PYTHON, source_line
from devices import USES

SCRIPT = PROGRAMS / "devices.py"
NOTHING, READING, EVERYTHING = range(3)
# What CUDA's documentation lets device 0 do.
RIGHTS = {
    ("device", "none"): NOTHING,
    ("device", "peer"): EVERYTHING,
    ("device", "peer_the_other_way"): NOTHING,
    ("device", "peer_of_a_third"): NOTHING,
    ("device", "peer_revoked"): NOTHING,
    ("device", "pool"): NOTHING,
    ("variable", "none"): NOTHING,
    ("variable", "peer"): EVERYTHING,
    ("pooled", "none"): NOTHING,
    ("pooled", "peer"): NOTHING,
    ("pooled", "pool"): EVERYTHING,
    ("pooled", "pool_revoked"): NOTHING,
    ("virtual", "none"): NOTHING,
    ("virtual", "peer"): NOTHING,
    ("virtual", "mapping"): EVERYTHING,
    ("virtual", "mapping_read_only"): READING,
    ("virtual", "mapping_revoked"): NOTHING,
    ("managed", "none"): EVERYTHING,
    ("pinned", "none"): EVERYTHING,
    ("registered", "none"): EVERYTHING,
    ("registered_read_only", "none"): READING,
    ("imported_here", "none"): EVERYTHING,
    ("imported_there", "none"): NOTHING,
    ("imported_there", "peer"): EVERYTHING,
}
NEEDS = {"read": READING, "replay": READING, "copy_naming_this_device": READING}
NEEDS |= {"copy": NOTHING, "unused_argument": NOTHING}


def expected_cause(memory, grant, use):
    rights = RIGHTS[memory, grant]
    if use == "alone" and memory in ("device", "pooled", "virtual"):
        return "no-guard"
    if rights >= NEEDS.get(use, EVERYTHING):
        return None
    return "read-only" if rights == READING else "unmapped"


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("memory", "grant"), RIGHTS)
def test_matrix(fake, memory, grant, use):
    result = fake.checked(PYTHON, SCRIPT, memory, grant, use, FAKE_DEVICES="3")
    cause = expected_cause(memory, grant, use)
    if cause is None:
        assert (result.status, result.findings) == (0, []), result
        return
    finding = result.finding
    assert (result.status, finding["kind"], finding["cause"]) == (1, "wrong-device", cause), result
    assert (finding["access"]["device"], finding["allocation"]["device"]) == (0, 1)
    assert source_line(
        [f for f in finding["switch_stack"] if f["function"] == "main"], SCRIPT
    ).endswith("# SWITCHED")


def test_report_names_both_devices_and_the_remedy(fake):
    text = fake.checked(PYTHON, SCRIPT, "device", "peer", "alone", FAKE_DEVICES="3").stderr
    assert "is on cuda:1 like all of the kernel's memory, but it ran on cuda:0" in text
    assert "make cuda:1 current around the launch" in text
    assert "the thread last switched its device at" in text


def test_mapping_without_any_access(run):
    script = (
        "from devices import *; gpu = Gpu(); base = make('cuMemAddressReserve', BYTES, 0, 0, 0);"
        "handle = make('cuMemCreate', BYTES, struct.pack('4i16x', 1, 0, 1, 0), 0);"
        "call('cuMemMap', base, BYTES, 0, handle, 0); USES['write_through_table'](gpu, base)"
    )
    finding = run.checked(PYTHON, "-c", script).finding
    assert finding["kind"] == "wrong-device" and "cuMemSetAccess" in finding["advice"]


RUNTIME = (
    "import ctypes; runtime = ctypes.CDLL('libcudart.so.13'); n = ctypes.c_int();"
    "runtime.cudaGetDeviceCount(ctypes.byref(n)); print(n.value, runtime.cudaSetDevice(2),"
    "runtime.cudaSetDevice(3), runtime.cudaGetDevice(ctypes.byref(n)), n.value,"
    "runtime.cudaDeviceCanAccessPeer(ctypes.byref(n), 2, 1), n.value,"
    "runtime.cudaDeviceEnablePeerAccess(1, 0))"
)


def test_virtual_devices_in_both_forms(fake):
    checked = fake.checked(PYTHON, "-c", RUNTIME, options=["--virtual-devices=3"])
    preloaded = fake.preloaded(PYTHON, "-c", RUNTIME, options="virtual_devices=3")
    for result in (checked, preloaded):
        assert (result.status, result.stdout) == (0, "3 0 101 0 2 0 0 217\n"), result
        assert "virtual devices cannot reach each other" in result.stderr


def test_program_without_the_shared_runtime_is_told_so(run):
    result = run.checked(
        PYTHON, "-c", "import driver; driver.Gpu()", options=["--virtual-devices=2"]
    )
    assert result.status == 0 and "virtual devices need the shared CUDA runtime" in result.stderr
