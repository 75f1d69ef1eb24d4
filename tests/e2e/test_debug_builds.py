"""Code that the newest compiler built with -G. It has no scoreboards, and a fence at each exit."""

import pytest
from conftest import PROGRAMS, PYTHON
from marked import bugs_in, check_bug, check_fix
from scenarios import SCENARIOS

BUILT = {"KERNEL_BUILD": "newest_debug"}
DEEP = ["--mode=deep"]
BLOCKS, PIPELINES = PROGRAMS / "blocks.py", PROGRAMS / "pipelines.py"


def check_harmless(run, command, *all_options):
    native = run.native(*command, **BUILT)
    assert native.status == 0, native
    for options in all_options:
        result = run.checked(*command, options=options, **BUILT)
        assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result
        assert result.all_checked, result


def check_scenario(run, name):
    command = PYTHON, PROGRAMS / "scenarios.py", name
    check_harmless(run, (*command, "fixed"), [], ["--debug-slow-path"])
    assert run.checked(*command, "bug", **BUILT).finding["kind"] == SCENARIOS[name]["kind"]


@pytest.mark.parametrize(
    "name",
    ["one_past_the_end", "one_byte_short_of_16", "pointer_in_a_struct", "static_shared_memory"],
)
def test_twins_compute_what_their_originals_do(run, name):
    check_scenario(run, name)


@pytest.mark.parametrize("name", ["atomic_with_result", "bulk_store", "tile_of_a_freed_tensor"])
def test_so_do_those_that_the_interpreter_cannot_run(gpu, name):
    check_scenario(gpu, name)


@pytest.mark.parametrize(
    "name",
    ["read_before_barrier", "within_a_warp", "write_after_arrival", "copy_not_waited_for"],
)
def test_shared_races_are_found(run, name):
    check_bug(run, BLOCKS, name, options=DEEP, **BUILT)
    check_fix(run, BLOCKS, name, options=DEEP, **BUILT)


@pytest.mark.parametrize("name", bugs_in(PIPELINES))
def test_correct_pipelines_are_silent(gpu, name):
    check_harmless(gpu, (PYTHON, PIPELINES, name, "fixed"), [], DEEP)
