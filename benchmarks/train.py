"""Correct training loops, for measuring a sanitizer's overhead and false reports.

Usage: python train.py NAME [STEPS]. Weights and data are random, so nothing is downloaded.
The last line is JSON: seconds until the first step ends, median ms per warm step, peak MiB, loss.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

Workload = tuple[torch.nn.Module, Callable[[], torch.Tensor]]


def image_classifier(arch: str, batch: int, side: int) -> Workload:
    import torchvision

    model = getattr(torchvision.models, arch)().cuda().to(memory_format=torch.channels_last)
    images = torch.randn(batch, 3, side, side, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device="cuda")
    return model, lambda: F.cross_entropy(model(images), labels)


def language_model(layers: int, compiled: bool) -> Workload:
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers)).cuda()
    tokens = torch.randint(50257, (8, 1024), device="cuda")
    forward = torch.compile(model) if compiled else model
    return model, lambda: forward(tokens, labels=tokens, use_cache=False).loss


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet50": lambda: image_classifier("resnet50", 128, 224),  # cuDNN, bound by the GPU
    "gpt2": lambda: language_model(12, compiled=False),  # cuBLAS, attention, elementwise
    "compiled": lambda: language_model(2, compiled=True),  # Triton kernels from torch.compile
    "tiny": lambda: image_classifier("resnet18", 8, 32),  # bound by the host's launch rate
}


def main() -> None:
    name = sys.argv[1]
    steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20
    began = time.perf_counter()
    torch.manual_seed(0)
    model, compute_loss = WORKLOADS[name]()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    ends = []
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = compute_loss()
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
    warm = [later - earlier for earlier, later in zip(ends[1:], ends[2:])]
    print(
        json.dumps(
            {
                "workload": name,
                "first_step_s": round(ends[0] - began, 2),
                "step_ms": round(1000 * statistics.median(warm), 2),
                "peak_mib": torch.cuda.max_memory_allocated() >> 20,
                "loss": round(loss.item(), 5),
            }
        )
    )


if __name__ == "__main__":
    main()
