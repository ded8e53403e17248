"""A scene at its true size: how large each vertex is, how each line runs, and where each text goes.

Every back end draws just this, so their pictures agree. Lengths are in points, places are complex numbers, and the size
of anything is its half-width + 1j * half-height.
"""

import unicodedata
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.types import Values
from gaussgm.drawing import layout, routes
from gaussgm.drawing.marks import Link, Scene, Vertex
from gaussgm.drawing.shapes import Points

NODE_FONT, NOTE_FONT, LINK_FONT = 13, 11, 10
NODE_RADIUS, FACTOR_RADIUS, ARROW = 15.0, 7.0, 8.0
GAP, LINK_GAP, BOX_MARGIN = 12.0, 26.0, 8.0  # between any two vertices, between two that are joined, and inside a box
NOTE_GAP = 14.0  # between a vertex and another's note
# A picture whose texts collide is spread out, a few times. One with many texts is read by zooming, and is left alone.
SPREAD, ATTEMPTS, FEW_TEXTS = 1.12, 7, 150
# Up, down, right and left; then the corners.
SIDES = np.array([1j, -1j, 1, -1, 1 + 1j, -1 + 1j, 1 - 1j, -1 - 1j])


class Text(NamedTuple):
    owner: tuple[str, int]  # such as ("note", vertex), ("box", box) or ("to_first", link)
    text: str
    centre: complex
    size: complex


class Geometry(NamedTuple):
    unit: complex  # the points in one unit of the layout, across and up
    centres: Points
    radii: Points
    paths: list[Points]  # from rim to rim
    boxes: list[tuple[complex, complex]]  # the centre and size of each
    texts: list[Text]
    origin: complex = 0  # the place in the layout that lengths are measured from

    def bounds(self) -> tuple[complex, complex]:
        """The lower left and upper right corners."""
        others = [*self.boxes, *((text.centre, text.size) for text in self.texts)]
        centres, sizes = np.array([*zip(self.centres, self.radii), *others] or [(0, 0)], complex).T
        centre, size = enclosing(np.concatenate([centres - sizes, centres + sizes, *self.paths]))
        return centre - size - 4 - 4j, centre + size + 4 + 4j


def stretched(points: Points, by: complex) -> Points:
    return points.real * by.real + 1j * points.imag * by.imag


def enclosing(points: Points) -> tuple[complex, complex]:
    low, high = (complex(end(points.real), end(points.imag)) for end in (np.min, np.max))
    return (low + high) / 2, (high - low) / 2


def text_size(text: str, font: float) -> complex:
    """A little generous for the usual sans-serif fonts. Measuring would need the font, which is the back end's."""

    def ems(letter: str) -> float:
        if letter in "mwMW@%" or unicodedata.east_asian_width(letter) in "WF":
            return 1.0
        return 0.36 if letter in "iljtfr.,:;'()[]|! " else 0.8 if letter in "±\u2212+=<>" or letter.isupper() else 0.64

    lines = text.split("\n")
    return complex(max(sum(map(ems, line)) for line in lines) * font + 3, 1.2 * font * len(lines) + 2) / 2


def _radii(vertex: Vertex) -> complex:
    if vertex.role == "factor":
        return FACTOR_RADIUS * (1 + 1j)
    size = text_size(vertex.text, NODE_FONT)
    return complex(max(NODE_RADIUS, 1.12 * size.real + 2), max(NODE_RADIUS, 1.35 * size.imag))


def _link_texts(link: Link) -> dict[str, str]:
    return {kind: text for kind in ("to_first", "to_second", "text") if (text := getattr(link, kind))}


def _length_for(link: Link, direction: complex) -> float:
    """What a link needs between the rims, for its texts to lie along it."""
    sizes = np.array([text_size(text, LINK_FONT) for text in _link_texts(link).values()], complex)
    arrows = bool(link.to_first) + bool(link.to_second)
    return LINK_GAP + arrows * ARROW + float(2.4 * routes.radius_towards(sizes, np.array(direction)).sum())


def _unit(scene: Scene, points: Points, radii: Points) -> complex:
    """The least at which vertices keep apart, and each link has room for its texts."""
    gaps = points[:, None] - points
    reach = routes.radius_towards(radii[:, None], gaps)
    home = np.full(len(points), -1)
    for k, (_, members) in enumerate(scene.boxes):
        home[members] = k
    needed = reach + reach.T + GAP + 2.5 * BOX_MARGIN * (home[:, None] != home)
    if scene.layered:
        across = 2 * radii.real.max() + GAP
        longest = max((_length_for(link, 1j) for link in scene.links), default=0)
        widest_fan = np.abs(np.diff(points[scene.ends]).real).max(initial=0) * across
        return complex(across, max(2 * radii.imag.max() + longest, widest_fan / 3))
    crowding = 8 * np.clip(2 * len(scene.links) / max(len(points), 1) - 2.5, 0, 6)  # lines that cross need room
    for link in scene.links:
        i, j = link[:2]
        needed[i, j] = max(needed[i, j], reach[i, j] + reach[j, i] + _length_for(link, gaps[i, j]) + crowding)
    # Vertices that a user put almost in one place overlap, rather than make all the others tiny.
    apart = np.maximum(np.abs(gaps), layout.spacing(points) / 4)
    return float((needed / apart)[gaps != 0].max(initial=1 / layout.spacing(points))) * (1 + 1j)


class _Page:
    """What is already drawn, as rectangles, so that each text can take the emptiest place."""

    def __init__(self, centres: Points, radii: Points, lines: list[Points]) -> None:
        dots = [routes.points_at(line, np.arange(0, routes.lengths_along(line)[-1], 5)) for line in lines]
        self._line = np.repeat(np.arange(-1, len(dots)), [len(centres), *map(len, dots)])
        self._centres = np.concatenate([centres, *dots])
        self._sizes = np.append(0.9 * radii, np.full(len(self._line) - len(radii), 1.5 + 1.5j))
        self._vertices = len(centres)
        self.texts: list[Text] = []
        self.clashes = 0.0

    def write(self, owner: tuple[str, int], text: str, size: complex, trials: Points, line: int = -2) -> None:
        """At the first of the best `trials`. A text may cover its own `line`."""
        (middle, extent), taken = enclosing(trials), self._sizes.copy()
        if owner[0] == "note":  # it must be plain whose note this is
            taken[: self._vertices] += NOTE_GAP * (1 + 1j) * (np.arange(self._vertices) != owner[1])
        near = (np.abs(self._centres - middle) < abs(extent + size) + np.abs(taken)) & (self._line != line)
        offsets, sizes = trials[:, None] - self._centres[near], taken[near] + size
        depth = np.minimum(sizes.real - np.abs(offsets.real), sizes.imag - np.abs(offsets.imag)).clip(0)
        harm: Floats = depth @ np.where(self._line[near] < 0, 10, 1)
        best = int(np.argmin(harm))
        self.clashes += harm[best]
        self.texts.append(Text(owner, text, trials[best], size))
        self._centres, self._sizes = np.append(self._centres, trials[best]), np.append(self._sizes, size)
        self._line = np.append(self._line, -1)

    def write_on(self, owner: tuple[str, int], text: str, path: Points) -> None:
        """A message goes as near as it can to the arrowhead that delivers it, and any other text near the middle."""
        size, length = text_size(text, LINK_FONT), routes.lengths_along(path)[-1]
        if owner[0] == "text":
            along = length * np.array([0.5, 0.42, 0.58, 0.34, 0.66, 0.26, 0.74, 0.18, 0.82])
        else:
            path = path[::-1] if owner[0] == "to_second" else path
            clear = ARROW + 3 + 1.2 * float(routes.radius_towards(np.array(size), path[1] - path[0]))
            along = np.linspace(clear, max(clear, 0.42 * length), 8)
        self.write(owner, text, size, routes.points_at(path, along), owner[1])

    def write_beside(self, owner: tuple[str, int], text: str, centre: complex, radii: complex, sides: Points) -> None:
        size = text_size(text, NOTE_FONT)
        corner = np.where(sides.real * sides.imag, 0.75, 1)
        touching = centre + stretched(sides, size + 2 + 2j) + corner * stretched(sides, radii)
        self.write(owner, text, size, np.append(touching, touching + (BOX_MARGIN + 2) * sides * (corner == 1)))


def _draw_in(scene: Scene, centres: Points, radii: Points) -> None:
    """Where long texts have spread a picture out, a factor of one variable need not hang so far from it."""
    scopes = scene.scopes()
    for link in (link for link in scene.links if len(scopes.get(link.second, ())) == 1):
        gap, ends = centres[link.second] - centres[link.first], list(link[:2])
        length = routes.radius_towards(radii[ends], gap).sum() + _length_for(link, gap) + 2 * GAP
        nearer = centres[link.first] + gap * length / max(abs(gap), length)
        if (np.delete(np.abs(centres - nearer) - np.abs(radii), ends) > 2 * GAP + FACTOR_RADIUS).all():
            centres[link.second] = nearer


def _write_links(page: _Page, scene: Scene, geometry: Geometry) -> None:
    for k, link in enumerate(scene.links):
        for kind, text in _link_texts(link).items():
            page.write_on((kind, k), text, geometry.paths[k])


def _write_notes(page: _Page, scene: Scene, geometry: Geometry) -> None:
    centres, radii, boxes = geometry.centres, geometry.radii, geometry.boxes
    for k, ((text, _), (centre, size)) in enumerate(zip(scene.boxes, boxes)):
        page.write_beside(("box", k), text, centre, size + 1 + 1j, SIDES[[3, 0, 2, 1, 5, 4, 7, 6]])
    middle = centres.real.sum() / max(len(centres), 1)
    hanging = {factor: scope[0] for factor, scope in scene.scopes().items() if len(scope) == 1}
    for k, vertex in enumerate(scene.vertices):
        if vertex.note:
            outward = centres[k] - centres[hanging.get(k, k)]
            sides = SIDES if centres[k].real >= middle else -SIDES.conj()  # the outer side before the inner
            sides = sides[np.argsort(-(sides / np.abs(sides) * outward.conjugate()).real.round(), kind="stable")]
            page.write_beside(("note", k), vertex.note, centres[k], radii[k], sides)


def _at_scale(scene: Scene, points: Points, radii: Points, unit: complex, *, given: bool) -> tuple[Geometry, int]:
    centres, paths = stretched(points, unit), []
    if not given:
        _draw_in(scene, centres, radii)
    for first, second in scene.ends.tolist():
        path = routes.route(first, second, centres, radii)
        rims = routes.radius_towards(radii[[first, second]], path[[1, -2]] - path[[0, -1]])
        paths.append(routes.trimmed(path, *rims))
    boxes = []
    for _, members in scene.boxes:
        centre, size = enclosing(np.append(centres[members] - radii[members], centres[members] + radii[members]))
        boxes.append((centre, size + BOX_MARGIN * (1 + 1j)))
    frames = [centre + stretched(np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j, 1 + 1j]), size) for centre, size in boxes]
    bare, pages = Geometry(unit, centres, radii, paths, boxes, []), list[_Page]()
    # Whichever texts go first get the best places.
    for order in ((_write_links, _write_notes), (_write_notes, _write_links)):
        pages.append(page := _Page(centres, radii, paths + frames))
        for write in order:
            write(page, scene, bare)
        if not page.clashes or len(page.texts) > FEW_TEXTS:
            break
    page = min(pages, key=lambda page: page.clashes)
    return bare._replace(texts=sorted(page.texts, key=lambda text: text.owner[0] in ("box", "note"))), round(
        page.clashes
    )


def geometry_of(scene: Scene, pos: Values | None = None, *, slack: float = 1) -> Geometry:
    """`slack` spreads it out, for a back end whose marks take more room than their texts."""
    scene = Scene(scene.vertices, scene.links, scene.boxes, scene.layered and pos is None)
    points, radii = layout.positions_for(scene, pos), np.array(list(map(_radii, scene.vertices)), complex)
    origin = points[0] if len(points) else 0
    points = points - origin
    unit, trials = slack * _unit(scene, points, radii), []
    for attempt in range(ATTEMPTS):
        geometry, clashes = _at_scale(scene, points, radii, unit * SPREAD**attempt, given=pos is not None)
        trials.append((clashes, attempt, geometry))
        if not clashes or len(geometry.texts) + len(scene.links) > FEW_TEXTS:
            break
    return min(trials)[2]._replace(origin=origin)
