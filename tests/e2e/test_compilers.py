"""The same kernels, from the oldest compiler for sm_90 and from today's."""

import os
import subprocess

import pytest
from conftest import BUILD, PROGRAMS, PYTHON, ROOT

SCRIPT = PROGRAMS / "portable.py"


@pytest.fixture(params=["11.8", "13"])
def cubin(request, tmp_path):
    if request.param == "13":
        return BUILD / "tests/portable.cubin"
    ptxas = os.environ.get("OLD_PTXAS") or pytest.skip("needs the ptxas of CUDA 11.8")
    source, cubin = ROOT / "tests/kernels/portable.ptx", tmp_path / "portable.cubin"
    subprocess.run([ptxas, "-arch=sm_90", source, "-o", cubin], check=True)
    return cubin


@pytest.mark.parametrize(
    ("kernel", "words", "output"),
    [("three_words", 7, "[21]\n"), ("four_words", 4, "[6]\n"), ("branches", 4, "[1, 0, 3, 4]\n")],
)
def test_exactly_enough_memory_is_needed(run, cubin, kernel, words, output):
    enough = run.checked(PYTHON, SCRIPT, cubin, kernel, words)
    assert (enough.status, enough.stdout, enough.summary["unchecked"]) == (0, output, []), enough
    finding = run.checked(PYTHON, SCRIPT, cubin, kernel, words - 1).finding
    assert (finding["kind"], finding["allocation"]["size"]) == ("out-of-bounds", 4 * (words - 1))
