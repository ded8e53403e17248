"""Lines that keep clear of the vertices that they do not join.

A vertex is an ellipse: a centre, and its half-width + 1j * half-height. All lengths are in points.
"""

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.drawing.layout import distance_to_lines
from gaussgm.drawing.shapes import Points

CLEARANCE = 5.0
STRIDE = 3.0  # between the points at which a line is tested
# How far the middle of an arc strays, as a share of its length, and how far its bulge leans towards one end.
BENDS = [
    (side * bend, lean) for lean in (0, 1, -1) for bend in (0.03, 0.06, 0.1, 0.15, 0.2, 0.26, 0.33) for side in (1, -1)
]
ARC_POINTS = 25


def _in_radii(offsets: Points, radii: Points) -> Points:
    """Offsets from the centres, in units in which each ellipse is the unit circle."""
    return offsets.real / radii.real + 1j * offsets.imag / radii.imag


def radius_towards(radii: Points, direction: Points) -> Floats:
    return np.asarray(1 / np.abs(_in_radii(np.exp(1j * np.angle(direction)), radii)))


def _arc(start: complex, stop: complex, bend: float, lean: float, count: int) -> Points:
    t = np.linspace(0, 1, count)
    return np.asarray(start + (stop - start) * (t + 4j * bend * t * (1 - t) * (1 + lean * (2 * t - 1))))


def _skirting(line: Points, centres: Points, radii: Points) -> Points:
    """A straight line, pushed aside to the rim of each ellipse in its way. That is safe, as ellipses do not overlap."""
    normal = 1j * np.exp(1j * np.angle(line[-1] - line[0]))
    moved = line.copy()
    for centre, radius in zip(centres, radii):
        aside = normal if ((line[0] - centre) * normal.conj()).real >= 0 else -normal
        p, d = _in_radii(line - centre, radius), _in_radii(np.array(aside), radius)
        inside = np.abs(p) < 1
        # Solve |p + s d| = 1 for s > 0.
        a, b, c = np.abs(d) ** 2, (p[inside] * d.conj()).real, np.abs(p[inside]) ** 2 - 1
        moved[inside] = line[inside] + aside * (np.sqrt(b * b - a * c) - b) / a
    bent = np.convolve(moved != line, [1, 1, 1], "same") > 0
    bent[[0, -1]] = True
    return np.asarray(moved[bent])


def route(first: int, second: int, centres: Points, radii: Points) -> Points:
    """From centre to centre: straight if that is clear, or else the flattest clear arc, or else with detours."""
    start, stop = centres[first], centres[second]
    middle, length = centres.mean(), abs(stop - start)
    radii = np.delete(radii, [first, second]) + CLEARANCE * (1 + 1j)
    centres, reach = np.delete(centres, [first, second]), np.maximum(radii.real, radii.imag)
    away = distance_to_lines(centres, np.array([start]), np.array([stop]))[:, 0] - reach
    count, near = int(length / STRIDE) + 3, away < 0
    # Of two arcs that are equally flat, the one that bows away from the crowd is tried first.
    outward = 1 if ((start - middle) * np.conj(1j * (stop - start))).real >= 0 else -1
    for bend, lean in [(0, 0), *BENDS]:
        close = away < abs(bend) * (1 + abs(lean) / 4) * length
        arc = _arc(start, stop, outward * bend, lean, count if close.any() else 2)
        if (np.abs(_in_radii(arc[:, None] - centres[close], radii[close])) >= 1).all():
            return _arc(start, stop, outward * bend, lean, ARC_POINTS if bend else 2)
    return _skirting(_arc(start, stop, 0, 0, count), centres[near], radii[near])


def lengths_along(path: Points) -> Floats:
    return np.append(0, np.abs(np.diff(path)).cumsum())


def points_at(path: Points, lengths: Floats) -> Points:
    return np.asarray(np.interp(lengths, lengths_along(path), path))


def trimmed(path: Points, first: float, last: float) -> Points:
    """Less these lengths at its two ends."""
    along = lengths_along(path)
    first, last = min(first, along[-1] / 2), max(along[-1] - last, along[-1] / 2)
    return points_at(path, np.concatenate([[first], along[(first < along) & (along < last)], [last]]))
