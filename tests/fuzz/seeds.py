"""Usage: seeds.py BUILD FOLDER. Makes seeds for each target, from the tests' own files."""

import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parents[1] / "programs"


def section(path, wanted):
    elf = path.read_bytes()
    (table,), (count, names) = struct.unpack_from("Q", elf, 40), struct.unpack_from("HH", elf, 60)
    rows = [struct.unpack_from("I20xQQ", elf, table + 64 * i)[:3] for i in range(count)]
    for name, offset, size in rows:
        if elf.startswith(wanted.encode() + b"\0", rows[names][1] + name):
            return elf[offset : offset + size]
    raise KeyError(wanted)


def main(build, folder):
    tests = build / "tests"
    small = [
        tests / f"{name}.cubin"
        for name in ("self_test", "portable", "callers_sm80", "callers_sm120")
    ]
    seeds = {
        "fatbin": [path.read_bytes() for path in tests.glob("small_*.fatbin")],
        "cubin": [path.read_bytes() for path in small],
        "instructions": [section(tests / "self_test.cubin", ".text.self_test")],
        "attributes": [section(tests / "self_test.cubin", ".nv.info.self_test")],
        "symbols": [section(tests / "callers_sm90.cubin", ".symtab")],
        "lines": [section(tests / "callers_sm90.cubin", ".debug_line")],
        "variables": [section(tests / "unoptimised_sm90.cubin", ".debug_info")],
        "options": [
            b"mode=watch:json='a:''b':keep_going:kernel-name=kns=a,regex=^b{1,2}:start-after=.5"
        ],
        "rules": [b"# A\r\nkernel:^a*b$\nKind: leak\nleak:f", "file:\U0001f600".encode("utf-16")],
        "logs": [],
    }
    variables = {**os.environ, "LD_LIBRARY_PATH": str(tests / "fake_driver"), "RANK": "1"}
    for bug in ("overrun", "stale", "leaks", "assertion"):
        options = ["--json=/dev/stdout", "--leak-check=full", "--suppress=kernel:x"]
        command = [
            build / "bin/cushadow",
            "run",
            *options,
            sys.executable,
            PROGRAMS / "bugs.py",
            bug,
        ]
        seeds["logs"].append(
            subprocess.run(command, env=variables, capture_output=True, check=False).stdout
        )
    shutil.rmtree(folder, ignore_errors=True)
    for target, contents in seeds.items():
        assert contents and all(contents), target
        (folder / target).mkdir(parents=True)
        for number, content in enumerate(contents):
            (folder / target / str(number)).write_bytes(content)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
