"""Usage: operators.py SHARD SHARDS

Runs PyTorch's own operator samples, forward and backward, and prints a digest of each result.
"""

import hashlib
import importlib.util
import itertools
import json
import sys
import types
import unittest
import warnings

import torch

if not importlib.util.find_spec("expecttest"):  # The samples' module imports it, for nothing.
    sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
from torch.testing._internal.common_methods_invocations import op_db


def digest(op, sample):
    result = op(sample.input, *sample.args, **sample.kwargs)
    outputs = result if isinstance(result, (tuple, list)) else [result]
    tensors = [out for out in outputs if isinstance(out, torch.Tensor)]
    if sums := [out.sum().real for out in tensors if out.requires_grad]:
        sum(sums).backward()
        tensors += [sample.input.grad] if getattr(sample.input, "grad", None) is not None else []
    text = repr([tensor.detach().to_dense().cpu().tolist() for tensor in tensors])
    return hashlib.sha1(text.encode()).hexdigest()


def main():
    torch.use_deterministic_algorithms(True, warn_only=True)
    digests = {}
    for op in op_db[int(sys.argv[1]) :: int(sys.argv[2])]:
        for dtype in {torch.float32, torch.bfloat16} & set(op.supported_dtypes("cuda")):
            torch.manual_seed(0)
            grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cuda")
            samples = op.sample_inputs("cuda", dtype, requires_grad=grad)
            for number, sample in enumerate(itertools.islice(samples, 3)):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    try:
                        found = digest(op, sample)
                    except (IndexError, RuntimeError, TypeError, ValueError):
                        found = "refused"
                torch.cuda.synchronize()
                varies = any("deterministic" in str(warning.message) for warning in caught)
                if not varies and not getattr(op, "has_nondeterministic_output", False):
                    digests[f"{op.name} {op.variant_test_name} {dtype} {number}"] = found
    print(json.dumps(digests))


if __name__ == "__main__":
    main()
