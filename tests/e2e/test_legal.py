"""The correct programs of tests/legal run as they do natively, however they were compiled."""

import re
import subprocess

import pytest
from builds import BUILDS, needs_nvcc, nvcc
from conftest import ROOT

SOURCES = sorted((ROOT / "tests/legal").glob("*.cu"))
pytestmark = needs_nvcc


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_program_is_unchanged_and_clean(gpu, source, build):
    program, checkable = gpu.folder / source.stem, source.stem != "unchecked"
    flags = ["-std=c++17", "-lcuda"] + ([] if checkable else ["-rdc=true"])
    subprocess.run([*nvcc(build), *flags, source, "-o", program], check=True)
    native = gpu.native(program)
    assert native.status == 0, native.stdout
    for name in re.findall(r"^PROGRAM\((\w+)", source.read_text(), re.MULTILINE):
        assert f"{name} " in native.stdout
    for options in ["--fail-on-unchecked"] * checkable, ["--mode=watch"], ["--mode=deep"]:
        result = gpu.checked(program, options=options)
        assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result
