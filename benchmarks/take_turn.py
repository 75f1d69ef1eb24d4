"""Usage: take_turn.py time|profile SCRIPT ARGUMENT...

Imports the frameworks, says so, and runs SCRIPT once a line arrives on stdin. So many runs can do
their slow imports together, and then have the machine alone. A last line of JSON gives the GPU's
used memory or, with `profile`, each kernel's launches and microseconds.
"""

import json
import runpy
import subprocess
import sys

import torch


def main() -> None:
    action, *sys.argv = sys.argv[1:]
    if sys.argv[1] in ("gpt2", "compiled"):
        from transformers import GPT2LMHeadModel  # noqa: F401
    else:
        import torchvision  # noqa: F401
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    if action == "time":
        runpy.run_path(sys.argv[0], run_name="__main__")
        # PyTorch keeps what it has reserved, so this is also the peak.
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
        print(json.dumps({"gpu_mib": int(subprocess.check_output(query))}))
        return
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        runpy.run_path(sys.argv[0], run_name="__main__")
    events = [event for event in profile.key_averages() if event.self_device_time_total]
    print(json.dumps({event.key: [event.count, event.self_device_time_total] for event in events}))


if __name__ == "__main__":
    main()
