"""Whatever fails inside cushadow, the program goes on, and nothing unchecked is called clean."""

import os
import re
import subprocess

import pytest
from conftest import BUGS, BUILD, CUSHADOW, LIBRARY, PYTHON, SANITIZER, WORKOUT

# One in this many allocations is failed. With 1, all are.
STRIDE = int(os.environ.get("CUSHADOW_FAULT_STRIDE", "41"))


def injected(fake, what, at, variant, options):
    return fake.native(
        *WORKOUT,
        variant,
        LD_PRELOAD=f"{LIBRARY}:{BUILD}/tests/injector/libcuda.so.1",
        CUSHADOW_OPTIONS=f"json={fake.log}:cupti=off:keep_going=1:{options}",
        INJECT=what,
        INJECT_AT=str(at),
        INJECT_INTO=str(BUILD / "tests/fake_driver/libcuda.so.1"),
    )


def is_called_clean(result):
    return result.all_checked and not any(summary["incomplete"] for summary in result.summaries)


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    ("variant", "options"),
    [("fixed", ""), ("bug", ""), ("fixed", "mode=watch:watch_budget=0"), ("bug", "cache=off")],
)
@pytest.mark.parametrize("what", ["driver", "memory", "exhaustion"])
def test_each_call_fails_in_turn(fake, what, variant, options):
    fake.timeout = 30
    expected = fake.native(*WORKOUT, "fixed").stdout
    injected(fake, what, 0, variant, options)  # Fills the cache.
    whole = injected(fake, what, 0, variant, options)
    assert (whole.stdout, len(whole.findings)) == (expected, variant == "bug"), whole
    calls = int(re.search(r"calls: (\d+)", whole.stderr)[1])
    print(f"{calls} calls")
    harms = []
    for at in range(1, calls + 1, 1 if what == "driver" else STRIDE):
        result = injected(fake, what, at, variant, options)
        true = [f for f in result.findings if f.get("access", {}).get("thread") == [8, 0, 0]]
        warned = "WARNING: cushadow" in result.stderr
        problems = {
            "status": result.status not in ({0} if variant == "fixed" else {0, 1}),
            "results": result.stdout != expected,
            "false report": result.findings != true,
            "silence": not result.summaries and not warned,
            "missed": variant == "bug" and result.status == 0 and is_called_clean(result),
        }
        if found := [name for name, present in problems.items() if present]:
            harms.append((at, found, result.status, result.stderr[:150]))
    assert calls > 50 and harms == [], "\n".join(map(str, harms))


def test_full_disk_loses_only_the_log(run):
    result = run.native(
        CUSHADOW, "run", "--json=/dev/full", "--log-file=/dev/full", PYTHON, BUGS, "overrun"
    )
    assert (result.status, "# OVERRUN" in result.stderr) == (1, True)
    assert "cannot write the JSON log" in result.stderr
    assert run.native(CUSHADOW, "run", "--json=/dev/full", PYTHON, BUGS, "none").status == 0


def test_limit_on_file_size_does_not_kill_the_program(run):
    script = 'ulimit -f 1; exec "$@"'
    options = f"cache={run.folder}/cache:json=big.jsonl"
    (run.folder / "big.jsonl").write_bytes(b"\n" * 2000)
    result = run.native(
        "sh",
        "-c",
        script,
        "sh",
        *WORKOUT,
        "fixed",
        LD_PRELOAD=str(LIBRARY),
        CUSHADOW_OPTIONS=options,
    )
    assert (result.status, "9 of 9 launches checked" in result.stderr) == (0, True), result


@pytest.mark.parametrize("stderr", ["closed", "unread"])
@pytest.mark.parametrize(("variant", "status"), [("fixed", 0), ("bug", 1)])
def test_stderr_is_not_needed(run, stderr, variant, status):
    command = [CUSHADOW, "run", f"--json={run.log}", *WORKOUT, variant]
    reading, writing = os.pipe()
    os.close(reading)
    prefix = ["sh", "-c", 'exec "$@" 2>&-', "sh"] if stderr == "closed" else []
    done = subprocess.run(
        [*prefix, *command],
        stderr=writing,
        stdout=subprocess.DEVNULL,
        env=run.environment,
        check=False,
    )
    os.close(writing)
    assert done.returncode == status
    assert [line[:1] for line in run.log.read_text().splitlines()] == ["{"] * (1 + status)


def test_printed_finding_is_in_the_log_already(run):
    program = "import bugs, time; bugs.commit('overrun'); bugs.commit('none'); time.sleep(60)"
    preload = f"{LIBRARY}:{SANITIZER or ''}"
    variables = {"LD_PRELOAD": preload, "CUSHADOW_OPTIONS": f"keep_going=1:json={run.log}"}
    with subprocess.Popen(
        [PYTHON, "-c", program], stderr=subprocess.PIPE, env={**run.environment, **variables}
    ) as process:
        assert b"ERROR" in process.stderr.readline()
        process.kill()
    assert '"kind":"out-of-bounds"' in run.log.read_text()


def test_log_holds_nothing_from_a_tensor(run):
    secret = "0x5ec7e75e"
    program = "from driver import *; Gpu(); read(array([int(os.environ['S'], 16)] * 10), 11)"
    result = run.checked(PYTHON, "-c", program, S=secret)
    written = (run.log.read_text() + result.stderr).lower()
    assert result.finding and secret[2:] not in written and str(int(secret, 16)) not in written


def test_kernel_that_cannot_be_read_goes_to_the_driver_as_it_is(fake):
    """The padding after each kernel's end gets a scoreboard that does not exist."""
    padding = bytes.fromhex("18790000 00000000 00000000 00c00f00")
    spoiled = WORKOUT[1].read_bytes().replace(padding, padding[:13] + b"\x80\x0f\x00")
    (cubin := fake.folder / "odd.cubin").write_bytes(spoiled)
    result = fake.checked(WORKOUT[0], cubin, "fixed")
    assert (result.status, result.stdout) == (0, fake.native(*WORKOUT, "fixed").stdout)
    assert (result.summary["checked_launches"], result.summary["incomplete"]) == (0, False)
    assert {row["kernel"] for row in result.summary["unchecked"]} == {"fill", "through_table"}
