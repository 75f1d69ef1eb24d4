"""Deep mode's checks of what memory holds: unwritten bytes, and NaNs."""

import pytest
from conftest import CUSHADOW, PROGRAMS, PYTHON
from marked import bugs_in, check_bug, check_fix, check_legal, legal_in

GARBAGE, TENSORS = PROGRAMS / "garbage.py", PROGRAMS / "tensor_garbage.py"
DEEP, NAN = ["--mode=deep"], ["--mode=deep", "--nan"]
UNFOLLOWED = {
    "legal_results_that_vary": "vary from run to run",
    "legal_writes_through_loaded_pointers": "not all that it",
    "legal_loaded_pointer_with_an_offset": "not all that it",
    "legal_kernel_that_does_load_its_pointers": "not all that it",
    "legal_end_pointer": "not all that it",
    "legal_printing_kernel": "it prints",
    "legal_exported_memory": "another process",
    "legal_nan_from_the_host": "no known launch",
}


@pytest.mark.parametrize("name", bugs_in(GARBAGE))
def test_a_use_of_unwritten_memory_is_found_and_its_fix_is_silent(run, name):
    check_bug(run, GARBAGE, name, options=DEEP)
    check_fix(run, GARBAGE, name, options=DEEP)


@pytest.mark.parametrize("name", legal_in(GARBAGE))
def test_a_legal_program_gets_its_native_results(run, name):
    check_legal(run, GARBAGE, name, DEEP, UNFOLLOWED)


def test_copies_give_way_to_the_program(fake):
    fake.environment["FAKE_MEMORY"] = "160"
    full, deep = (fake.checked(PYTHON, GARBAGE, "all_memory", options=each) for each in ([], DEEP))
    (most, *values), (got, *same) = (map(int, each.stdout.split()) for each in (full, deep))
    assert (deep.status, same) == (0, values) and got >= most - 1 > 0, deep
    assert "needed the GPU's memory" in deep.summary["partly_checked"][0]["reason"]


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", bugs_in(TENSORS))
def test_pytorchs_garbage_and_nans_are_traced(whole, name):
    options = NAN if name.startswith("nan") else DEEP
    check_bug(whole, TENSORS, name, options=options)
    check_fix(whole, TENSORS, name, options=NAN)


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", legal_in(TENSORS))
def test_legal_pytorch_gets_its_native_results(whole, name):
    check_legal(whole, TENSORS, name, NAN if "nan" in name or "step" in name else DEEP, UNFOLLOWED)


def test_full_mode_leaves_fresh_memory_alone(fake):
    result = fake.checked(PYTHON, GARBAGE, "atomic_sum", "bug")
    assert (result.status, result.stdout) == (0, "[64]\n"), result


@pytest.mark.parametrize("option", ["--keep-going", "--suppress=kind:uninitialized-read"])
def test_a_program_that_goes_on_gets_what_zeros_give(fake, option):
    result = fake.checked(PYTHON, GARBAGE, "atomic_sum", "bug", options=[*DEEP, option])
    assert (result.stdout, len(result.findings)) == ("[64]\n", option == "--keep-going"), result


def test_what_was_not_followed_fails_a_strict_run_and_is_merged(fake):
    options = [*DEEP, "--fail-on-unchecked"]
    result = fake.checked(PYTHON, GARBAGE, "legal_printing_kernel", options=options)
    line = "partly checked: 1 launch of increment_aloud: unwritten memory was not followed"
    assert result.status != 0 and line in result.stderr, result
    log = fake.log.rename(fake.folder / "kept.jsonl")
    assert line in fake.native(CUSHADOW, "report", log).stdout
    assert (
        "partly checked: unwritten" in fake.native(CUSHADOW, "report", "--format=html", log).stdout
    )
    assert fake.checked(PYTHON, GARBAGE, "legal_padding", options=options).status == 0


def test_the_report_shows_where_the_result_reached_the_host(fake):
    live = fake.checked(PYTHON, GARBAGE, "atomic_sum", "bug", options=DEEP).stderr
    assert "it reached the host:\n  in cuMemcpy\ncalled at:" in live
    log = fake.log.rename(fake.folder / "kept.jsonl")
    assert "it reached the host" in fake.native(CUSHADOW, "report", "--format=html", log).stdout


def test_initcheck_takes_compute_sanitizers_place(fake):
    command = (
        CUSHADOW,
        "--tool",
        "initcheck",
        "--error-exitcode",
        "3",
        PYTHON,
        GARBAGE,
        "atomic_sum",
    )
    found, clean = fake.native(*command, "bug"), fake.native(*command, "fixed")
    assert (found.status, found.stdout.splitlines()[-1]) == (3, "========= ERROR SUMMARY: 1 error")
    assert (clean.status, clean.stdout.splitlines()[-1]) == (0, "========= ERROR SUMMARY: 0 errors")


def test_nan_does_not_go_with_watch_mode(fake):
    result = fake.checked("true", options=["--nan", "--mode=watch"])
    assert (result.status, "needs deep mode" in result.stderr) == (2, True), result
