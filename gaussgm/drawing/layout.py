"""Positions for a scene, without Graphviz. Neighbours end up about one unit apart."""

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.drawing.scene import Scene


def _layered(scene: Scene) -> Floats:
    """Each subtree gets its own span of columns, with its root over the middle."""
    count = len(scene.vertices)
    leaves, free, positions = np.zeros(count), np.zeros(count), np.zeros((count, 2))
    for link in reversed(scene.links):
        leaves[link.second] = max(leaves[link.second], 1)
        leaves[link.first] += leaves[link.second]
    positions[0, 0] = leaves[0] / 2
    for link in scene.links:
        free[link.second] = free[link.first]
        positions[link.second] = free[link.first] + leaves[link.second] / 2, positions[link.first, 1] - 1
        free[link.first] += leaves[link.second]
    return positions


def _spread(count: int, pairs: list[tuple[int, int]]) -> Floats:
    """Distances in the picture follow distances in the graph, and no two points are closer than one unit."""
    import networkx
    from scipy.sparse.csgraph import shortest_path
    from scipy.spatial.distance import pdist

    if count < 2:
        return np.zeros((count, 2))
    graph = networkx.empty_graph(count)
    graph.add_edges_from(pair for pair in pairs if pair[0] != pair[1])
    distances = shortest_path(networkx.to_numpy_array(graph))
    distances[np.isinf(distances)] = distances[np.isfinite(distances)].max() + 1
    # Classical scaling gives a start without folds. The jitter parts nodes that it puts in one place.
    centring = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-centring @ distances**2 @ centring / 2)
    start = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1])) + np.random.default_rng(0).normal(0, 0.05, (count, 2))
    lengths = {i: dict(enumerate(row)) for i, row in enumerate(distances)}
    points = np.array(list(networkx.kamada_kawai_layout(graph, lengths, dict(enumerate(start))).values()))
    points *= np.where(points[0] > 0, -1, 1) * [1, -1]  # the first node goes top left
    return np.asarray(points / max(pdist(points).min(), 0.2 / np.sqrt(count)))


def positions_for(scene: Scene) -> Floats:
    if scene.layered:
        return _layered(scene)
    count = len(scene.vertices)
    if not scene.boxes:
        return _spread(count, [link[:2] for link in scene.links])
    # Lay the boxes out far enough apart to hold their members, which sit on a circle.
    groups = [members for _, members in scene.boxes]
    groups += [[k] for k in sorted(set(range(count)).difference(*groups))]
    home = {k: g for g, members in enumerate(groups) for k in members}
    radii = [0.5 / np.sin(np.pi / len(members)) if len(members) > 1 else 0 for members in groups]
    centres = (
        _spread(len(groups), [(home[link.first], home[link.second]) for link in scene.links])
        * 1.5
        * (2 * max(radii) + 1)
    )
    positions = np.zeros((count, 2))
    for members, radius, centre in zip(groups, radii, centres):
        outward = np.arctan2(*(centre - centres.mean(0))[::-1])
        angles = outward + np.pi * (2 * np.arange(len(members)) + 1) / len(members)
        positions[members] = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
    # Turn or mirror each ring so that its members face their neighbours.
    first, second = np.array([link[:2] for link in scene.links], int).reshape(-1, 2).T
    for members in 2 * groups:
        ring, trials = positions[members], []
        for seats in (np.roll(order, shift, 0) for order in (ring, ring[::-1]) for shift in range(len(ring))):
            positions[members] = seats
            trials.append((round(np.square(positions[first] - positions[second]).sum(), 6), seats))
        positions[members] = min(trials, key=lambda trial: trial[0])[1]
    return positions
