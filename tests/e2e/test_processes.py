"""Findings and summaries arrive from every process, however it ends."""

import signal

import pytest
from conftest import PROGRAMS, PYTHON

SCRIPT = PROGRAMS / "processes.py"
STARTS = pytest.mark.parametrize("start", ["fork", "spawn", "exec"])


@STARTS
@pytest.mark.parametrize("end", ["return", "_exit", "term"])
def test_finding_in_an_ignored_worker_fails_the_run(run, start, end):
    result = run.checked(PYTHON, SCRIPT, start, end, "bug")
    assert (result.status, result.finding["kind"], result.summary["findings"]) == (
        1,
        "out-of-bounds",
        1,
    )


@STARTS
@pytest.mark.parametrize("end", ["return", "_exit", "term"])
def test_clean_worker_leaves_a_whole_summary(run, start, end):
    result = run.checked(PYTHON, SCRIPT, start, end, "fixed")
    assert (result.status, result.summary["checked_launches"], result.summary["incomplete"]) == (
        0,
        1,
        False,
    )


def test_killed_worker_is_incomplete(run):
    result = run.checked(PYTHON, SCRIPT, "fork", "kill", "fixed")
    assert (result.status, result.summary["incomplete"]) == (0, True)
    assert "ended without a summary" in result.stderr


def test_killed_worker_still_fails_the_run(run):
    result = run.checked(PYTHON, SCRIPT, "fork", "kill", "bug", options=["--keep-going"])
    assert (result.status, len(result.findings), result.summary["findings"]) == (1, 1, 1)


def test_sigterm_still_ends_the_process(run):
    result = run.preloaded(PYTHON, SCRIPT, "here", "term", "fixed")
    assert (result.status, result.summary["launches"]) == (-signal.SIGTERM, 1)


@pytest.mark.parametrize("end", ["return", "_exit"])
@pytest.mark.parametrize("options", ["", "keep_going=1"])
def test_plain_preload_ends_with_status_1(run, end, options):
    result = run.preloaded(PYTHON, SCRIPT, "here", end, "bug", options=options)
    assert (result.status, len(result.findings)) == (1, 1)


def test_relative_log_is_shared_with_a_child_in_another_folder(run):
    assert run.preloaded(PYTHON, SCRIPT, "exec", "return", "bug").finding["kernel"] == "fill"
