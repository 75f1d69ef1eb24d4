"""Usage: collectives.py COUNT bug|race|fixed

Two NCCL ranks on one GPU, each posing as a host of its own. Only the first can have the bug.
"""

import os
import sys
import tempfile

import torch
import torch.distributed as dist


def work(rank, store, count, bug):
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2)
    mine = torch.full((count,), rank + 1.0, device="cuda", dtype=torch.bfloat16)
    gathered = mine.new_empty(2 * count)
    if bug == "bug" and rank == 0:
        gathered.untyped_storage().resize_(4 * count - 16)
    dist.all_gather_into_tensor(gathered, mine)  # CULPRIT
    torch.cuda.synchronize()
    reduction = dist.all_reduce(gathered, async_op=True)
    if bug != "race" or rank != 0:
        reduction.wait()
    gathered.neg()  # TOO EARLY
    reduction.wait()
    if rank == 0:
        print(gathered.unique().tolist())
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        arguments = (f"{folder}/store", int(sys.argv[1]), sys.argv[2])
        torch.multiprocessing.spawn(work, arguments, nprocs=2)
