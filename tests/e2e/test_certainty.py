"""No access is refused on a guess, and none is passed as checked on one."""

import fcntl
import textwrap

import pytest
from conftest import OVERRUN, PROGRAMS, PYTHON
from marked import bugs_in, check_bug, check_fix

PAIRS = pytest.mark.parametrize(
    ("script", "name"),
    [
        pytest.param(script, name, id=name)
        for script in (PROGRAMS / "reach.py", PROGRAMS / "beside_captures.py")
        for name in bugs_in(script)
    ],
)
START = "import ctypes\nfrom driver import *\nfrom reach import Word, declare\ngpu = Gpu()\n"


def program(source):
    return PYTHON, "-c", START + textwrap.dedent(source)


@PAIRS
def test_bug_is_found(run, script, name):
    check_bug(run, script, name)


@PAIRS
def test_lookalike_is_silent_and_exact(run, script, name):
    check_fix(run, script, name)


PRIVATE = """
    out = make("fakeAllocateInPrivate", 32)
    gpu.launch("fill", 1, 32, out, {count}, 1)
    gpu.launch("through_table", 1, 1, array([out], "Q"), 0)
    print(read(out, 8))
"""


def test_memory_that_only_the_driver_knows_has_its_bounds(fake):
    result = fake.checked(*program(PRIVATE.format(count=8)))
    assert (result.status, result.stdout) == (0, "[0, 2, 3, 4, 5, 6, 7, 8]\n"), result
    assert result.all_checked
    assert fake.checked(*program(PRIVATE.format(count=9))).status == 1


PAGEABLE = """
    for _ in range(3):
        out = (ctypes.c_int * 400)()
        gpu.launch("fill", 1, 32, ctypes.addressof(out), 8, 1)
        call("cuCtxSynchronize")
    print(out[:8])
"""


def test_pageable_memory_is_legal_only_where_the_device_can_use_it(fake):
    result = fake.checked(*program(PAGEABLE), FAKE_PAGEABLE="1")
    assert (result.status, result.stdout) == (0, "[1, 2, 3, 4, 5, 6, 7, 8]\n"), result
    assert result.stderr.count("WARNING") == 1 and "pageable" in result.summary["fallbacks"][0]
    assert fake.checked(*program(PAGEABLE)).finding["kind"] == "host-pointer"


def test_block_that_is_split_is_still_raced_for(fake):
    source = """
        library, arena = ctypes.CDLL(None), empty(2 << 20)
        side, main = make("cuStreamCreate", 1), make("cuStreamCreate", 1)
        library.cushadow_on_allocate_for_stream(Word(arena), Word(1024), Word(side))
        gpu.launch("fill", 4, 64, arena, 256, 1, stream=side)
        library.cushadow_on_free(Word(arena), Word(0), Word(0))
        library.cushadow_on_allocate_for_stream(Word(arena), Word(256), Word(side))
        library.cushadow_on_allocate_for_stream(Word(arena + 512), Word(512), Word(main))
    """
    assert fake.checked(*program(source)).finding["kind"] == "stream-race"


def test_block_that_another_thread_gets_during_its_free_is_not_raced_for(fake):
    source = """
        from beside_captures import in_another_thread
        def use(stream):
            blocks.append(make("cuMemAllocAsync", 128, stream))
            gpu.launch("fill", 1, 32, blocks[-1], 32, 1, stream=stream)
        blocks, (first, second) = [], [make("cuStreamCreate", 1) for _ in range(2)]
        use(first)
        action = ctypes.CFUNCTYPE(None)(lambda: in_another_thread(lambda: use(second)))
        call("fakeAfterNextFree", action)
        call("cuMemFreeAsync", blocks[0], first)
        call("cuMemFreeAsync", blocks[1], second)
        use(second)
        print(len(blocks), len(set(blocks)))
    """
    result = fake.checked(*program(source), options=["--quarantine=0"])
    assert (result.status, result.stdout) == (0, "3 1\n"), result


def test_context_survives_a_misaligned_tensor_map(gpu):
    name = "many_blocks_load_by_a_map_with_a_misaligned_base"
    result = gpu.checked(PYTHON, PROGRAMS / "scenarios.py", name, "bug", options=["--keep-going"])
    assert (result.finding["kind"], result.stdout) == ("misaligned", f"result: {[0] * 32}\n"), (
        result
    )


def test_two_bad_lines_of_one_kernel_are_two_findings(run):
    source = """
        for _ in range(3):
            gpu.launch("gather", 1, 2, zeros(8), array([8, 0], "q"), zeros(1))
    """
    result = run.checked(*program(source), options=["--keep-going"])
    assert sorted(each["access"]["type"] for each in result.findings) == ["read", "write"], result


def test_kernel_of_a_context_that_ended_gets_the_drivers_error(run):
    source = """
        fill = gpu.function("fill")
        gpu.launch(fill, 1, 8, zeros(8), 8, 1)
        call("cuDevicePrimaryCtxReset_v2", 0)
        call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
        try:
            gpu.launch(fill, 1, 8, zeros(8), 8, 1)
        except DriverError as error:
            print(error.status)
    """
    native, result = run.native(*program(source)), run.checked(*program(source))
    assert (result.status, result.stdout) == (0, native.stdout) and int(native.stdout) > 0, result


@pytest.mark.parametrize(
    "first",
    [
        '"copy4", 1, 32, keys, workspace + 4096',
        '"tile_store", 1, 1, struct.pack("2Q112x", keys, workspace), array([0] * 32), 0, 0, 0',
    ],
    ids=["traced", "untraced"],
)
def test_workspace_is_not_taken_for_an_unknown_pool(fake, first):
    source = f"""
        keys, workspace = zeros(32), empty(4 << 20)
        call("cuMemsetD8Async", workspace + 1024, 0, 128, 0)
        gpu.launch({first})
        gpu.launch("copy4", 1, 32, workspace + 4096, workspace + 8192)
    """
    result = fake.checked(*program(source), options=["--fail-on-unchecked"])
    assert (result.status, result.summary["fallbacks"]) == (0, []), result


def test_unknown_architecture_is_unchecked(fake):
    result = fake.checked(*OVERRUN, FAKE_MINOR="7")
    assert (result.findings, result.summary["checked_launches"]) == ([], 0), result
    assert "sm_97" in result.summary["unchecked"][0]["reason"]


def test_self_test_gets_its_context_in_exclusive_mode(fake):
    lock = fake.folder / "exclusive"
    variables = {"FAKE_EXCLUSIVE": str(lock), "XDG_CACHE_HOME": str(fake.folder)}
    result = fake.checked(*OVERRUN, **variables)
    assert result.finding["kind"] == "out-of-bounds" and "WARNING" not in result.stderr, result
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "returned 46" in fake.native(*OVERRUN, **variables).stderr


def test_wait_that_times_out_makes_the_summary_incomplete(fake):
    source = """
        gpu.launch("fill", 1, 8, zeros(8), 8, 1)
        ctypes.CDLL(None).setenv(b"FAKE_STARVES_A_WAITER", b"1", 1)
        ctypes.CDLL(None).cushadow_on_settle()
    """
    result = fake.checked(*program(source))
    assert result.summary["incomplete"] and "after a long wait" in result.stderr, result
