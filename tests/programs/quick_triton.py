"""Triton's version keys its cache. Each process would otherwise hash 400 MB of its library."""

import triton

triton.runtime.cache.triton_key = lambda: triton.__version__
