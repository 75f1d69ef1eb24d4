"""Unwritten memory and NaNs in PyTorch and Triton. See marks.py."""

import sys

import quick_triton  # noqa: F401
import torch
import triton
import triton.language as tl
from marks import finds


@triton.jit
def weigh(weights_ptr, values_ptr, out_ptr, loaded):
    rows, columns = tl.arange(0, 16), tl.arange(0, 8)
    values = tl.load(values_ptr + rows[:, None] * 8 + columns, rows[:, None] < loaded, 0.0)
    tl.store(out_ptr + columns, tl.sum(tl.load(weights_ptr + rows)[:, None] * values, 0))


@triton.jit
def double_present(x_ptr, lengths_ptr, out_ptr):
    if tl.load(lengths_ptr + tl.program_id(0)) > 0:
        offsets = tl.program_id(0) * 8 + tl.arange(0, 8)
        tl.store(out_ptr + offsets, 2 * tl.load(x_ptr + offsets))


def ones(*shape, **named):
    return torch.ones(shape, device="cuda", **named)


def capture(function, pool=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        result = function()
    return graph, result


class Affine(torch.nn.Module):
    def __init__(self, initialised):
        super().__init__()
        self.bias = torch.nn.Parameter(
            (torch.zeros if initialised else torch.empty)(8, device="cuda")
        )

    def forward(self, x):
        return x + self.bias


@finds(
    "uninitialized-read",
    says="rows 10 to 15 of",
    tensor={"dtype": "float32", "shape": [16, 8], "index": [10, 0]},
    reached={"operator": "aten::to"},
)
def zero_times_garbage(bug):
    weights, out = ones(16), ones(8)
    weights[10:] = 0
    values = torch.empty(16, 8, device="cuda")  # ALLOCATED
    values[:10] = 2
    weigh[(1,)](weights, values, out, 16 if bug else 10)  # CULPRIT
    print(out.cpu())  # REACHED


@finds("uninitialized-read", operator="aten::add", module="0", tensor={"name": "0.bias"})
def weight_without_values(bug):
    model = torch.nn.Sequential(Affine(not bug))
    print(model(ones(8)).sum().item())  # CULPRIT


@finds("uninitialized-read", bad_access="device-assert", says="element [3]")
def index(bug):
    ids = torch.empty(4, dtype=torch.int64, device="cuda")  # ALLOCATED
    ids[: 4 - bug] = 1
    print(ones(8)[ids].tolist())  # CULPRIT


@finds("uninitialized-read", says="row 3 of", operator="aten::sum")
def temporary_of_a_graph(bug):
    x, lengths = ones(4, 8), ones(4, dtype=torch.int32)

    def step():
        out = (torch.empty_like if bug else torch.zeros_like)(x)  # ALLOCATED
        double_present[(4,)](x, lengths, out)
        return out.sum()  # RECORDED

    step()
    graph, total = capture(step)
    graph.replay()
    assert total.item() == 64
    lengths[3:] = 0
    graph.replay()  # CULPRIT
    print(total.item())


@finds(
    "uninitialized-read", says="another graph's replay", overwritten_by={"operator": "aten::mul"}
)
def graphs_in_one_pool(bug):
    x, hidden, pool = ones(64) * 3, ones(64), torch.cuda.graph_pool_handle()
    first, _ = capture(lambda: torch.add(x * x, 1, out=hidden), pool)
    second, out = capture(lambda: x + 1, pool)
    for graph in (second, first) if bug else (first, second, first, second):
        graph.replay()
    print((out + 1).tolist())  # CULPRIT


@finds("nan", operator="aten::mul", path_length=2, reached={"operator": "aten::item"})
def nan_of_infinity(bug):
    infinite = ones(8) * float("inf")
    assert torch.where(ones(8) > 0, 1.0, infinite * 0).sum().item() == 8
    product = (infinite if bug else ones(8)) * torch.zeros(8, device="cuda")  # CULPRIT
    print((product + 1).sum().item())  # REACHED


@finds("nan", operator="aten::mul")
def nan_in_backward(bug):
    x = ones(8).requires_grad_()
    y = x * (ones(8) * (float("inf") if bug else 2))  # FORWARD
    loss = torch.where(ones(8) > 0, x, y).sum()
    assert loss.item() == 8
    loss.backward()
    print(x.grad.sum().item())


@finds("nan", operator="aten::sub")
def nan_in_a_graph(bug):
    x = ones(8)
    graph, total = capture(lambda: (x - x).sum())  # RECORDED
    for step in range(7):
        x.fill_(float("inf") if bug and step == 6 else 1)
        graph.replay()  # CULPRIT
        assert total.item() == 0


def legal_padding(_bug):
    for _ in range(3):
        batch = torch.empty(4, 8, device="cuda")
        batch[:2] = 3
        print(((batch * 2).sum(1)[:2] + 1).tolist(), batch.clone().cpu()[:2].sum())
        print(torch.where(torch.arange(4, device="cuda")[:, None] < 2, batch, 0).sum().item())


def legal_weak_output(_bug):
    """A server keeps only the address of a graph's output, and a later graph's lies there too."""
    x, pool = ones(64), torch.cuda.graph_pool_handle()

    def weakly():
        out = x + 1
        storage = torch._C._construct_storage_from_data_pointer(out.data_ptr(), out.device, 256)
        return torch.empty(0, device="cuda").set_(storage, 0, (64,))

    first, weak = capture(weakly, pool)
    second, strong = capture(lambda: x + 2, pool)
    assert weak.data_ptr() == strong.data_ptr()
    for _ in range(6):
        for graph, out in (first, weak), (second, strong):
            graph.replay()
            print((out * 2).sum().item())


def legal_state_from_a_capture(_bug):
    def step():
        state = torch.empty(8, device="cuda")
        return state.add_(1)

    graph, state = capture(step)
    state.zero_()
    for _ in range(7):
        graph.replay()
    print(state.tolist())


def legal_nan_from_the_host(_bug):
    print(torch.tensor([1, float("nan")]).cuda().mul_(2).tolist())


def legal_skipped_step(_bug):
    weight = ones(8).requires_grad_()
    optimizer, scaler = torch.optim.SGD([weight], 0.5), torch.amp.GradScaler(init_scale=3e38)
    loss = ((weight - weight) * 4 + weight).sum()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    print(weight.grad.sum().item())
    scaler.step(optimizer)
    print(weight.tolist())


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2:] == ["bug"])
    torch.cuda.synchronize()
