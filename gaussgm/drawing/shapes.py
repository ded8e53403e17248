"""The natural shape of a graph: a row, a ladder, a ring, a lattice, or else whatever keeps its distances.

The shape is found from the edges alone, so it survives saving and conditioning. Points are complex numbers here, and
neighbours end up about one unit apart.
"""

from typing import Any, TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats, Ints

Points: TypeAlias = Any  # an array of complex numbers, whose type NumPy's stubs lose in arithmetic

LONGEST_ROW = 16  # a slide holds no more, so a longer chain folds back
CLOSEST = 0.7  # two nodes in a free layout are pushed at least this far apart
DENSE = 0.75  # with this share of all possible edges, only a ring keeps them off the nodes


def ring(count: int) -> Points:
    """Clockwise, with the first two side by side at the top."""
    if count < 2:
        return np.zeros(count, complex)
    return 0.5j / np.sin(np.pi / count) * np.exp(-1j * np.pi * (2 * np.arange(count) - 1) / count)


def _row(places: Floats, height: int) -> Points:
    count = places.max() + 1
    width = count if count <= LONGEST_ROW else max(10, np.ceil(np.sqrt(2 * height * count)))
    row, column = np.divmod(places, width)
    return np.where(row % 2, width - 1 - column, column) - 1j * height * row


def _chain(distances: Floats) -> Points | None:
    """A row; or a ladder, in which a leaf hangs below each node of the row, as in a hidden Markov model."""
    count, degrees = len(distances), (distances == 1).sum(1)
    if degrees.sum() != 2 * count - 2:
        return None
    along = distances[np.argmin(degrees)]
    if degrees.max() <= 2 and (count != 4 or (along == np.arange(4)).all()):  # a ladder of two rungs is a path too
        return _row(along, 1)
    leaves, spine = np.flatnonzero(degrees == 1), np.flatnonzero(degrees > 1)
    holders, inner = (distances[leaves] == 1).argmax(1), (distances[np.ix_(spine, spine)] == 1).sum(1)
    if inner.max() > 2 or len(set(holders)) < len(holders):
        return None
    points = np.zeros(count, complex)
    points[spine] = _row(distances[spine[np.argmin(inner)], spine], 2)
    points[leaves] = points[holders] - 1j
    return points


def _free(distances: Floats) -> Points:
    """Distances in the picture follow distances in the graph."""
    import networkx

    count = len(distances)
    # Classical scaling gives a start without folds. The jitter parts nodes that it puts in one place.
    centring = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    start = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1])) + np.random.default_rng(0).normal(0, 0.05, (count, 2))
    lengths = {i: dict(enumerate(row)) for i, row in enumerate(distances.tolist())}
    places = networkx.kamada_kawai_layout(networkx.empty_graph(count), lengths, dict(enumerate(start)))
    points = np.array(list(places.values())) @ np.array([1, 1j])
    return np.asarray(points / np.median(np.abs(points[:, None] - points)[distances == 1]))


def _lattice(points: Points, distances: Floats) -> Points | None:
    """These points on whole coordinates, if every edge then runs one step along an axis."""
    first, second = np.nonzero(distances == 1)
    if len(first) < 2 * len(points):  # a tree
        return None
    points = points * np.exp(-1j * np.angle(((points[second] - points[first]) ** 4).sum()) / 4)
    snapped = np.zeros(len(points), complex)
    for node in np.argsort(distances[0])[1:]:
        parent = np.argmax((distances[node] == 1) & (distances[0] < distances[0, node]))
        snapped[node] = snapped[parent] + 1j ** round(np.angle(points[node] - points[parent]) / (np.pi / 2))
    fits = (np.abs(snapped[second] - snapped[first]) == 1).all() and len(np.unique(snapped)) == len(snapped)
    return snapped if fits else None


def _parted(points: Points) -> Points:
    for _ in range(100):
        gaps = points[:, None] - points
        short = np.maximum(CLOSEST - np.abs(gaps), 0) * (gaps != 0)
        if short.max() < 0.02:
            break
        points = points + (short * np.exp(1j * np.angle(gaps))).sum(1) / 2
    return points


def _in_reading_order(points: Points, turns: tuple[complex, ...]) -> Points:
    """The turn or mirror image in which the nodes come most nearly row by row."""

    def disorder(trial: Points) -> tuple[float, float]:
        read = np.lexsort((trial.real, -trial.imag.round(1)))
        return np.abs(read - np.arange(len(trial))).sum(), trial[0].real - trial.real.mean()

    return min((turn * side for turn in turns for side in (points, points.conj())), key=disorder)


def _connected(distances: Floats) -> Points:
    count, degrees = len(distances), (distances == 1).sum(1)
    if count < 3:
        return np.arange(count) + 0j
    if (chain := _chain(distances)) is not None:
        return chain
    if (degrees == 2).all():
        forward = distances[np.argmax(distances[0] == 1)] < distances[0]
        return ring(count)[np.where(forward, distances[0], -distances[0]).astype(int)]
    if degrees.mean() >= DENSE * (count - 1) and (count > 4 or degrees.min() == count - 1):
        return ring(count)
    points = _free(distances)
    if (lattice := _lattice(points, distances)) is not None:
        return _in_reading_order(lattice, (1, -1, 1j, -1j))
    lying = points * np.exp(-1j * np.angle((points**2).sum()) / 2)  # with its long axis across
    return _in_reading_order(_parted(lying), (1, -1))


def natural(count: int, pairs: Ints) -> Points:
    """Each connected part in its own shape, and the parts side by side in rows."""
    from scipy.sparse.csgraph import connected_components, shortest_path

    adjacency = np.zeros((count, count))
    adjacency[pairs[:, 0], pairs[:, 1]] = 1
    distances, (parts, part) = shortest_path(adjacency, directed=False), connected_components(adjacency, directed=False)
    points, corner, bottom = np.zeros(count, complex), 0j, 0.0
    for members in (np.flatnonzero(part == k) for k in range(parts)):
        shape = _connected(distances[np.ix_(members, members)])
        if corner.real >= max(LONGEST_ROW * 0.75, np.sqrt(2 * count)):
            corner = 1j * (bottom - 1)
        points[members] = shape - shape.real.min() - 1j * shape.imag.max() + corner
        corner, bottom = corner + np.ptp(shape.real) + 1, min(bottom, points[members].imag.min())
    return points
