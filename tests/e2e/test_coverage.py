"""On real workloads, twins change no result, and their checks notice smaller bounds."""

import copy
import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import PROGRAMS, PYTHON, ROOT, needs

pytestmark = needs("torch")

SHARDS = 8
OPERATORS = [(PROGRAMS / "operators.py", shard, SHARDS) for shard in range(SHARDS)]
TRAINERS = [
    (ROOT / "benchmarks/train.py", name, 3) for name in ("resnet50", "gpt2", "compiled", "tiny")
]
EVERY_PROGRAM = pytest.mark.parametrize("program", TRAINERS + OPERATORS, ids=lambda each: each[1])
WORKLOADS = {**{trainer[1]: [trainer] for trainer in TRAINERS}, "operators": OPERATORS}
SECTOR_KINDS = ("ld", "st", "atom", "red")


@pytest.fixture
def gpu(gpu):
    gpu.timeout = 500
    gpu.environment["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    return gpu


def test_gpt2_gives_the_same_loss_with_deterministic_algorithms(gpu):
    script = (
        "import runpy, sys, torch; torch.use_deterministic_algorithms(True);"
        "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    )
    program = (PYTHON, "-c", script, ROOT / "benchmarks/train.py", "gpt2", 20)
    native, checked = gpu.native(*program), gpu.checked(*program)
    assert (native.status, checked.status) == (0, 0), (native, checked)
    assert json.loads(checked.stdout)["loss"] == json.loads(native.stdout)["loss"]


@pytest.mark.parametrize("program", OPERATORS, ids=lambda program: program[1])
def test_operators_give_the_same_bits(gpu, program):
    native = gpu.native(PYTHON, *program)
    checked = gpu.checked(PYTHON, *program)
    assert (checked.status, checked.findings) == (0, []), checked
    assert json.loads(checked.stdout) == json.loads(native.stdout)
    assert checked.summary["checked_launches"] >= 0.995 * checked.summary["launches"]


def shrink(gpu, program, cut):
    """The kernels that notice the cut, and the others."""
    result = gpu.checked(PYTHON, *program, options=[f"--debug-shrink={cut}"])
    assert result.status == 0, result
    shrunk = [summary["shrunk"] for summary in result.summaries if "shrunk" in summary]
    return [[name for each in shrunk for name in each[key]] for key in ("noticed", "unnoticed")]


def sectors_touched(gpu, program, kernels):
    """Nsight Compute's count of the global memory that each launch of these touches natively."""
    names = "|".join(re.match(r"(?:void )?(?:[^<(]*::)?(\w+)", kernel)[1] for kernel in kernels)
    metrics = (f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in SECTOR_KINDS)
    options = "--csv", "--clock-control=none", f"--metrics={','.join(metrics)}"
    result = gpu.native("ncu", *options, f"--kernel-name=regex:^({names})$", PYTHON, *program)
    rows = list(csv.reader(line for line in result.stdout.splitlines() if '"l1tex__' in line))
    assert rows, f"Nsight Compute measured nothing: {result}\n{result.stdout}"
    return {row[-1] for row in rows}


@EVERY_PROGRAM
def test_bounds_of_zero_are_noticed_by_all_kernels_that_touch_memory(gpu, program):
    noticed, unnoticed = shrink(gpu, program, 2**32 - 1)
    assert noticed
    assert not unnoticed or sectors_touched(gpu, program, unnoticed) == {"0"}, unnoticed


@pytest.mark.parametrize("workload", WORKLOADS)
def test_cut_of_16_bytes_is_noticed(gpu, workload):
    """Each of the workload's kernels counts once, in whichever shards it runs."""

    def shrink_apart(program):
        runner = copy.copy(gpu)
        runner.log = gpu.folder / f"{program[1]}.jsonl"
        return shrink(runner, program, 16)

    with ThreadPoolExecutor(SHARDS) as pool:
        results = list(pool.map(shrink_apart, WORKLOADS[workload]))
    noticed, others = (set().union(*lists) for lists in zip(*results))
    print(f"{len(noticed)} of {len(noticed | others)} kernels notice")
    assert len(noticed) >= 0.95 * len(noticed | others) > 0, others - noticed
