"""The hooks against the allocators of real PyTorch releases, on the fake runtime and driver."""

import os
from pathlib import Path

import pytest
from conftest import PROGRAMS, PYTHON
from marked import bugs_in, check_bug, check_fix

BUGS, SCRIPT = PROGRAMS / "frameworks.py", PROGRAMS / "torch_allocator.py"
RELEASES = sorted(Path(os.environ.get("CUSHADOW_C10", "/none")).glob("*[0-9]"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def fake(fake, request):
    fake.environment.update(C10=str(request.param), FRAMEWORK="c10", RUNTIME="libcudart.so.13")
    return fake


@pytest.mark.parametrize("name", bugs_in(BUGS))
def test_bug_is_found_and_its_fix_is_silent(fake, name):
    options = ["--virtual-devices=2"] * (name == "missing_guard")
    check_bug(fake, BUGS, name, options=options)
    check_fix(fake, BUGS, name, options=options)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("first_tensor_freed_by_the_driver", "invalid-free"),
        ("many_stale_pointers", "use-after-free"),
        ("raw_overrun", "out-of-bounds"),
        ("pageable_overrun", "invalid-copy"),
    ],
)
def test_other_ways_in(fake, name, kind):
    finding = fake.checked(PYTHON, SCRIPT, name).finding
    assert (finding["kind"], finding["allocation"]["size"]) == (kind, 100)


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("recorded_stream", ""),
        ("spare_blocks", "0 True False\n"),
        ("memory_comes_back", "0\n"),
        ("fills_the_card", ""),
        # A sanitized build shares the program's libstdc++, and so its count of exceptions.
        pytest.param("card_taken_by_another", "2 0\n", marks=pytest.mark.unsanitized),
    ],
)
def test_correct_program_runs(fake, name, output):
    result = fake.checked(PYTHON, SCRIPT, name)
    assert (result.status, result.stdout) == (0, output), result
    assert "WARNING" not in result.stderr


def test_quarantine_keeps_new_tensors_out_of_freed_ones(fake):
    assert int(fake.native(PYTHON, SCRIPT, "churn").stdout) > 2500
    assert int(fake.checked(PYTHON, SCRIPT, "churn").stdout) == 0


def test_unknown_layout_turns_the_hook_off(fake):
    result = fake.checked(PYTHON, SCRIPT, "unknown_layout")
    (reason,) = result.summary["fallbacks"]
    assert (result.status, result.stdout) == (0, "True\n")
    assert "unknown layout" in reason and reason in result.stderr


def test_virtual_devices(fake):
    options = ["--virtual-devices=2"]
    result = fake.checked(PYTHON, SCRIPT, "two_virtual_devices", options=options, DEVICES="2")
    finding = result.finding
    assert (result.stdout, finding["kind"]) == ("[0, 1]\n", "wrong-device")
    assert (finding["access"]["device"], finding["allocation"]["device"]) == (1, 0)
