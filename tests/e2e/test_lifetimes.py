"""Copies, frees, the quarantine and races, through the driver."""

import pytest
from conftest import BUILD, PROGRAMS, PYTHON
from marked import bugs_in, check_bug, check_fix
from orderings import ORDERED, UNORDERED

COPIES, LIFETIMES = PROGRAMS / "copies.py", PROGRAMS / "lifetimes.py"
BUGS = pytest.mark.parametrize(
    ("script", "name"),
    [
        pytest.param(script, name, id=f"{script.stem}-{name}")
        for script in (COPIES, LIFETIMES)
        for name in bugs_in(script)
    ],
)


@BUGS
def test_bug_is_found_at_its_lines(run, script, name):
    check_bug(run, script, name)


@BUGS
def test_fix_is_silent_and_exact(run, script, name):
    check_fix(run, script, name)


def test_bad_copy_is_dropped_when_told_to_keep_going(run):
    result = run.checked(PYTHON, COPIES, "to_the_device", "bug", options=["--keep-going"])
    assert (result.status, result.stdout) == (1, f"{[0] * 10}\n"), result


def test_without_quarantine_a_stale_pointer_lands_in_a_new_allocation(fake):
    program = PYTHON, LIFETIMES, "stale_pointer_after_new_allocations", "bug"
    assert fake.checked(*program, options=["--quarantine=0"]).status == 0


@pytest.mark.parametrize("name", [*ORDERED, *UNORDERED])
def test_race_follows_from_order_alone(run, name):
    result = run.checked(PYTHON, PROGRAMS / "orderings.py", name)
    kinds = [finding["kind"] for finding in result.findings]
    assert (result.status, kinds) == ((1, ["stream-race"]) if name in UNORDERED else (0, [])), (
        result
    )


def test_query_that_fails_orders_nothing(fake):
    result = fake.checked(PYTHON, PROGRAMS / "orderings.py", "event_queried", FAKE_NEVER_READY="1")
    assert result.finding["kind"] == "stream-race"


def test_quarantine_gives_way(fake):
    script = (
        "import ctypes; from driver import *; Gpu(); call('cuMemFree_v2', empty(20 << 20));"
        "ctypes.CDLL(None).setenv(b'FAKE_MEMORY', b'30', 1); empty(25 << 20)"
    )
    result = fake.checked(PYTHON, "-c", script)
    assert result.status == 0, result


@pytest.mark.parametrize(
    ("before", "size", "expected"),
    [
        ("", "1_500_000", 0),
        ("", "300_000", 0),
        ("", "1_500_000 + turn", 100),
        ("call('cuIpcGetMemHandle', ctypes.create_string_buffer(64), empty(8))", "1_500_000", 100),
    ],
)
def test_a_block_that_left_the_quarantine_serves_the_next_of_its_size(fake, before, size, expected):
    script = (
        f"from driver import *; Gpu(); {before}\n"
        "for turn in range(200):\n"
        "  if turn == 100: first = make('fakeCountAllocations')\n"
        f"  call('cuMemFree_v2', empty({size}))\n"
        "print(make('fakeCountAllocations') - first)"
    )
    result = fake.checked(PYTHON, "-c", script)
    assert (result.status, result.stdout) == (0, f"{expected}\n"), result


def test_a_context_that_ends_during_a_capture_takes_its_quarantined_blocks(fake):
    script = (
        "from driver import *; Gpu(1); old = empty(64); call('cuMemFree_v2', old); Gpu(0)\n"
        "with capturing(ctypes.c_uint64()): call('cuDevicePrimaryCtxReset_v2', 1)\n"
        "new = zeros(16)\n"
        "for _ in range(1100): call('cuMemFree_v2', empty(64))\n"
        "print(new == old, read(new, 1))"
    )
    result = fake.checked(PYTHON, "-c", script, FAKE_DEVICES="2")
    assert (result.status, result.stdout) == (0, "True [0]\n"), result


def test_unknown_allocator_is_pointed_out(run):
    script = (
        "from driver import *; gpu = Gpu(); pool = empty(4 << 20)\n"
        "for offset in (0, 512, 1024): gpu.launch('fill', 1, 32, pool + offset, 32, 1)"
    )
    result = run.checked(PYTHON, "-c", script)
    (reason,) = result.summary["fallbacks"]
    assert (result.status, result.summary["block_bounds_launches"]) == (0, 2)
    assert "4,194,304 bytes" in reason and reason in result.stderr


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("copy", "invalid-copy"),
        ("rows", "invalid-copy"),
        ("interior", "invalid-free"),
        ("wrong_kind", "invalid-free"),
        ("twice", "invalid-free"),
        ("stale", "use-after-free"),
        ("race", "stream-race"),
        ("unwritten", "uninitialized-read"),
    ],
)
def test_static_runtime(gpu, name, kind):
    program = BUILD / "tests/runtime_lifetimes", name
    options = ["--mode=deep"] if name == "unwritten" else []
    finding = gpu.checked(*program, "bug", options=options).finding
    assert (finding["kind"], finding["allocation"]["size"]) == (kind, 400)
    assert gpu.checked(*program, "fixed", options=options).status == 0
