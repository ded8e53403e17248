"""Ready-made Markov graphs."""

from collections.abc import Sequence

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Ints, Seed
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike
from gaussgm.models.graphs import GaussianGraph
from gaussgm.sparse import patterns


def _from_edges(count: int, first: Ints, second: Ints, r: ArrayLike, h: ArrayLike) -> GaussianGraph:
    coupling, own = -checks.as_vector(r, "r", len(first)), np.arange(count)
    values = np.concatenate([np.ones(count), coupling, coupling])
    rows, columns = np.concatenate([own, first, second]), np.concatenate([own, second, first])
    return GaussianGraph.from_information(h, patterns.from_entries(values, rows, columns, (count, count)))


def chain(n: int, r: ArrayLike, *, h: ArrayLike = 0) -> GaussianGraph:
    """Nodes 0..n-1 in a line, with unit diagonal and partial correlation `r` (so J_ij = -r) on each edge."""
    nodes = np.arange(checks.as_count(n, "n"))
    return _from_edges(n, nodes[:-1], nodes[1:], r, h)


def cycle(n: int, r: ArrayLike, *, h: ArrayLike = 0) -> GaussianGraph:
    """As `chain`, with the last node joined to the first."""
    nodes = np.arange(checks.as_count(n, "n", 3))
    return _from_edges(n, nodes, np.roll(nodes, -1), r, h)


def grid(shape: int | Sequence[int], r: float, *, h: ArrayLike = 0) -> GaussianGraph:
    """As `chain`, on a lattice of any number of axes. Nodes are numbered row by row; `h` may have the grid's shape."""
    shape = tuple(checks.as_count(side, "shape", 1) for side in np.atleast_1d(shape).tolist())
    index, h = np.arange(np.prod(shape, dtype=int)).reshape(shape), checks.as_array(h, "h")
    first, second = (
        np.concatenate([np.delete(index, end, axis).ravel() for axis in range(index.ndim)]) for end in (-1, 0)
    )
    return _from_edges(index.size, first, second, checks.as_number(r, "r"), h.ravel() if h.shape == shape else h)


def random_precision(k: int, radius: float, rng: Seed = None) -> GaussianGraph:
    """A dense positive-definite model with unit diagonal, standard normal h, and rho(I - J) equal to `radius`.

    The generator is this library's own: a sample correlation matrix, shrunk or stretched about the identity. Where
    stretching would make it indefinite, the samples are given a stronger common factor.
    """
    k, radius = checks.as_count(k, "k", 2), checks.as_number(radius, "radius", 0)
    if radius >= k - 1:
        raise ModelError(f"radius is {radius:g}; no positive-definite matrix of size {k} reaches {k - 1}")
    generator = np.random.default_rng(rng)
    samples, common = generator.standard_normal((k, 2 * k)), generator.standard_normal(2 * k)
    signs = generator.choice([-1.0, 1.0], (k, 1))
    for strength in (0, *2.0 ** np.arange(-4, 20, 0.5)):
        off = np.corrcoef(samples + strength * signs * common) - np.eye(k)
        lowest, highest = np.linalg.eigvalsh(off)[[0, -1]]
        stretch = radius / max(-lowest, highest)
        if 1 + stretch * lowest > (1 - radius / (k - 1)) / 20 or (radius < 1 and stretch * lowest > -1):
            break
    J = stretch * off
    np.fill_diagonal(J, 1)
    return GaussianGraph.from_information(generator.standard_normal(k), J)


def diabetes() -> GaussianGraph:
    """The six-node example of section 5.1 in Kamper, Steel and du Preez (2019), from the data of Efron et al. (2004).

    Plain GaBP fails on it. GaBP-m converges with the clusters [[0, 1], [2, 3], [4, 5]].
    """
    J = [
        [1.0000000, 0.17373710, 0.1850847, 0.3354267, 0.26006082, 0.2192431],
        [0.1737371, 1.00000000, 0.0881614, 0.2410132, 0.03527682, 0.1426373],
        [0.1850847, 0.08816140, 1.0000000, 0.3954153, 0.24977742, 0.2611699],
        [0.3354267, 0.24101317, 0.3954153, 1.0000000, 0.24246971, 0.1855578],
        [0.2600608, 0.03527682, 0.2497774, 0.2424697, 1.00000000, 0.8966630],
        [0.2192431, 0.14263726, 0.2611699, 0.1855578, 0.89666296, 1.0000000],
    ]
    return GaussianGraph.from_information([0.1878888, 0.0430620, 0.5864501, 0.4414838, 0.2120225, 0.1740536], J)
