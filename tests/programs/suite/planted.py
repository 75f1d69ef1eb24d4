"""200 tests of PyTorch on a GPU, or else of the driver. Three have bugs, yet pass natively."""

import os

import bugs
import driver
import pytest

PLANTED = {17, 101, 188}


@pytest.mark.parametrize("number", range(200))
def test_fill(number):
    size = 4 + number % 20
    count = size + (number in PLANTED)
    expected = list(range(8 - count, 8))[:size]
    bugs.gpu()
    if "WITH_TORCH" in os.environ:
        import torch

        tensor = torch.zeros(size, dtype=torch.int32, device="cuda")
        bugs.fill(tensor.data_ptr(), count)
        assert (tensor.float() @ torch.ones(size, device="cuda")).item() == sum(expected)
    else:
        block = driver.zeros(size)
        bugs.fill(block, count)
        assert driver.read(block, size) == expected
