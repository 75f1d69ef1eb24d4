"""Jobs of many ranks, under real launchers and under the variables of others."""

import json
import os
import re
import shutil
import socket

import pytest
from conftest import BUGS, CUSHADOW, PROGRAMS, PYTHON, ROOT, needs

SLURM = {"SLURM_PROCID": "2", "SLURM_LOCALID": "0", "SLURM_NTASKS": "3"}
TORCHRUN = {"RANK": "5", "LOCAL_RANK": "1", "WORLD_SIZE": "8"}
MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
LOGS = "--json=logs/%r.jsonl"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (None, None, None)),
        (SLURM, (2, 0, 3)),
        ({**SLURM, "ENVIRONMENT": "BATCH"}, (None, None, None)),
        ({**SLURM, **TORCHRUN}, (5, 1, 8)),
        ({**SLURM, **MPI}, (1, 1, 2)),
        ({"PMI_RANK": "3", "MPI_LOCALRANKID": "2", "PMI_SIZE": "4"}, (3, 2, 4)),
        ({"JOB_COMPLETION_INDEX": "6"}, (6, None, None)),
        ({"RANK": "first"}, (None, None, None)),
    ],
)
def test_records_carry_host_and_rank(fake, variables, expected):
    result = fake.checked(PYTHON, BUGS, "overrun", **variables)
    for record in (result.finding, result.summary):
        assert tuple(map(record.get, ("rank", "local_rank", "world_size"))) == expected
        assert record["host"] == socket.gethostname()


def test_rank_may_come_after_cuda_starts(fake):
    program = "import bugs, os; bugs.gpu(); os.environ['RANK'] = '4'; bugs.overrun()"
    fake.native(CUSHADOW, "run", LOGS, PYTHON, "-c", program)
    assert [path.name for path in (fake.folder / "logs").iterdir()] == ["4.jsonl"]


def test_each_process_writes_its_own_files(fake):
    fake.folder = fake.folder / "100%p"
    fake.folder.mkdir()
    options = "--json=%q{JOB}/%h-%r-%p-%%-%z.jsonl", "--log-file=%r.txt"
    result = fake.native(CUSHADOW, "run", *options, PYTHON, BUGS, "overrun", JOB="j", **TORCHRUN)
    (log,) = (fake.folder / "j").iterdir()
    pid = json.loads(log.read_text().splitlines()[0])["pid"]
    assert log.name == f"{socket.gethostname()}-5-{pid}-%-%z.jsonl"
    assert (result.stderr, "ERROR: cushadow" in (fake.folder / "5.txt").read_text()) == ("", True)


def test_killed_rank_is_incomplete_in_its_own_file(fake):
    worker = ("env", "RANK=3", PYTHON, PROGRAMS / "processes.py", "here", "kill", "fixed")
    fake.native(CUSHADOW, "run", LOGS, *worker)
    summary = json.loads((fake.folder / "logs/3.jsonl").read_text())
    assert (summary["rank"], summary["incomplete"]) == (3, True)


def check_job(run, *command):
    run.timeout = 110  # A rank that nothing stops sleeps for longer.
    assert run.native(*command).status != 0
    report = run.native(CUSHADOW, "report", "logs")
    assert (report.status, report.stdout.count("ERROR: cushadow")) == (1, 1), report.stdout
    assert "seen once, on rank 1," in report.stdout and "missing" not in report.stdout


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
@pytest.mark.parametrize("where", ["around the launcher", "around each rank"])
def test_mpirun_stops_the_job(run, where):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2]
    checked = [CUSHADOW, "run", LOGS, "--"]
    prefix = checked + mpirun if where == "around the launcher" else mpirun + checked
    check_job(run, *prefix, PYTHON, PROGRAMS / "ranks.py")


@pytest.mark.skipif(not shutil.which("sbatch") or os.geteuid() != 0, reason="needs SLURM, and root")
@pytest.mark.unsanitized
def test_slurm_stops_the_job(fake):
    """The manual's batch script, for one node."""
    script = (ROOT / "docs/nightly.md").read_text().split("### SLURM")[1].split("```")[1]
    script = re.sub("#SBATCH.*", "#SBATCH --ntasks=2", script.removeprefix("sh\n"))
    (fake.folder / "job.sh").write_text(script.replace("python train.py", f"{PYTHON} -m ranks"))
    fake.environment["PATH"] += f":{CUSHADOW.parent}"
    check_job(fake, ROOT / "tests/tools/with_slurm", "sbatch", "--wait", "job.sh")
    assert "out-of-bounds" in (fake.folder / "report.html").read_text()


@needs("ray")
@pytest.mark.unsanitized
def test_ray_stops_the_job(fake):
    fake.environment["RAY_USAGE_STATS_ENABLED"] = "0"
    alone = (
        "unshare",
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && exec "$@"',
        "sh",
    )
    check_job(fake, *alone, PYTHON, PROGRAMS / "ray_job.py", CUSHADOW)


@pytest.mark.gpu  # Only a machine with a GPU is expected to have PyTorch.
@needs("torch")
def test_torchrun_stops_the_job(run):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        torchrun.append(f"--master-port={free.getsockname()[1]}")
    program = PROGRAMS / ("torch_ranks.py" if run.is_gpu else "ranks.py")
    check_job(run, CUSHADOW, "run", LOGS, PYTHON, *torchrun, program)
