"""Races on live memory: between streams and branches, with the host, and in dependent launches."""

import pytest
from conftest import CUSHADOW, PROGRAMS, PYTHON, needs
from marked import bugs_in, check_bug, check_fix, legal_in

RACES, TENSORS = PROGRAMS / "races.py", PROGRAMS / "tensor_races.py"
DOWNLOADS, DEEP = PROGRAMS / "downloads.py", ["--mode=deep"]
NCCL, CUPY = PROGRAMS / "nccl_races.py", PROGRAMS / "cupy_races.py"


@pytest.fixture(autouse=True)
def branching_graphs(monkeypatch):
    monkeypatch.setenv("FAKE_BRANCHES", "1")


@pytest.mark.parametrize("name", bugs_in(RACES))
def test_a_race_is_found_and_its_fix_is_silent(run, name):
    check_bug(run, RACES, name)
    check_fix(run, RACES, name)
    check_fix(run, RACES, name, options=DEEP)


@pytest.mark.parametrize("offset", ["0", "128", "256", "384"])
def test_a_volatile_load_is_seen_whichever_of_its_bytes_is_sampled(run, offset):
    check_bug(run, RACES, "dependent_launch", OFFSET=offset)


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", bugs_in(TENSORS))
def test_a_race_in_pytorch_is_found_and_its_fix_is_silent(whole, name):
    check_bug(whole, TENSORS, name)
    check_fix(whole, TENSORS, name)


@needs("cupy")
@pytest.mark.parametrize("name", bugs_in(CUPY))
def test_a_race_in_cupy_is_found_and_its_fix_is_silent(gpu, name):
    check_bug(gpu, CUPY, name)
    check_fix(gpu, CUPY, name)


def test_deep_mode_finds_a_race_with_work_from_before_the_second_stream(run):
    result = run.checked(PYTHON, RACES, "stream_comes_late", "bug", options=DEEP)
    assert (result.finding["kind"], result.finding["other"]["kernel"]) == ("stream-race", "fill")
    assert run.checked(PYTHON, RACES, "stream_comes_late", "fixed", options=DEEP).status == 0


def test_a_librarys_unused_stream_has_no_launch_measured(fake):
    def steps(creator):
        command = PYTHON, RACES, "launch_beside_an_unused_stream"
        assert fake.checked(*command, CREATOR=creator, FAKE_STEPS="steps").status == 0
        return int((fake.folder / "steps").read_text().split()[-1])

    assert steps("nobody") == steps("library") < steps("program")


@pytest.mark.parametrize("name", bugs_in(NCCL))
def test_a_race_with_a_collective_is_found_and_its_fix_is_silent(run, name):
    check_bug(run, NCCL, name)
    check_fix(run, NCCL, name)


@pytest.mark.parametrize("name", legal_in(NCCL))
def test_collectives_side_by_side_may_order_streams(run, name):
    result = run.checked(PYTHON, NCCL, name)
    assert (result.status, result.findings) == (0, []), result


@pytest.mark.unsanitized
def test_pytorch_may_seed_a_graph_without_a_wait(whole):
    check = whole.checked(whole.python, TENSORS, "legal_graph_with_random_numbers", "fixed")
    assert (check.status, check.findings, check.all_checked) == (0, [], True), check


@pytest.mark.parametrize("name", ["only_once", "upload_is_rewritten", "pitched_memsets"])
def test_watch_mode_finds_what_comes_at_once(run, name):
    check_bug(run, RACES, name, options=["--mode=watch"])


@pytest.mark.parametrize("mode", ["full", "deep", "watch"])
@pytest.mark.parametrize("name", legal_in(RACES))
def test_other_ways_of_ordering_are_no_races(run, name, mode):
    result = run.checked(PYTHON, RACES, name, options=[f"--mode={mode}"])
    assert (result.status, result.findings) == (0, []), result


@pytest.mark.parametrize("first", [0, 1000])
def test_random_programs_get_the_verdicts_of_a_plain_model(run, first):
    result = run.checked(PYTHON, PROGRAMS / "random_races.py", first, 200, options=["--keep-going"])
    wanted = {tuple(map(int, line.split())) for line in result.stdout.splitlines()}
    found = {
        (int(frame["file"]), frame["line"])
        for finding in result.findings
        for frame in finding["stack"]
        if frame["file"].isdigit()
    }
    assert {finding["kind"] for finding in result.findings} == {"stream-race"}
    assert (found - wanted, wanted - found) == (set(), set())
    assert 50 < len({seed for seed, _ in wanted}) < 190


@pytest.mark.unsanitized
@pytest.mark.parametrize("name", bugs_in(DOWNLOADS))
def test_deep_mode_finds_an_early_use_of_a_download(run, name):
    check_bug(run, DOWNLOADS, name, options=DEEP)
    check_fix(run, DOWNLOADS, name, options=DEEP)


@pytest.mark.parametrize("name", legal_in(DOWNLOADS))
def test_a_download_leaves_calls_and_handlers_working(run, name):
    native = run.unchecked(PYTHON, DOWNLOADS, name)
    result = run.checked(PYTHON, DOWNLOADS, name, options=DEEP)
    assert native.status == 0 and native.stdout, native
    assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result


@pytest.mark.unsanitized
def test_a_crash_during_a_download_reaches_the_programs_handler(run):
    result = run.checked(PYTHON, DOWNLOADS, "crash", options=DEEP)
    assert "Fatal Python error: Segmentation fault" in result.stderr, result
    assert result.findings == [] and result.status != 0, result


def test_the_report_shows_both_sides_and_the_last_wait(fake):
    live = fake.checked(PYTHON, RACES, "wait_is_too_early", "bug").stderr
    assert "the other side: read of 4 bytes on stream 0x" in live
    assert "its stream last waited for the other side's at:" in live
    assert "wait_stream" in live and "record_stream" not in live
    log = fake.log.rename(fake.folder / "kept.jsonl")
    assert "the other side: read" in fake.native(CUSHADOW, "report", "--format=html", log).stdout


def test_a_rule_suppresses_a_race(fake):
    command = PYTHON, RACES, "only_once", "bug"
    result = fake.checked(*command, options=["--suppress=stream-race:only_once"])
    assert (result.status, result.summary["suppressed"]) == (0, 1), result
