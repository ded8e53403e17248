"""A scene in Matplotlib. Import this only once Matplotlib is known to be there."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.collections import PatchCollection
from matplotlib.patches import Ellipse, FancyBboxPatch, Polygon, Rectangle
from matplotlib.transforms import Affine2D

from gaussgm.drawing.axes import axes
from gaussgm.drawing.geometry import ARROW, LINK_FONT, NODE_FONT, NOTE_FONT, Geometry
from gaussgm.drawing.marks import INK, MARK, NEUTRAL, PAPER, Scene, Vertex
from gaussgm.drawing.routes import trimmed
from gaussgm.drawing.shapes import Points

LARGEST_INCHES = 20
LARGEST_ZOOM = 1.25  # a small graph does not swell to fill large axes


class _Zoom(Artist):
    """Matplotlib sizes text and lines in points. This keeps them in proportion, however the axes are resized."""

    zorder = -np.inf

    def __init__(self, unit: float) -> None:
        super().__init__()
        self._unit = unit
        self.sizes: list[tuple[Callable[[Any], None], Any]] = []
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        self.apply()

    def apply(self) -> None:
        ax: Any = self.axes
        zoom = ax.bbox.width * 72 / ax.figure.dpi / abs(ax.viewLim.width) / self._unit
        for resize, size in self.sizes:
            resize(size * zoom)


def _outline(vertex: Vertex, centre: complex, radii: complex) -> Any:
    style: dict[str, Any] = {
        "facecolor": vertex.fill,
        "edgecolor": MARK if vertex.role in ("parent", "removed") else INK,
        "linewidth": {"parent": 3, "removed": 1.6}.get(vertex.role, 1),
        "linestyle": "--" if vertex.role == "removed" else "-",
    }
    if vertex.role == "factor":
        return Rectangle(((centre - radii).real, (centre - radii).imag), 2 * radii.real, 2 * radii.imag, **style)
    return Ellipse((centre.real, centre.imag), 2 * radii.real, 2 * radii.imag, **style)


def _frame(ax: Any, geometry: Geometry) -> Any:
    low, high = geometry.bounds()
    size, unit = np.array([(high - low).real, (high - low).imag]), np.array([geometry.unit.real, geometry.unit.imag])
    if ax is None:
        ax = axes(None, tuple(np.maximum(size / 72 * min(1, LARGEST_INCHES * 72 / size.max()), 1) + 0.1))
        ax.set_axis_off()
        ax.figure.get_layout_engine().execute(ax.figure)
    room = ax.get_position(original=True).size * ax.figure.bbox.size * 72 / ax.figure.dpi
    half = room / min((room / size).min(), LARGEST_ZOOM) / 2
    middle = np.array([(high + low).real, (high + low).imag]) / 2
    limits = np.column_stack([middle - half, middle + half]) / unit[:, None]
    limits += [[geometry.origin.real], [geometry.origin.imag]]
    ax.set(xlim=limits[0], ylim=limits[1], aspect=unit[1] / unit[0])
    ax.set_axis_off()
    return ax


def show(scene: Scene, geometry: Geometry, ax: Any) -> Any:
    """The data coordinates are those of the layout, or of the user's `pos`."""
    ax, unit, origin = _frame(ax, geometry), geometry.unit, geometry.origin
    in_points = Affine2D().scale(1 / unit.real, 1 / unit.imag).translate(origin.real, origin.imag) + ax.transData
    zoom = ax.add_artist(_Zoom(unit.real))

    def place(points: Points | complex) -> tuple[Any, Any]:
        return origin.real + points.real / unit.real, origin.imag + points.imag / unit.imag

    def write(text: str, centre: complex, font: float, **style: Any) -> None:
        style |= {"ha": "center", "va": "center_baseline" if "\n" not in text else "center", "parse_math": False}
        zoom.sizes.append((ax.text(*place(centre), text, in_layout=False, **style).set_fontsize, font))

    for centre, size in geometry.boxes:
        corner, look = centre - size, {"fill": False, "color": NEUTRAL, "transform": in_points}
        box = FancyBboxPatch((corner.real, corner.imag), 2 * size.real, 2 * size.imag, "round,pad=0,rounding_size=10")
        zoom.sizes.append((ax.add_patch(box).set_linewidth, 1))
        box.set(**look)
    shapes = list(map(_outline, scene.vertices, geometry.centres, geometry.radii))
    for link, path in zip(scene.links, geometry.paths):
        shaft = trimmed(path, ARROW * bool(link.to_first), ARROW * bool(link.to_second))
        look = {"color": link.colour, "linestyle": "--" if link.dashed else "-", "solid_capstyle": "butt", "zorder": 1}
        zoom.sizes.append((ax.plot(*place(shaft), **look)[0].set_linewidth, link.width))
        for tip, base in zip(path[[0, -1]], shaft[[0, -1]]):
            if abs(tip - base) > 1:
                head = np.array([tip, base + 0.45j * (tip - base), base - 0.45j * (tip - base)])
                shapes.append(Polygon(np.column_stack([head.real, head.imag]), color=link.colour, linewidth=0))
    if shapes:
        outlines = ax.add_collection(PatchCollection(shapes, match_original=True, transform=in_points, zorder=2), False)
        zoom.sizes.append((outlines.set_linewidth, np.array(outlines.get_linewidth())))
    for vertex, centre in zip(scene.vertices, geometry.centres):
        if vertex.text:
            write(vertex.text, centre, NODE_FONT, color=INK)
    for (kind, _), text, centre, _ in geometry.texts:
        if kind in ("note", "box"):
            write(text, centre, NOTE_FONT, color=NEUTRAL if kind == "box" else None)
        else:
            write(
                text, centre, LINK_FONT, color=INK, bbox={"boxstyle": "square,pad=0.1", "color": PAPER, "linewidth": 0}
            )
    zoom.apply()
    return ax
