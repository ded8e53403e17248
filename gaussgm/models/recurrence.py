"""Simulating a dynamical system."""

import numpy as np

from gaussgm.core.arrays import Floats, transposed
from gaussgm.dense import small
from gaussgm.dense.blocks import multiply
from gaussgm.models.system_parts import Parts
from gaussgm.models.validity import require_in_range
from gaussgm.runtime import kernel


@kernel
def accumulate(transition: Floats, x: Floats) -> None:
    """x[t + 1] += x[t] @ transition[t]', for x of shape (steps, draws, states)."""
    for t in range(len(x) - 1):
        multiply(x[t + 1], x[t], transition[t if len(transition) > 1 else 0].T, 1.0, 1.0)


def draw(
    parts: Parts, mean: Floats, root: Floats, steps: int, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """States and observations, of shape (steps, draws, dimension), from x[0] ~ N(mean, root root').

    `mean` may have a row for each draw.
    """
    A, shift, Q, C, offset, R = parts
    x = rng.standard_normal((steps, draws, len(root)))
    x[:1] = mean + x[:1, :, : root.shape[1]] @ root.T
    x[1:] = shift[:, None] + x[1:] @ transposed(small.square_root(Q))
    accumulate.for_work(x.size * (len(root) + 5))(A, x)
    require_in_range(x, "the simulated states")
    noise = rng.standard_normal((steps, draws, C.shape[1])) @ transposed(small.square_root(R))
    return x, x @ transposed(C) + offset[:, None] + noise
