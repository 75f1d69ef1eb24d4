"""Spares PyTorch's programs most searches for cycles among the objects that its import makes."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
