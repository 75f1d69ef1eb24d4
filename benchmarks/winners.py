"""Usage: winners.py [triton|inductor|cudnn]...

Lets autotuners time their candidates, and prints a line of JSON with what each chose. Run it
natively and under cushadow, with empty caches, to see whether timing twins changes the winners.
"""

import json
import sys
from collections.abc import Callable

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK": size}, num_warps=warps) for size in (256, 4096) for warps in (2, 8)
]


@triton.autotune(CONFIGS, ["count"], cache_results=True)  # type: ignore[misc]
@triton.jit  # type: ignore[misc]
def pick(
    values: tl.tensor, indices: tl.tensor, out: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(values + tl.load(indices + at, at < count, 0)), at < count)


def of_triton() -> list[str]:
    for count in (1 << 14, 1 << 18, 1 << 21, 1 << 24):
        values, indices = torch.randn(count).cuda(), torch.arange(count).cuda()
        grid = lambda meta: (triton.cdiv(meta["count"], meta["BLOCK"]),)  # noqa: E731
        pick[grid](values, indices, torch.empty_like(values), count)
    return [f"{each.kwargs['BLOCK']}/{each.num_warps}" for each in pick.cache.values()]


def of_inductor() -> list[str]:
    from torch._inductor.codecache import PyCodeCache

    def mix(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (x + y.t()).relu(), x[::2].sum(0), (y * 2).softmax(1), torch.cat([x, y]).exp()

    torch.compile(mix)(*torch.randn(2, 2048, 2048).cuda())
    tuners = {
        name: value
        for module in PyCodeCache.modules
        for name, value in vars(module).items()
        if getattr(value, "launchers", None)
    }
    configs = (tuners[name].launchers[0].config for name in sorted(tuners))
    return [f"{each.kwargs}/{each.num_warps}" for each in configs]


def of_cudnn() -> list[str]:
    torch.backends.cudnn.benchmark = True
    winners = []
    for channels, side, width in ((64, 56, 3), (128, 28, 3), (256, 14, 1), (512, 7, 3)):
        images = torch.randn(64, channels, side, side).cuda().half().requires_grad_()
        layer = torch.nn.Conv2d(channels, channels, width, bias=False).cuda().half()
        layer(images).sum().backward()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            layer(images).sum().backward()
            torch.cuda.synchronize()
        winners.append(" ".join(sorted(e.key for e in profile.key_averages() if e.device_time)))
    return winners


TUNERS: dict[str, Callable[[], list[str]]] = {
    "triton": of_triton,
    "inductor": of_inductor,
    "cudnn": of_cudnn,
}

if __name__ == "__main__":
    print(json.dumps({name: TUNERS[name]() for name in sys.argv[1:] or TUNERS}))
