"""Accesses that stay in their storage, and leave their views. See marks.py."""

import sys

import torch
from marks import finds
from tensor_kernels import clear_tile, copy_rows, extension, ones, touch
from triton.tools.tensor_descriptor import TensorDescriptor


@finds(
    "view-out-of-bounds",
    tensor={"name": "x_ptr", "shape": [4, 6], "index": [4, 0]},
    neighbour_view={"shape": [5, 3]},
)
def flat_buffer(bug):
    flat = ones(100)
    first, _second = flat[8:32].view(4, 6), flat[32:47].view(5, 3)
    touch(first, 24 + bug)  # CULPRIT
    flat.cpu()


@finds("view-out-of-bounds", tensor={"index": [-1, 7]}, type="read")
def layer_before(bug):
    touch(ones(3, 4, 8)[1], 1, first=-1 if bug else 31)  # CULPRIT


@finds("view-out-of-bounds", tensor={"name": "target_ptr", "index": [0, 16]}, type="write")
def fused_columns(bug):
    _, keys, _ = ones(6, 48).split(16, dim=1)
    copy_rows[(2,)](ones(6, 17), keys, 17, 48, 16 + bug)  # CULPRIT


@finds("view-out-of-bounds", tensor={"name": "source_ptr"})
def many_rows(bug):
    """There are more rows than one answer lists, and only the last that is read is in a gap."""
    source = ones(1500, 64)[:, :2]
    copy_rows[(1500,)](source, ones(1500, 2), 64, 2, 2)
    copy_rows[(2,)](source, ones(1500, 2), 1400 * 64 + 2 * bug, 2, 2)  # CULPRIT


@finds("view-out-of-bounds", tensor={"name": "source_ptr"})
def large_launch_that_repeats(bug):
    """Its second look is only at the view's ends."""
    source, target = ones(512, 512)[:, :2], ones(512, 3)
    for turn in range(2):
        copy_rows[(512,)](source, target, 512, 3, 2 + bug * turn)  # CULPRIT
        torch.cuda.synchronize()


@finds("view-out-of-bounds", tensor={"name": "source_ptr", "index": [0, 32]})
def two_views_of_one_storage(bug):
    """Each pointer may reach the other's view too."""
    fused = ones(6, 48)
    copy_rows[(6,)](fused[:, :16], fused[:, 16:32], 48, 48, 16)
    copy_rows[(1,)](fused[:1, :16], fused[1:, :48], 0, 0, 16)
    copy_rows[(2,)](fused[:, :16], fused[:, 16:32], 32 if bug else 16, 48, 16)  # CULPRIT


@finds("view-out-of-bounds", tensor={"name": "descriptor", "index": [0, 18]}, type="write")
def tile_store(bug):
    view = ones(32, 128)[:, : 18 if bug else 20]
    clear_tile[(1,)](TensorDescriptor.from_tensor(view, [32, 128]))  # CULPRIT


@finds("view-out-of-bounds", tensor={"name": "descriptor", "index": [0, 18]}, type="write")
def hinted_tile_store(bug):
    storage = ones(32, 128)
    for _ in range(2):  # This descriptor claims too many rows, so its tile is searched for.
        clear_tile[(1,)](TensorDescriptor(storage, [999, 128], [128, 1], [32, 128]))
        torch.cuda.synchronize()
    view = storage[:, : 18 if bug else 20]
    clear_tile[(1,)](TensorDescriptor.from_tensor(view, [32, 128]))  # CULPRIT


@finds("view-out-of-bounds", tensor={"index": [24]})
def late_launch(bug):
    x = ones(64)[:24]
    for turn in range(6):
        touch(x, 23 + 2 * (bug and turn == 5))  # CULPRIT


@finds("view-out-of-bounds", tensor={"index": [23]})
def replay(bug):
    x, graph = ones(64)[:23], torch.cuda.CUDAGraph()
    touch(x, 22)
    with torch.cuda.graph(graph):
        touch(x, 23 + bug)  # RECORDED
    graph.replay()  # CULPRIT
    torch.cuda.synchronize()


@finds("view-out-of-bounds", tensor={"index": [10]})
def function_of_extension(bug):
    module, handles = extension()
    x = ones(64, dtype=torch.int32)
    module.widen(x[:10], 64, *handles)
    module.fill(x[:10], 10 + bug, *handles)  # CULPRIT


@finds("view-out-of-bounds", tensor={"name": "target", "index": [10]}, operator="demo::fill")
def operator_of_extension(bug):
    _, handles = extension()
    x = ones(64, dtype=torch.int32)
    torch.ops.demo.widen(x[:10], 64, *handles)
    torch.ops.demo.fill(x[:10], 10 + bug, *handles)  # CULPRIT


@finds("use-after-free", size=64 << 20)
def large_temporary(bug):
    """Deep mode's quarantine holds a tensor that is too large for the usual one."""
    import driver

    gpu, x = driver.Gpu(), torch.empty(64 << 20, dtype=torch.int8, device="cuda")
    address = x.data_ptr()
    if bug:
        del x
    _successor = torch.empty(64 << 20, dtype=torch.int8, device="cuda")
    gpu.launch("fill", 1, 32, address, 32, 0)  # CULPRIT


def legal_uses():
    """Each uses more of a storage than one of its views holds."""
    import driver

    x = ones(8, 16)
    torch.add(ones(8, 16), 1, out=x[:0])
    torch.mul(ones(4, 4), 2, out=x[0, :1].resize_(0))
    x[:, :4].fill_diagonal_(3)
    x.t()[2:5].add_(x[:3, :8].clone())
    torch._foreach_add_([x[0], x[2], x[5, :3]], 1)
    torch.cat([x[:, 1], x[:, 3], x[1, :5]])
    gpu = driver.Gpu()

    @torch.library.custom_op("demo::whole", mutates_args=("part",))
    def whole(part: torch.Tensor) -> None:
        gpu.launch("fill", 1, 128, x.data_ptr(), 128, 0)

    whole(x[0])
    print(x.view(torch.int32).cpu().sum().item())


if __name__ == "__main__":
    if sys.argv[1] == "legal_uses":
        legal_uses()
    else:
        globals()[sys.argv[1]](sys.argv[2] == "bug")
    torch.cuda.synchronize()
