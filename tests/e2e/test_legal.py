"""The correct programs of tests/legal run as they do natively, however they were compiled."""

import re
import subprocess

import pytest
from builds import BUILDS, needs_nvcc, nvcc
from conftest import ROOT

SOURCES = sorted((ROOT / "tests/legal").glob("*.cu"))
NOT_WHOLLY_CHECKED = "unchecked", "children"
pytestmark = needs_nvcc


def built(gpu, source, build):
    program = gpu.folder / source.stem
    flags = ["-std=c++17", "-lcuda"] + ["-rdc=true"] * (source.stem in NOT_WHOLLY_CHECKED)
    subprocess.run([*nvcc(build), *flags, source, "-o", program], check=True)
    return program


def names_in(source):
    return re.findall(r"^PROGRAM\((\w+)", source.read_text(), re.MULTILINE)


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_program_is_unchanged_and_clean(gpu, source, build):
    program, checkable = built(gpu, source, build), source.stem not in NOT_WHOLLY_CHECKED
    native = gpu.native(program)
    assert native.status == 0, native.stdout
    for name in names_in(source):
        assert f"{name} " in native.stdout
    for options in ["--fail-on-unchecked"] * checkable, ["--mode=watch"], ["--mode=deep"]:
        result = gpu.checked(program, options=options)
        assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result


@pytest.mark.parametrize("build", ["plain", "debug"])
def test_each_parent_gets_what_its_children_need(gpu, build):
    """A stack or a heap that the driver has made for one launch would serve the later ones."""
    source = ROOT / "tests/legal/children.cu"
    program = built(gpu, source, build)
    for name in names_in(source):
        native, result = gpu.native(program, name), gpu.checked(program, name)
        assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result
        # That one takes a kernel's address, and launches nothing.
        assert all(row["kernel"].startswith("Choose") for row in result.summary["unchecked"]), (
            result
        )
