"""Where each vertex of a scene goes, as a complex number. Neighbouring nodes end up about one unit apart."""

from itertools import combinations
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ModelError
from gaussgm.core.types import Values
from gaussgm.drawing import shapes
from gaussgm.drawing.marks import WIDE, Scene, Vertex
from gaussgm.drawing.shapes import Points

# Down, left, up and right; then the diagonals; then those between.
DIRECTIONS = -1j * np.exp(-2j * np.pi / 16 * np.array([0, 4, 8, 12, 2, 6, 10, 14, 1, 3, 5, 7, 9, 11, 13, 15]))
# In units of the distance between nodes: the room that a factor wants from other vertices, and from lines.
FACTOR_ROOM, LINE_ROOM, BOX_ROOM = 0.27, 0.15, 0.6


def _layered(scene: Scene) -> Points:
    """Each subtree gets its own span of columns, with its root over the middle."""
    count = len(scene.vertices)
    leaves, free, points = np.zeros(count), np.zeros(count), np.zeros(count, complex)
    for link in reversed(scene.links):
        leaves[link.second] = max(leaves[link.second], 1)
        leaves[link.first] += leaves[link.second]
    points[0] = leaves[0] / 2
    for link in scene.links:
        free[link.second] = free[link.first]
        points[link.second] = complex(free[link.first] + leaves[link.second] / 2, points[link.first].imag - 1)
        free[link.first] += leaves[link.second]
    return points


def _boxes_are_apart(points: Points, groups: list[list[int]]) -> bool:
    places = np.column_stack([points.real, points.imag])
    low, high = (np.array([end(places[members], 0) for members in groups]) for end in (np.min, np.max))
    gaps = np.maximum(low[:, None] - high, low - high[:, None]).max(2)
    return bool((gaps[~np.eye(len(groups), dtype=bool)] >= BOX_ROOM).all())


def _in_rings(count: int, pairs: Ints, groups: list[list[int]]) -> Points:
    """Each group on a circle of its own."""
    home, points = np.zeros(count, np.int64), np.zeros(count, complex)
    for k, members in enumerate(groups):
        home[members] = k
    rings = [shapes.ring(len(members)) for members in groups]
    centres = shapes.natural(len(groups), home[pairs]) * 1.5 * (2 * max(abs(ring[0]) for ring in rings) + 1)
    for members, ring, centre in zip(groups, rings, centres):
        outward = np.exp(1j * np.angle(centre - centres.mean()))
        points[members] = centre - 1j * outward * ring
    # Turn or mirror each ring so that its members face their neighbours.
    for members in 2 * groups:
        ring, trials = points[members], []
        for seats in (np.roll(order, shift) for order in (ring, ring[::-1]) for shift in range(len(ring))):
            points[members] = seats
            trials.append((round(np.square(np.abs(np.diff(points[pairs]))).sum(), 6), seats))
        points[members] = min(trials, key=lambda trial: trial[0])[1]
    return points


def _nodes(scene: Scene) -> Points:
    count, scopes = scene.node_count, scene.scopes()
    cliques = [pair for scope in scopes.values() if len(scope) <= WIDE for pair in combinations(scope, 2)]
    pairs = np.array([*scene.ends[scene.ends[:, 1] < count], *cliques], np.int64).reshape(-1, 2)
    points = shapes.natural(count, pairs)
    groups = [members for _, members in scene.boxes]
    groups += [[k] for k in sorted(set(range(count)).difference(*groups))]
    return points if not scene.boxes or _boxes_are_apart(points, groups) else _in_rings(count, pairs, groups)


def spacing(points: Points) -> float:
    """The usual distance from a point to the nearest other."""
    gaps = np.abs(points[:, None] - points)
    nearest = np.where(gaps > 0, gaps, np.inf).min(1, initial=np.inf)
    return float(np.median(nearest)) if np.isfinite(nearest).any() else 1.0


def distance_to_lines(points: Points, starts: Points, stops: Points) -> Floats:
    """From each point to each segment."""
    offsets, spans = points[:, None] - starts, stops - starts
    along = (offsets * spans.conj()).real / np.maximum(np.abs(spans) ** 2, np.finfo(float).tiny)
    return np.asarray(np.abs(offsets - along.clip(0, 1) * spans))


def _place_factors(scene: Scene, points: Points) -> None:
    """Each factor that has no place goes amid its variables, or hangs from its only one, or stands above them all."""
    scopes, ends, step = scene.scopes(), scene.ends, spacing(points[: scene.node_count])

    def room(trials: Points) -> Floats:
        """Up to 1, which is enough."""
        lines = points[ends[~np.isnan(points[ends[:, 1]])]]
        to_vertices = np.abs(trials[:, None] - points[~np.isnan(points)]).min(1, initial=np.inf) / FACTOR_ROOM
        to_lines = distance_to_lines(trials, *lines.T).min(1, initial=np.inf) / LINE_ROOM
        return np.asarray(np.minimum(np.minimum(to_vertices, to_lines) / step, 1))

    def settle(factor: int, centre: complex, radii: list[float], directions: Points) -> None:
        trials = centre + step * np.outer(radii, directions).ravel()
        points[factor] = trials[np.argmax(room(trials))]

    waiting = [factor for factor in scopes if np.isnan(points[factor])]
    for factor in sorted(waiting, key=lambda factor: len(scopes[factor])):
        if 1 < len(scopes[factor]) <= WIDE:
            own = points[scopes[factor]]
            sideways = DIRECTIONS * np.exp(1j * np.angle(own[1] - own[0]))
            settle(factor, own.mean(), [0, 0.3, 0.6, 0.9, 1.2, 1.6, 2], sideways)
    hanging = [factor for factor in waiting if len(scopes[factor]) == 1]
    holders = points[[scopes[factor][0] for factor in hanging]]
    usual = max(DIRECTIONS, key=lambda direction: room(holders + 0.42 * step * direction).sum())
    for factor, holder in zip(hanging[::-1], holders[::-1]):  # measurements mostly come after priors, and go below
        settle(factor, holder, [0.42, 0.7, 1, 1.4], np.append(usual, DIRECTIONS))
    top = points[~np.isnan(points)].imag.max(initial=0)
    for factor in waiting:
        if np.isnan(points[factor]):
            across = points[scopes[factor] or [0]].real if scene.node_count else np.zeros(1)
            height = top + max(0.6 * step, np.ptp(across) / 4)
            settle(factor, complex(across.mean(), height), list(np.arange(len(waiting)) * 0.6), np.array([1, -1, 1j]))


def _given(vertex: Vertex, pos: Any) -> complex:
    if vertex.members and all(member in pos for member in vertex.members):
        return complex(np.mean([_given(Vertex(member, ""), pos) for member in vertex.members]))
    if vertex.label in pos:
        return complex(*checks.as_vector(pos[vertex.label], f"pos[{vertex.label!r}]", 2))
    if vertex.role != "factor":
        raise ModelError(f"pos has no place for {vertex.label!r}; expected an (x, y) for every node")
    return complex(np.nan)


def positions_for(scene: Scene, pos: Values | None = None) -> Points:
    if pos is not None and not hasattr(pos, "keys"):
        raise ModelError(f"pos is a {type(pos).__name__}; expected a dict from labels to (x, y)")
    if pos is not None:
        points = np.array([_given(vertex, pos) for vertex in scene.vertices], complex)
    elif scene.layered:
        return _layered(scene)
    else:
        points = np.append(_nodes(scene), np.full(len(scene.vertices) - scene.node_count, np.nan))
    if np.isnan(points).any():
        _place_factors(scene, points)
    return points
