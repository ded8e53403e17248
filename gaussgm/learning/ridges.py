"""The straight lines along which a likelihood has no curvature, because parameters make up for each other."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from gaussgm.core.arrays import Bools, Floats

# Two parameters make up for each other if the cosine between their effects is this near 1 or -1.
PARALLEL = 1e-4


def directions(basis: Floats, flat: Bools) -> Iterator[Floats]:
    """Flat directions, given a whitened `basis` and which of its columns are `flat`.

    Where several are flat, each column is a chance mixture, which soon leaves a curved ridge. A ridge that is straight
    is usually a sum or a difference of two parameters, so those come first.
    """
    moving = np.flatnonzero(basis.any(axis=1))
    if not flat.any() or len(moving) < 2:
        return
    units = np.linalg.norm(basis[moving], axis=1)
    effects = np.linalg.pinv(basis[moving] / units[:, None])[~flat] / units
    products = effects.T @ effects
    for i, j in combinations(range(len(moving)), 2):
        if products[i, j] ** 2 > (1 - PARALLEL) ** 2 * products[i, i] * products[j, j]:
            direction = np.zeros(len(basis))
            direction[moving[[i, j]]] = np.array([1, -products[i, j] / products[j, j]]) / np.sqrt(products[i, i])
            yield direction
    yield from basis.T[flat]
