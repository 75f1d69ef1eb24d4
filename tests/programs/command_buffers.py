"""Trains with JAX, whose compiler replays each step as a CUDA graph."""

import os

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["XLA_FLAGS"] = "--xla_gpu_graph_min_graph_size=1 --xla_gpu_autotune_level=0"

import jax
import jax.numpy as jnp


@jax.jit
def step(weights, batch):
    gradient = jax.grad(lambda w: jnp.square(jnp.tanh(batch @ w) - 0.5).mean())(weights)
    return weights - 0.1 * gradient


weights = jnp.eye(64)
for number in range(6):
    weights = step(weights, jnp.full((32, 64), number / 8))
print(f"{float(weights.sum()):.3f}")
