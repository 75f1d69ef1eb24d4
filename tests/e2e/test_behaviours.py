"""Going on after a finding, and owning up to what was not checked."""

import pytest
from conftest import PROGRAMS, PYTHON

SCRIPT = PROGRAMS / "behaviours.py"


def counts(result):
    return result.summary["checked_launches"], result.summary["launches"]


def test_keep_going_skips_bad_accesses_and_reports_each_once(run):
    result = run.checked(PYTHON, SCRIPT, "several_bugs", options=["--keep-going"])
    assert result.stdout == "[5, 0, 5, 0] [9, 9]\n"
    assert [finding["kernel"] for finding in result.findings] == ["gather", "shifted_base"]
    assert (result.status, result.summary["findings"], counts(result)) == (1, 2, (4, 4))


def test_kernel_with_every_thread_wrong_gives_one_finding(run):
    blocks = 100_000 if run.is_gpu else 4
    result = run.checked(PYTHON, SCRIPT, "every_thread_wrong", blocks, options=["--keep-going"])
    assert (len(result.findings), result.summary["incomplete"]) == (1, False)


def test_refused_copies_and_atomics_do_not_hang(gpu):
    result = gpu.checked("timeout", 20, PYTHON, SCRIPT, "refused_copies", options=["--keep-going"])
    assert (result.stdout, result.status) == ("{0}\n{0}\n[0]\n", 1), result


def test_report_names_the_line_in_the_kernel(run):
    result = run.checked(PYTHON, SCRIPT, "several_bugs")
    access = result.finding["access"]
    lines = (PROGRAMS.parent / "kernels/kernels.cu").read_text().splitlines()
    assert "table[ids[Index()]]" in lines[access["line"] - 1]
    assert f"kernel gather ({access['file']}:{access['line']}), block" in result.stderr


def test_suspect_argument_of_an_unchecked_kernel_is_a_warning(fake):
    result = fake.checked(PYTHON, SCRIPT, "unchecked_with_freed_argument")
    assert (result.status, result.findings) == (0, [])
    assert (
        "argument 0 of the unchecked kernel replace_storer points into freed memory"
        in result.stderr
    )


@pytest.mark.parametrize(("cut", "noticed"), [(4, []), (16, ["fill"])])
def test_shrunken_bounds_change_no_result(run, cut, noticed):
    result = run.checked(PYTHON, SCRIPT, "threads", options=[f"--debug-shrink={cut}"])
    assert result.stdout == f"{[(n, [n, n + 1, n + 2, 0]) for n in range(4)]}\n", result
    assert result.summary["shrunk"]["noticed"] == [*noticed, "through_table"]


def test_kernel_without_accesses_counts_as_checked(run):
    assert counts(run.checked(PYTHON, SCRIPT, "no_access")) == (1, 1)


def test_unsupported_kernel_is_listed_with_its_reason(run):
    result = run.checked(PYTHON, SCRIPT, "unsupported")
    reason = "it takes the address of a separately compiled function"
    assert result.summary["unchecked"] == [
        {"kernel": "replace_storer", "reason": reason, "launches": 2}
    ]
    assert f"unchecked: 2 launches of replace_storer: {reason}" in result.stderr
    assert (result.stdout, counts(result)) == ("[0, 0, 0, 0]\n", (1, 3))


def test_replayed_kernels_count_as_launches(run):
    result = run.checked(PYTHON, SCRIPT, "graph")
    assert (result.stdout, counts(result)) == ("[7, 3, 4, 5]\n", (7, 7)), result


def test_program_gets_its_own_launch_error(run):
    result = run.checked(PYTHON, SCRIPT, "refused_launch")
    assert (result.stdout, counts(result)) == ("cuLaunchKernel returned 1\n", (0, 0))


def test_redzone_is_hidden(run):
    assert run.checked(PYTHON, SCRIPT, "address_range").stdout == "1024\n"


def test_threads_launch_at_once(run):
    result = run.checked(PYTHON, SCRIPT, "threads")
    assert result.stdout == f"{[(n, [n, n + 1, n + 2, 0]) for n in range(4)]}\n", result
    assert (result.status, counts(result)) == (0, (200, 200))


def test_finding_arrives_without_a_synchronisation(gpu):
    result = gpu.checked("timeout", 30, PYTHON, SCRIPT, "never_waits")
    assert (result.finding["kind"], result.summary["incomplete"]) == ("out-of-bounds", False)


def test_kernel_that_waits_for_a_later_launch_does_not_hang(gpu):
    result = gpu.checked(
        "timeout", 30, PYTHON, SCRIPT, "waits_for_a_later_launch", CUDA_MODULE_LOADING="EAGER"
    )
    assert (result.status, result.stdout, counts(result)) == (0, "[2]\n", (2, 3)), result


def test_twins_are_loaded_again_once_the_program_has_waited_for_the_device(fake):
    # This records the self-test's pass, or its thread would be the one to starve.
    assert fake.checked(PYTHON, SCRIPT, "launches_around_a_wait").all_checked
    result = fake.checked(PYTHON, SCRIPT, "launches_around_a_wait", FAKE_STARVES_A_WAITER="1")
    assert (result.status, result.stdout, counts(result)) == (0, "[3]\n", (1, 3)), result


def test_function_of_a_large_table_is_checked_from_its_second_call(run):
    result = run.checked(PYTHON, SCRIPT, "large_table")
    assert result.stdout.splitlines()[-1] == "[17, 19, 17, 19]", result
    assert result.finding["access"]["function"] == "void Large<19>(int*, long)"
    assert counts(result) == (3, 5)


def test_function_from_the_kernels_own_file_is_checked_at_once(run):
    result = run.checked(PYTHON, SCRIPT, "large_table_in_the_same_file")
    assert result.stdout == "[17, 0, 0, 0]\n", result
    assert result.finding["access"]["function"] == "void Large<20>(int*, long)"
    assert counts(result) == (2, 2)


def test_function_named_like_the_kernel_is_checked_at_once(run):
    result = run.checked(PYTHON, SCRIPT, "large_table_with_a_namesake")
    assert result.finding["access"]["function"] == "entry_of_large_table(int*, long)"


def test_function_that_is_never_called_is_no_obstacle(run):
    result = run.checked(PYTHON, SCRIPT, "mixed_table")
    assert result.finding["access"]["function"] == "Mark(int*, int)"
    assert counts(result) == (1, 2)


def test_function_of_unknown_address_runs_unchecked(run):
    result = run.checked(PYTHON, SCRIPT, "function_in_no_table")
    assert (result.status, result.stdout) == (0, "[0, 2, -2, 6]\n" * 2), result
    assert {row["kernel"]: row["reason"] for row in result.summary["unchecked"]} == {
        "replace_storer": "it takes the address of a separately compiled function",
        "by_table": "it called a function that its twin did not have",
    }
    assert counts(result) == (0, 3)


def test_each_linked_file_keeps_its_strings(gpu):
    result = gpu.checked(PYTHON, SCRIPT, "separate_printing")
    assert (result.stdout, counts(result)) == ("caller 5\ncallee 6\n", (1, 1)), result
