"""The state recursion of a dynamical system."""

from gaussgm.core.arrays import Floats
from gaussgm.dense.blocks import multiply
from gaussgm.runtime import kernel


@kernel
def accumulate(transition: Floats, x: Floats) -> None:
    """x[t + 1] += x[t] @ transition[t]', for x of shape (steps, draws, states)."""
    for t in range(len(x) - 1):
        multiply(x[t + 1], x[t], transition[t if len(transition) > 1 else 0].T, 1.0, 1.0)
