"""Accesses to local memory stay in their array, their function's frame or their thread's stack."""

import os
import re
import subprocess

import pytest
import random_frames
from builds import BUILDS, NVCC, needs_nvcc, nvcc
from conftest import BUILD, PROGRAMS, PYTHON, ROOT

SOURCE = ROOT / "tests/kernels/local_memory.cu"
KERNELS = re.findall(r"^KERNEL (\w+)", SOURCE.read_text(), re.M)
WAYS = {
    **{name: BUILDS[name] for name in ("plain", "debug", "unoptimized", "rdc")},
    "debug-rdc": ["-G", "-rdc=true"],
    "spills": ["-rdc=true", "-maxrregcount=24"],
}
VARIABLES = {  # The variable, its size, and the offset in it.
    "into_next_array": ("first", 64, 64),
    "into_previous_array": ("second", 64, -4),
    "into_padding": ("text", 13, 13),
    "after_a_call": ("list", 24, 24),
    "into_callers_frame": ("own", 32, 284),
    "in_a_recursion": ("own", 16, 140),
}
pytestmark = needs_nvcc


def program_of(run, source, way):
    cubin = run.folder / "kernels.cubin"
    link = ["-dlink"] if "-rdc=true" in WAYS[way] else []
    subprocess.run([*nvcc("plain"), *WAYS[way], *link, "-cubin", source, "-o", cubin], check=True)
    return PYTHON, PROGRAMS / "local_memory.py", cubin


def findings_of(run, program, names):
    """By kernel, once the fast and the slow path have both left the correct runs alone.

    It takes from `names` the kernels that cannot run.
    """
    # The interpreter is stricter than hardware, and stops at some of nvcc's own code.
    while (native := run.native(*program, 0, *names)).status != 0:
        assert not run.is_gpu and re.search("cannot run|too soon", native.stderr), native
        del names[native.stdout.count("\n")]
    found = []
    for path in ([], ["--debug-slow-path"]):
        options = ["--keep-going", "--cache=off", *path]
        twins = run.checked(*program, 0, *names, options=options)
        assert (twins.findings, twins.all_checked, twins.stdout) == ([], True, native.stdout), twins
        findings = run.checked(*program, 1, *names, options=options).findings
        assert {each["kind"] for each in findings} == {"local-out-of-bounds"}
        found.append({each["kernel"]: each for each in findings})
    fast, slow = ({name: each["message"] for name, each in side.items()} for side in found)
    assert fast == slow
    return found[0]


@pytest.mark.parametrize("way", [*WAYS, "newest-debug"])
def test_each_access_has_the_least_range_that_is_certain(run, way):
    names = list(KERNELS)
    built = PYTHON, PROGRAMS / "local_memory.py", "local_memory_newest_debug.cubin"
    found = findings_of(run, program_of(run, SOURCE, way) if way in WAYS else built, names)
    assert names == KERNELS
    expected = {
        "beside_an_aligned_frame": "stack",
        "past_an_alloca": "stack",
        "in_a_recursion": "frame",
        "into_callers_frame": "frame" if way in ("rdc", "spills") else "stack",
    }
    if "debug" in way:
        expected.update(dict.fromkeys(VARIABLES, "variable"))
        for kernel, (name, size, offset) in VARIABLES.items():
            assert (found[kernel]["variable"], found[kernel]["frame_size"]) == (name, size)
            words = f"at offset {offset} of the local variable {name}, which has {size} bytes"
            assert words in found[kernel]["message"]
    assert {kernel: each["local"] for kernel, each in found.items()} == expected
    assert found["past_an_alloca"]["frame_size"] == 0
    assert "at offset 60 from the end of" in found["past_an_alloca"]["message"]


@pytest.mark.parametrize("way", ["plain", "debug"])
def test_the_slow_path_has_room_beyond_a_full_stack(run, way):
    command = *program_of(run, SOURCE, way), 0, "fills_the_stack"
    result = run.checked(*command, options=["--debug-slow-path"])
    assert (result.status, result.stdout) == (0, "fills_the_stack 4\n"), result


@pytest.mark.parametrize("way", WAYS)
def test_random_frames_are_reported_only_with_their_overrun(run, way):
    count = int(os.environ.get("RANDOM_FRAMES", "100" if run.is_gpu else "5"))
    source = run.folder / "random.cu"
    source.write_text(random_frames.HEAD + "".join(map(random_frames.kernel, range(count))))
    names = [f"k{seed}" for seed in range(count)]
    assert findings_of(run, program_of(run, source, way), names).keys() == set(names)
    assert len(names) > 0.8 * count


@pytest.mark.parametrize("architecture", [75, 80, 100, 120])
def test_other_architectures_hold_a_line_to_a_variable_that_it_names(tmp_path, architecture):
    """Nothing runs here: the interpreter knows only sm_90."""
    count = int(os.environ.get("RANDOM_FRAMES", "4"))
    text = random_frames.HEAD + "".join(map(random_frames.kernel, range(count)))
    source, cubin = tmp_path / "random.cu", tmp_path / "random.cubin"
    source.write_text(text)
    command = [NVCC, "-w", "-G", f"-arch=sm_{architecture}", "-cubin", source, "-o", cubin]
    subprocess.run(command, check=True)
    listed = subprocess.check_output([BUILD / "tests/cubin_tool", "variables", cubin], text=True)
    lines = ["", *text.splitlines()]
    held = {(int(line), name) for line, name in map(str.split, listed.splitlines())}
    assert [(line, name) for line, name in held if name not in lines[line]] == []
    planted = {(number, "own") for number, line in enumerate(lines) if "4000 * more" in line}
    assert planted <= held
