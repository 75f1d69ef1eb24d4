"""The command's options and statuses, and the files that it and the library need."""

import re
import shutil
import signal
import subprocess

import pytest
from conftest import BUILD, CUSHADOW, LIBRARY, OVERRUN, PYTHON


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "missing command"),
        (["walk"], "unknown command 'walk'"),
        (["run"], "run needs a command"),
        (["run", "--keep-goin", "--", "true"], "unknown option '--keep-goin'"),
        (["run", "--mode=fast", "--", "true"], "takes full, deep or watch, not 'fast'"),
        (["run", "--virtual-devices=9", "--", "true"], "takes a number from 1 to 8"),
        (["run", "--quarantine=1G", "--", "true"], "needs a whole number, not '1G'"),
        (["run", "--json=/no/such/folder/log", "--", "true"], "cannot write /no/such/folder/log"),
        (["run", "--", "no-such-program"], "cannot run 'no-such-program'"),
        (["run", "--", "true"], "never used CUDA"),
    ],
)
def test_mistake_gets_one_line_and_status_2(fake, arguments, message):
    result = fake.native(CUSHADOW, *arguments)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    assert message in result.stderr


def test_bad_variable_stops_a_preloaded_program_before_it_starts(fake):
    result = fake.preloaded("echo", "started", options="colour=1")
    assert (result.status, result.stdout) == (2, "")
    assert "unknown option 'colour'" in result.stderr


def test_help_and_version(fake):
    assert "--keep-going" in fake.native(CUSHADOW, "--help").stdout
    assert re.fullmatch(r"cushadow \d+\.\d+\.\d+\n", fake.native(CUSHADOW, "--version").stdout)


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -9 $$", -signal.SIGKILL)])
def test_status_passes_through(fake, script, status):
    assert fake.checked("sh", "-c", script).status == status


def test_two_folders_work_wherever_they_are_copied(fake):
    home = fake.folder / "a folder"
    for name in ("bin", "lib"):
        shutil.copytree(BUILD / name, home / name)
    result = fake.native(home / "bin/cushadow", "run", "--", *OVERRUN)
    assert (result.status, result.stderr.count("ERROR: cushadow: out-of-bounds")) == (1, 1)


def test_library_exports_only_what_it_replaces():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
    names = {line.split()[-1] for line in listing.splitlines()}
    expected = r"(cu|cupti|nccl)[A-Z]|cushadow_(on|runtime)_|_ZN(2at|3c10|8pybind11)"
    others = {name for name in names if not re.match(expected, name)}
    assert "cuLaunchKernel" in names
    assert others == {"dlsym", "_exit", "_Exit", "InitializeInjection", "__asan_default_options"}


def test_odd_file_name_stays_text(fake):
    script = fake.folder / 'é "%s\x1b[31m.py'
    shutil.copy(OVERRUN[1], script)
    result = fake.checked(PYTHON, script, *OVERRUN[2:])
    assert str(script) in [frame["file"] for frame in result.finding["stack"]]
    assert 'é "%s\\x1b[31m.py:' in result.stderr


def test_killing_it_ends_the_command(fake):
    command = [CUSHADOW, "run", "--", "sh", "-c", "echo begun; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=fake.environment) as running:
        assert running.stdout.readline() == b"begun\n"
        running.kill()
        assert running.communicate(timeout=10)[0] == b""  # The pipe has no writer left.
