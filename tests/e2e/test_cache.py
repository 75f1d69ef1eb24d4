"""The cache of twins on disk."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import OVERRUN, PROGRAMS, PYTHON, Runner

ENTRIES = 3  # The twin, its cubin's directory, and the self-test's passing.


def entries(folder):
    return {path: path.stat().st_ino for path in folder.glob("twins-*/*")}


def report(runner, cache, *options):
    result = runner.checked(*OVERRUN, options=[f"--cache={cache}", *options])
    assert result.finding["kind"] == "out-of-bounds"
    return result.finding["access"] | {"address": 0, "warns": "WARNING" in result.stderr}


def test_a_second_run_recalls_and_reports_the_same(run):
    cache = run.folder / "cache"
    first, stored = report(run, cache), entries(cache)
    assert (report(run, cache), entries(cache)) == (first, stored)
    assert len(stored) == ENTRIES and not first["warns"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, _: b"",
        lambda own, _: own[:-1],
        lambda own, _: own[:-9] + bytes([own[-9] ^ 1]) + own[-8:],
        lambda _, other: other,
    ],
)
def test_damaged_entries_are_replaced(fake, damage):
    cache = fake.folder / "cache"
    first = report(fake, cache)
    contents = {path: path.read_bytes() for path in entries(cache)}
    for path, other in zip(contents, [*contents][1:] + [*contents][:1]):
        path.write_bytes(damage(contents[path], contents[other]))
    before = entries(cache)
    assert report(fake, cache) == first
    assert all(inode != before[path] for path, inode in entries(cache).items())


def test_each_entry_can_be_missing_alone(fake):
    cache = fake.folder / "cache"
    first = report(fake, cache)
    for path in entries(cache):
        path.unlink()
        assert report(fake, cache) == first and path.exists()


@pytest.mark.parametrize("name", ["module_variables", "separate_virtual_call"])
def test_recalled_twins_find_their_variables_and_functions(run, name):
    program = (PYTHON, PROGRAMS / "scenarios.py", name, "fixed")
    native = run.native(*program)
    for _ in ("cold", "warm"):
        result = run.checked(*program, options=[f"--cache={run.folder}"])
        assert (result.status, result.stdout, result.all_checked) == (0, native.stdout, True), (
            result
        )


def test_a_folder_that_others_can_write_to_is_not_used(fake):
    own = fake.folder / f"cache/twins-{os.geteuid()}"
    own.mkdir(parents=True)
    own.chmod(0o777)
    assert report(fake, own.parent)["warns"] and not entries(own.parent)


@pytest.mark.parametrize("cache", ["off", "/proc/none", "log.jsonl"])
def test_no_place_for_it_does_no_harm(fake, cache):
    assert not report(fake, cache)["warns"]
    assert [path.name for path in fake.folder.iterdir()] == ["log.jsonl"]


def test_many_ranks_at_once(tmp_path):
    def rank(number):
        (folder := tmp_path / str(number)).mkdir()
        return report(Runner(folder, False), tmp_path / "cache")

    with ThreadPoolExecutor(8) as pool:
        reports = list(pool.map(rank, range(8)))
    assert reports == reports[:1] * 8 and len(entries(tmp_path / "cache")) == ENTRIES


def test_it_stays_within_its_size_and_spares_other_files(fake):
    cache = fake.folder / "cache"
    report(fake, cache)
    (own,) = cache.iterdir()
    shutil.rmtree(own)
    own.mkdir(0o700)
    for age in range(4):
        (old := own / f"{age:032}.entry").write_bytes(bytes(400_000))
        os.utime(old, (0, 1000 - age))
    (own / "notes").write_text("mine")
    report(fake, cache, "--cache-size=1")
    names = {path.name for path in own.iterdir()}
    assert len(names) == ENTRIES + 3 and {"notes", f"{0:032}.entry", f"{1:032}.entry"} < names


def test_of_entries_of_one_age_no_more_go_than_must(fake):
    own = fake.folder / f"cache/twins-{os.geteuid()}"
    own.mkdir(0o700, parents=True)
    old = [own / f"{number:032}.entry" for number in range(4)]
    for path in old:
        path.write_bytes(bytes(400_000))
        os.utime(path, (0, 1000))
    report(fake, own.parent, "--cache-size=1")
    assert sum(path.exists() for path in old) == 2
