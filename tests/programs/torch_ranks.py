"""Two ranks of data-parallel training on one GPU. Rank 1 overruns a tensor in its third step."""

import bugs
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda())
bugs.gpu()
for step in range(1_000_000):
    model(torch.ones(4, 8, device="cuda")).sum().backward()
    scratch = torch.zeros(10, dtype=torch.int32, device="cuda")
    bugs.fill(scratch.data_ptr(), 10 + (dist.get_rank() == 1 and step == 2))
