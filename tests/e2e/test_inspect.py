"""`cushadow inspect`, and twins of every architecture, against nvdisasm. No twin runs here."""

import itertools
import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from builds import NVCC, needs_nvcc
from conftest import BUILD, CUSHADOW, ROOT

ARCHITECTURES = [75, 80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121]
NVDISASM = os.environ.get("NVDISASM") or shutil.which("nvdisasm")
ACCESS = re.compile(
    r"(?!@!PT)(@\S+ )?(LDG?|LDGMC|STG?|LDSM?|STSM?|ATOM[GS]?|REDG?|LDGSTS|UTMA(LDG|STG|REDG)"
    r"|UBLK(CP|RED)(?!\.S\.S))\b"
)
needs_nvdisasm = pytest.mark.skipif(not NVDISASM, reason="needs nvdisasm")


def inspect(*arguments):
    output = subprocess.check_output([CUSHADOW, "inspect", "--json", *arguments])
    *kernels, total = map(json.loads, output.splitlines())
    return kernels, total


def accesses(cubin):
    """For each kernel, the offsets of the memory instructions that nvdisasm shows."""
    listing = subprocess.run(
        [NVDISASM, "-c", "-ndf", cubin], capture_output=True, text=True, check=True
    ).stdout
    found = {}
    for name, code in re.findall(r"^\.text\.(\S+):\n(.*?)(?=^\.text\.|\Z)", listing, re.M | re.S):
        lines = re.findall(r"/\*(\w{4,})\*/\s+(.*);", code)
        found[name] = [int(at, 16) for at, text in lines if ACCESS.match(text)]
    return found


def check_against_nvdisasm(cubin, folder, most_twins):
    kernels, _ = inspect(cubin)
    shown = accesses(cubin)
    for kernel in kernels:
        sites = {kernel["symbol"]: []} if kernel["checkable"] else {}
        for site in kernel["sites"] if sites else []:
            sites.setdefault(site.get("function", kernel["symbol"]), []).append(
                int(site["instruction"], 16)
            )
        assert sites == {function: shown[function] for function in sites}
    subprocess.run(
        [BUILD / "tests/cubin_tool", "twins", cubin, folder], capture_output=True, check=True
    )
    twins = sorted(folder.glob("twin*"))
    # Each start of nvdisasm is slow, so related architectures share the work by other samples.
    for twin in random.Random(cubin.name).sample(twins, min(most_twins, len(twins))):
        ((name, found),) = accesses(twin).items()
        assert len(found) >= 2 * max(1, len(shown[name])), name  # The fast and the careful form.
    return kernels


@needs_nvdisasm
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_own_kernels(tmp_path, architecture):
    cubin = BUILD / f"tests/kernels_sm{architecture}.cubin"
    kernels = check_against_nvdisasm(cubin, tmp_path, 12 if architecture in (75, 90) else 6)
    assert [k for k in kernels if not k["checkable"]] == []
    assert {k["architecture"] for k in kernels} == {f"sm_{architecture}"}


@needs_nvdisasm
@pytest.mark.parametrize("architecture", [80, 90, 120])
def test_twins_that_trace_keep_their_barriers(tmp_path, architecture):
    cubin = BUILD / f"tests/blocks_sm{architecture}.cubin"
    saved = subprocess.check_output(
        [BUILD / "tests/cubin_tool", "tracing", cubin, tmp_path], text=True
    )
    for name, barriers in ("relay", 3), ("stages", 1), ("through_generic", 1):
        twin = re.search(rf"^(\S+)\t.*\t{name}$", saved, re.M)[1]
        listing = subprocess.check_output([NVDISASM, "-c", twin], text=True)
        steps = re.findall(r"\b(CALL\.REL|BAR)\.", listing)
        assert (
            list(itertools.pairwise(steps)).count(("CALL.REL", "BAR"))
            == steps.count("BAR")
            >= barriers
        )


@needs_nvdisasm
def test_copy_that_the_driver_makes_is_announced(tmp_path):
    """On sm_120, before each call the twin gives its slow path the callee's address to refuse."""
    command = [BUILD / "tests/cubin_tool", "twins", BUILD / "tests/kernels_sm120.cubin", tmp_path]
    twin = re.search(r"^(\S+)\t.*\ttile_load$", subprocess.check_output(command, text=True), re.M)[
        1
    ]
    listing = subprocess.check_output([NVDISASM, "-c", twin], text=True)
    steps = re.findall(r"(LDG\.E\.U8 RZ|CALL\.ABS)", listing)
    assert steps[:4] == ["LDG.E.U8 RZ", "CALL.ABS"] * 2


@needs_nvdisasm
def test_self_test_for_turing(tmp_path):
    (kernel,) = check_against_nvdisasm(BUILD / "tests/self_test_sm75.cubin", tmp_path, 1)
    assert kernel["checkable"]


@needs_nvdisasm
def test_twin_adds_no_fence_of_system_scope(tmp_path):
    """Some drivers keep memory for each kernel with one, after it is unloaded."""
    command = [BUILD / "tests/cubin_tool", "twins", BUILD / "tests/portable.cubin", tmp_path]
    subprocess.run(command, capture_output=True, check=True)
    listing = subprocess.check_output([NVDISASM, "-c", tmp_path / "twin0"], text=True)
    assert set(re.findall(r"MEMBAR\.\w+\.(\w+)", listing)) == {"GPU"}


@needs_nvdisasm
@pytest.mark.skipif(not os.environ.get("CUSHADOW_LIBRARIES"), reason="needs cuBLAS and cuDNN")
@pytest.mark.parametrize("architecture", [75, 80, 86, 89, 90, 100, 103, 120, 121])
def test_sample_of_the_toolkit(tmp_path, architecture):
    for library in os.environ["CUSHADOW_LIBRARIES"].split(":"):
        command = [BUILD / "tests/cubin_tool", "sample", library, str(architecture), tmp_path]
        subprocess.run(command, check=True)
    kernels = []
    for cubin in sorted(tmp_path.glob("*.cubin")):
        (folder := tmp_path / cubin.stem).mkdir()
        kernels += check_against_nvdisasm(cubin, folder, 2)
    assert sum(kernel["checkable"] for kernel in kernels) >= 0.9 * len(kernels) > 0


@needs_nvdisasm
@pytest.mark.parametrize("architecture", [80, 90, 120])
def test_separately_compiled_functions(tmp_path, architecture):
    kernels = check_against_nvdisasm(BUILD / f"tests/linked_sm{architecture}.cubin", tmp_path, 12)
    assert {k["kernel"] for k in kernels if not k["checkable"]} == {
        "replace_storer",
        "by_mixed_table",
    }
    (by_table,) = (k for k in kernels if k["kernel"] == "by_table")
    assert "_Z5StorePiii" in {site.get("function") for site in by_table["sites"]}


@needs_nvcc
@needs_nvdisasm
@pytest.mark.parametrize("architecture", [80, 120])
@pytest.mark.parametrize("source", ["kernels/heap.cu", "programs/parent_overrun.cu"])
def test_kernels_that_allocate_or_launch(tmp_path, source, architecture):
    cubin = tmp_path / "kernels.cubin"
    link = ["-rdc=true", "-dlink"] if "parent" in source else []
    flags = [f"-arch=sm_{architecture}", *link, "-cubin", "-o", cubin]
    subprocess.run([NVCC, *flags, ROOT / "tests" / source], check=True)
    kernels = check_against_nvdisasm(cubin, tmp_path, 3)
    assert kernels and all(kernel["checkable"] for kernel in kernels)


def test_fatbin_and_program():
    fatbin = BUILD / "tests/kernels_zstd.fatbin"
    _, one = inspect(BUILD / "tests/kernels_sm80.cubin")
    assert (
        inspect("--arch=sm_80", fatbin)[1]
        == one
        == {"kernels": one["kernels"], "checkable": one["kernels"]}
    )
    assert {kernel["architecture"] for kernel in inspect(fatbin)[0]} == {"sm_80", "sm_90"}
    assert [kernel["kernel"] for kernel in inspect(BUILD / "tests/runtime_overrun")[0]] == [
        "Scale(float*, int)"
    ]


def test_unlinked_code_is_not_counted(fake):
    text = fake.native(CUSHADOW, "inspect", BUILD / "tests/callers_sm90.cubin").stdout
    assert "relocatable code" in text and text.endswith("0 of 0 kernels can be checked\n")


def test_text_gives_the_reason(fake):
    text = fake.native(CUSHADOW, "inspect", BUILD / "tests/linked_sm90.cubin").stdout
    assert "replace_storer: not checkable: it takes the address of a separately" in text
    assert re.search(r"^sm_90 +2 sites  direct: checkable$", text, re.M)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "inspect needs one file"),
        (["missing"], "cannot read missing"),
        (["/dev/zero"], "/dev/zero"),
        ([Path(__file__)], "holds no cubin or fatbin"),
        (["--arch=hopper", "file"], "takes an architecture such as sm_90"),
    ],
)
def test_mistake_gets_one_line_and_status_2(fake, arguments, message):
    result = fake.native(CUSHADOW, "inspect", *arguments)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1), result
    assert message in result.stderr
