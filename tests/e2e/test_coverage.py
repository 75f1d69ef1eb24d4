"""On real workloads, twins change no result, and their checks notice smaller bounds."""

import json

import pytest
from conftest import PROGRAMS, PYTHON, ROOT, needs

pytestmark = needs("torch")

SHARDS = 8
OPERATORS = [(PROGRAMS / "operators.py", shard, SHARDS) for shard in range(SHARDS)]
TRAINERS = [
    (ROOT / "benchmarks/train.py", name, 3) for name in ("resnet50", "gpt2", "compiled", "tiny")
]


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
    assert json.loads(checked.stdout)["loss"] == json.loads(native.stdout)["loss"]


@pytest.mark.parametrize("program", OPERATORS, ids=lambda program: program[1])
def test_operators_give_the_same_bits(gpu, program):
    native = gpu.native(PYTHON, *program)
    checked = gpu.checked(PYTHON, *program)
    assert (checked.status, checked.findings) == (0, []), checked
    assert json.loads(checked.stdout) == json.loads(native.stdout)
    assert checked.summary["checked_launches"] >= 0.995 * checked.summary["launches"]


@pytest.mark.parametrize(("cut", "share"), [(2**32 - 1, 1), (16, 0.95)], ids=["all", "16"])
@pytest.mark.parametrize("program", TRAINERS + OPERATORS, ids=lambda program: program[1])
def test_smaller_bounds_are_noticed(gpu, program, cut, share):
    result = gpu.checked(PYTHON, *program, options=[f"--debug-shrink={cut}"])
    shrunk = [summary["shrunk"] for summary in result.summaries]
    noticed = sum(len(each["noticed"]) for each in shrunk)
    unnoticed = [kernel for each in shrunk for kernel in each["unnoticed"]]
    assert noticed >= share * (noticed + len(unnoticed)) > 0, unnoticed
