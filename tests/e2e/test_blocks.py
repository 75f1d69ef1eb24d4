"""The checks inside a kernel: shared memory, barriers and local arrays."""

import os

import pytest
from builds import NVCC, needs_nvcc
from conftest import CUSHADOW, PROGRAMS, PYTHON, ROOT
from marked import bugs_in, check_bug, check_fix, check_legal, legal_in
from skips import NOT_ON_FAKE

BLOCKS, RANDOM = PROGRAMS / "blocks.py", PROGRAMS / "random_barriers.py"
PIPELINES = PROGRAMS / "pipelines.py"
DEEP = ["--mode=deep"]
UNTRACED = {
    "legal_flag": "through flags",
    "legal_flag_in_last_block": "through flags",
    "legal_reserved_shared": "through flags",
}


def line_of(mark):
    lines = (ROOT / "tests/kernels/blocks.cu").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// {mark}"))


@pytest.mark.parametrize("name", bugs_in(BLOCKS))
def test_a_bug_is_found_and_its_fix_is_silent(run, name):
    check_bug(run, BLOCKS, name, options=[] if name.startswith("full") else DEEP)
    check_fix(run, BLOCKS, name, options=DEEP)


@pytest.mark.parametrize("name", bugs_in(PIPELINES))
def test_mbarriers_and_bulk_copies_are_followed(gpu, name):
    check_bug(gpu, PIPELINES, name, options=DEEP)
    check_fix(gpu, PIPELINES, name, options=[*DEEP, "--fail-on-unchecked"])


@pytest.mark.parametrize("name", ["full_local_overrun", "full_shared_underrun"])
def test_the_slow_path_agrees(run, name):
    check_bug(run, BLOCKS, name, options=["--debug-slow-path"])
    check_fix(run, BLOCKS, name, options=["--debug-slow-path"])


@pytest.mark.parametrize("name", legal_in(BLOCKS))
def test_a_legal_kernel_gets_its_native_results(run, name):
    if name == "legal_reserved_shared" and not run.is_gpu:
        pytest.skip(NOT_ON_FAKE)
    assert len(check_legal(run, BLOCKS, name, DEEP, UNTRACED)) == (name in UNTRACED)


@pytest.mark.parametrize("name", ["only_in_an_updated_graph", "updated_graph_after_warm_up"])
def test_a_graph_that_runs_whole_is_listed_unless_it_was_warmed_up(run, name):
    result = run.checked(run.python, BLOCKS, name, options=DEEP)
    listed = [row for row in result.summary["partly_checked"] if "only in a graph" in row["reason"]]
    assert (result.status, bool(listed)) == (0, name.startswith("only")), result


def test_a_race_shows_both_threads_and_lines(run):
    result = run.checked(PYTHON, BLOCKS, "read_before_barrier", "bug", options=DEEP)
    sides = {each["type"]: each for each in map(result.finding.get, ("access", "other_access"))}
    assert (sides["write"]["line"], sides["read"]["line"]) == (line_of("WRITES"), line_of("READS"))
    assert sides["write"]["thread"][0] + sides["read"]["thread"][0] == 63
    assert sides["write"]["address"] == sides["read"]["address"]
    assert all(f"// {mark}" in result.stderr for mark in ("WRITES", "READS")), result


def test_a_misuse_shows_both_barriers(run):
    result = run.checked(PYTHON, BLOCKS, "one_barrier_more", "bug", options=DEEP)
    behind, ahead = result.finding["barrier"], result.finding["other_barrier"]
    assert (behind["line"], ahead["line"]) == (line_of("IN LOOP"), line_of("AFTER LOOP"))
    assert behind["thread"][0] < 32 <= ahead["thread"][0]
    assert "the other barrier" in result.stderr


@needs_nvcc
def test_random_kernels_are_reported_only_without_a_barrier(run):
    count = int(os.environ.get("RANDOM_BARRIERS", "1000" if run.is_gpu else "60"))
    code, cubin = run.folder / "random.ptx", run.folder / "random.cubin"
    run.native(PYTHON, RANDOM, "write", count, code)
    assert run.native(NVCC, "-cubin", "-arch=sm_90", code, "-o", cubin).status == 0
    command = PYTHON, RANDOM, "run", count, cubin
    whole = run.checked(*command, "whole", options=DEEP)
    assert (whole.findings, whole.stdout) == ([], run.unchecked(*command, "whole").stdout), whole
    assert whole.all_checked and "partly_checked" not in whole.summary
    lacking = run.checked(*command, "lacking", options=[*DEEP, "--keep-going"])
    found = {(each["kind"], each["kernel"]) for each in lacking.findings}
    assert found == {("shared-race", f"lacking{seed}") for seed in range(count)}


@pytest.mark.parametrize(
    ("tool", "name", "summary"),
    [
        ("racecheck", "read_before_barrier", "RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 w"),
        ("synccheck", "one_barrier_more", "ERROR SUMMARY: 1 error"),
    ],
)
def test_it_stands_in_for_compute_sanitizers_tools(fake, tool, name, summary):
    command = CUSHADOW, "--tool", tool, "--error-exitcode", "9", PYTHON, BLOCKS, name
    bug, fixed = fake.native(*command, "bug"), fake.native(*command, "fixed")
    assert (bug.status, fixed.status) == (9, 0)
    assert summary in bug.stdout and summary[:13] in fixed.stdout, bug
