"""Usage: indices.py NAME INDEX. Gives one of PyTorch's operators that index, for a size of 50."""

import sys

import torch
from torch import nn
from torch.nn import functional


def with_index(shape, dtype=torch.int64):
    indices = torch.zeros(shape, dtype=dtype)
    indices.view(-1)[2:] = int(sys.argv[2])
    return indices.cuda()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 64)

    def forward(self, ids):
        return self.embed(ids)


def embed():
    model = Model().cuda()
    return model(with_index((4, 8))).cpu()


def embed_late():
    """By then, operators are no longer heard."""
    good, bad, table = torch.zeros(4, dtype=torch.int64).cuda(), with_index(4), rows()
    for indices in [good] * 5500 + [bad]:
        result = functional.embedding(indices, table)
    return result


def gather_after_many_launches():
    indices, table, count = with_index((4, 3)), columns(), rows(torch.int32)[0]
    for _ in range(5500):
        count.add_(1)
    return (table + 1).neg().gather(1, indices)


def rows(dtype=None):
    return torch.ones(50, 8, dtype=dtype).cuda()


def columns():
    return torch.ones(4, 50).cuda()


USES = {
    "embedding": embed,
    "embedding_late": embed_late,
    "gather_after_many_launches": gather_after_many_launches,
    "embedding_of_few": lambda: functional.embedding(with_index(4), rows()),
    "embedding_by_int32": lambda: functional.embedding(with_index(32, torch.int32), rows()),
    "subscript": lambda: columns()[:, with_index(4)],
    "index_put": lambda: columns().t().index_put_((with_index(4),), torch.ones(()).cuda()),
    "gather": lambda: columns().gather(1, with_index((4, 3))),
    "scatter": lambda: columns().scatter_(1, with_index((4, 3)), 2.0),
    "index_add": lambda: rows(torch.int32).index_add_(0, with_index(4), rows(torch.int32)[:4]),
    "take": lambda: columns()[0].take(with_index(4)),
    "loss": lambda: functional.nll_loss(columns(), with_index(4), reduction="none"),
    "compiled": lambda: torch.compile(lambda x, i: x[i] * 2)(rows(), with_index(4)),
}

if __name__ == "__main__":
    USES[sys.argv[1]]().cpu()
