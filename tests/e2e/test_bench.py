"""The benchmark's arithmetic, on made-up runs."""

import json
import subprocess
import sys

from conftest import ROOT


def test_each_run_is_compared_with_the_native_one_of_its_round(tmp_path):
    times = {"native": [10, 20, 40], "full": [15, 22, 48]}
    same = {"workload": "tiny", "gpu_mib": 1, "host_mib": 1, "launches": 10_000}
    runs = [
        {"tool": tool, "round": number, "step_ms": time, "first_step_s": time, **same}
        for tool in times
        for number, time in enumerate(times[tool])
    ]
    saved = tmp_path / "runs.jsonl"
    saved.write_text("".join(json.dumps({**run, "checked_launches": 9_999}) + "\n" for run in runs))
    command = sys.executable, ROOT / "benchmarks/bench.py", "--rounds=0", f"--save={saved}"
    rows = subprocess.check_output(command, text=True).splitlines()
    assert "| tiny | 20 ms | 1.200 (1.100 to 1.500) |" in rows
    assert "| tiny | 20.00 | +5.00 (+2.00 to +8.00) |" in rows
    assert "| tiny | 99.9% |" in rows
