"""Usage: torch_programs.py NAME bug|fixed. Stock PyTorch programs, some with a Triton kernel."""

import ctypes
import os
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, mask=at < count) + 1, mask=at < count)


def one_element_too_many(bug):
    source = torch.zeros(1024, device="cuda", dtype=torch.bfloat16)
    target = torch.empty(1001, device="cuda", dtype=torch.bfloat16)  # ALLOCATED
    add_one[(8,)](source, target, 1001 + bug, BLOCK=128)  # CULPRIT
    return target.sum().item()


def in_backward(bug):
    class Increment(torch.autograd.Function):
        @staticmethod
        def forward(_context, x):
            return x + 1

        @staticmethod
        def backward(_context, gradient):
            result = gradient.new_empty(100)  # ALLOCATED
            add_one[(1,)](gradient.new_ones(128), result, 100 + bug, BLOCK=128)  # CULPRIT
            return result

    x = torch.ones(100, device="cuda", requires_grad=True)
    y = Increment.apply(x)  # FORWARD
    y.sum().backward()
    return x.grad.sum().item()


class Address:
    dtype = torch.float32

    def __init__(self, tensor):
        self.address = tensor.data_ptr()

    def data_ptr(self):
        return self.address


def freed_inside_the_pool(bug):
    target = torch.empty(128, device="cuda")
    source = torch.ones(128, device="cuda")  # ALLOCATED
    address = Address(source)
    if bug:
        del source  # FREED
    add_one[(1,)](address, target, 128, BLOCK=128)  # CULPRIT
    return target.sum().item()


def out_of_memory(_bug):
    try:
        torch.empty(1 << 45, device="cuda")
    except torch.OutOfMemoryError:
        return torch.ones(3, device="cuda").sum().item()


def odd_shapes(_bug):
    """Narrow atomics at a tensor's edge, lists of tensors, and workers that fork."""
    torch.manual_seed(0)
    bins = torch.zeros(5, device="cuda", dtype=torch.int8)
    bins.index_add_(0, torch.tensor([4, 4, 0], device="cuda"), bins.new_ones(3))
    parts = [torch.randn(size, device="cuda") for size in range(1, 70_000, 997)]
    torch._foreach_add_(parts, torch._foreach_mul(parts, 2.0))
    batches = torch.utils.data.DataLoader(range(6), batch_size=2, num_workers=2, pin_memory=True)
    return bins.tolist(), torch.cat(parts).sum().item(), sum(b.cuda().sum().item() for b in batches)


def graphs_in_one_pool(_bug):
    """As vLLM has them: piecewise graphs for several sizes, whose outputs it holds only weakly."""
    pool, source, pieces = torch.cuda.graph_pool_handle(), torch.ones(4096, device="cuda"), []
    for size in (4096, 128):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            output = (source[:size] * 2).sin() + 1
        pieces.append((graph, Address(output), size))
        del output
    target, sums = torch.empty(4096, device="cuda"), []
    for graph, weak, size in pieces:
        graph.replay()
        add_one[(size // 128,)](weak, target, size, BLOCK=128)
        sums.append(target[:size].sum().item())
    return sums


def reduce_overhead(_bug):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        loss = compiled(torch.randn(8, 64, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


@triton.jit
def row_sums(source, target, rows):
    rows_of = tl.make_tensor_descriptor(source, [rows, 32], [32, 1], [8, 32])
    first = tl.program_id(0) * 8
    tl.store(target + first + tl.arange(0, 8), tl.sum(rows_of.load([first, 0]), axis=1))


def map_built_in_the_kernel(bug):
    triton.set_allocator(lambda size, *_: torch.empty(size, device="cuda", dtype=torch.int8))
    source = torch.ones(20, 32, device="cuda")  # ALLOCATED
    target = torch.empty(32, device="cuda")
    row_sums[(4,)](source, target, 20 + bug)  # CULPRIT
    return target.sum().item()


def profiled(_bug):
    x = torch.ones(256, 256, device="cuda") + 1
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(3):
            (x @ x).softmax(0).add(1).sum().item()
    return sorted(
        (e.key, e.count)
        for e in profile.key_averages()
        if "Memcpy" not in e.key and e.self_device_time_total
    )


def profiled_after_a_reset(bug):
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuDevicePrimaryCtxRelease_v2(0) == 0
    return profiled(bug)


def worker_that_leaves(bug):
    if os.fork() == 0:
        add_one[(1,)](
            torch.ones(128, device="cuda"), torch.empty(100, device="cuda"), 100 + bug, BLOCK=128
        )
        os._exit(0)
    os.wait()


if __name__ == "__main__":
    print(globals()[sys.argv[1]](int(sys.argv[2] == "bug")))
