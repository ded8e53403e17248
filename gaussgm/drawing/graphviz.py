"""DOT text, and rendering it with Graphviz."""

import html
import re
import shutil
import subprocess
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussgm.core.errors import GaussGMError, ModelError
from gaussgm.core.types import Clusters, FilePath, Label, Values
from gaussgm.drawing.geometry import ARROW, LINK_FONT, NODE_FONT, NOTE_FONT, Geometry, geometry_of
from gaussgm.drawing.marks import INK, MARK, NEUTRAL, Link, Scene, Vertex
from gaussgm.drawing.options import Colors, Drawable, EdgeLabels, scene_of
from gaussgm.drawing.routes import trimmed
from gaussgm.drawing.shapes import Points
from gaussgm.files.atomic import replacing, suffix_of

if TYPE_CHECKING:
    import pydot

RENDERED, TEXT = (".svg", ".png", ".pdf"), (".dot", ".gv")
FONT = "Helvetica"
# For each kind of text: the attribute that holds it, and the one that places it.
TEXT_ATTRIBUTES = {
    "note": ("xlabel", "xlp"),
    "box": ("label", "lp"),
    "text": ("label", "lp"),
    "to_first": ("taillabel", "tail_lp"),
    "to_second": ("headlabel", "head_lp"),
}
MARKS: dict[str, dict[str, Any]] = {
    "parent": {"color": MARK, "penwidth": 3},
    "removed": {"color": MARK, "style": '"filled,dashed"', "penwidth": 1.6},
    "factor": {"shape": "box", "fontsize": NOTE_FONT},
}


def _quoted(text: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even inside quotes."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n") + '"'


def _as_html(text: str) -> str:
    return html.escape(text).replace("\\", "\\\\").replace("\n", "<br/>")


def _written(kind: str, text: str) -> str:
    """Only an HTML label can be smaller than its node's, or hide the line behind it."""
    if kind == "box":
        return _quoted(text)
    if kind == "note":
        return f'<<font point-size="{NOTE_FONT}">{_as_html(text)}</font>>'
    cell = f"<tr><td>{_as_html(text)}</td></tr>"
    return f'<<table border="0" cellpadding="0" cellspacing="0" bgcolor="white">{cell}</table>>'


def _point(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"


def _spline(link: Link, path: Points) -> str:
    """The tips of any arrowheads, then each segment as a cubic."""
    shaft = trimmed(path, ARROW * bool(link.to_first), ARROW * bool(link.to_second))
    tips = [f"s,{_point(path[0])}"] * bool(link.to_first) + [f"e,{_point(path[-1])}"] * bool(link.to_second)
    controls = np.interp(np.arange(3 * len(shaft) - 2) / 3, np.arange(len(shaft)), shaft)
    return f'"{" ".join([*tips, *map(_point, controls)])}"'


def _node(k: int, vertex: Vertex, radii: complex, **place: Any) -> "pydot.Node":
    import pydot

    look: Any = {"label": _quoted(vertex.text), "fillcolor": _quoted(vertex.fill)} | MARKS.get(vertex.role, {})
    # Names are ours, so that no label can be read as a port, a keyword or another node.
    return pydot.Node(f"n{k}", width=round(radii.real / 36, 3), height=round(radii.imag / 36, 3), **look, **place)


def _edge(link: Link, **place: Any) -> "pydot.Edge":
    import pydot

    look: dict[str, Any] = {"color": link.colour, "penwidth": link.width, "style": "dashed" if link.dashed else "solid"}
    if link.to_first or link.to_second:
        look |= {"dir": "both" if link.to_first and link.to_second else "back" if link.to_first else "forward"}
    return pydot.Edge(f"n{link.first}", f"n{link.second}", **look, **place)


def _canvas(**layout: Any) -> "pydot.Dot":
    import pydot

    dot = pydot.Dot("G", graph_type="graph", fontname=FONT, outputorder="edgesfirst", **layout)
    dot.set_node_defaults(style="filled", color=INK, fontname=FONT, fontsize=NODE_FONT, fixedsize="true")
    dot.set_edge_defaults(fontname=FONT, fontsize=LINK_FONT, arrowsize=0.7)
    return dot


def _in_layers(scene: Scene, geometry: Geometry) -> "pydot.Dot":
    """A tree suits Graphviz's own layout."""
    dot = _canvas(layout="dot", pad=0.1, ordering="out", ranksep=0.35, nodesep=0.2, splines="true")
    for k, (vertex, radii) in enumerate(zip(scene.vertices, geometry.radii)):
        dot.add_node(_node(k, vertex, radii))
    for link in scene.links:
        dot.add_edge(_edge(link, **{"label": _quoted(f" {link.text}")} if link.text else {}))
    return dot


def _pinned(scene: Scene, geometry: Geometry) -> "pydot.Dot":
    """The layout "nop2" is neato with everything left where it is given."""
    import pydot

    def rectangle(low: complex, high: complex) -> str:
        return f'"{_point(low)},{_point(high)}"'

    texts: dict[tuple[str, int], dict[str, str]] = {}
    for (kind, k), text, centre, _ in geometry.texts:
        (holder, placer), beside = TEXT_ATTRIBUTES[kind], kind in ("note", "box")
        texts.setdefault((kind if beside else "link", k), {}).update(
            {holder: _written(kind, text), placer: f'"{_point(centre)}"'}
        )
    # Graphviz leaves no room for a name outside its box.
    pad = max([4.0, *(2 * text.size.real + 8 for text in geometry.texts if text.owner[0] == "box")]) / 72
    dot, homes = _canvas(layout="nop2", pad=round(pad, 2)), dict[int, Any]()
    for k, ((_, members), (centre, size)) in enumerate(zip(scene.boxes, geometry.boxes)):
        look: Any = {"style": "rounded", "color": NEUTRAL, "fontcolor": NEUTRAL, "fontsize": NOTE_FONT} | texts[
            "box", k
        ]
        dot.add_subgraph(box := pydot.Subgraph(f"cluster_{k}", bb=rectangle(centre - size, centre + size), **look))
        homes |= dict.fromkeys(members, box)
    for k, (vertex, centre, radii) in enumerate(zip(scene.vertices, geometry.centres, geometry.radii)):
        homes.get(k, dot).add_node(_node(k, vertex, radii, pos=f'"{_point(centre)}"', **texts.get(("note", k), {})))
    for k, (link, path) in enumerate(zip(scene.links, geometry.paths)):
        dot.add_edge(_edge(link, pos=_spline(link, path), **texts.get(("link", k), {})))
    return dot


def to_pydot(
    x: Drawable,
    *,
    clusters: Clusters | None = None,
    around: Label = None,
    hops: int = 2,
    pos: Values | None = None,
    edge_labels: EdgeLabels = None,
    colors: Colors = None,
) -> "pydot.Dot":
    """A picture of a graph, a factor graph, an engine's result, a computation tree or a pruning step.

    An edge is solid blue for a positive partial correlation, dashed red for a negative one and grey for a block of
    both, and is wider the stronger it is. A factor is a square, hollow if it is exact. Tree nodes have the label and
    colour of the node that they copy. A result has each mean ± standard deviation beside its node, and each message of
    belief propagation behind the arrowhead that delivers it.

    Args:
        x: What to draw.
        clusters: Supernodes to draw as boxes, as for `clustering.merge`.
        around: Draw only the part of a model near this node.
        hops: How many edges away that part reaches.
        pos: An (x, y) for each node, in any units, and for any of the factors. By default, the graph's natural shape.
        edge_labels: True or "correlation" for partial correlations; "J" for the entries of J; or a dict from pairs of
            labels to text. On a factor graph, True gives each variable's coefficient. Any of these, or False, takes the
            place of a result's messages.
        colors: A dict from labels to colours; or a computation tree, for the colours that it has.

    Returns:
        A `pydot.Dot`. Making it needs no Graphviz.
    """
    scene = scene_of(x, clusters, around, hops, edge_labels, colors)
    return (_in_layers if scene.layered and pos is None else _pinned)(scene, geometry_of(scene, pos))


class Drawing:
    """The result of `draw`. A notebook shows it."""

    def __init__(self, source: str) -> None:
        self.source = source

    def _render(self, form: str) -> bytes:
        program = shutil.which("dot")
        if program is None:
            raise GaussGMError(
                "drawing needs Graphviz: `apt install graphviz`, `brew install graphviz` or `winget install graphviz`. "
                "A .dot file, to_pydot and gaussgm.plot work without it"
            )
        done = subprocess.run(
            [program, f"-T{form}", *["-Gdpi=192"] * (form == "png")],
            input=self.source.encode(),
            capture_output=True,
            check=False,
        )
        complaint = done.stderr.decode(errors="replace").strip()
        if re.search("Layout type.*not recognized|no layout engine", complaint):
            raise GaussGMError(
                "this Graphviz lacks its neato layout, which some systems ship apart: on Ubuntu, "
                "`apt install libgvplugin-neato-layout8`. A .dot file, to_pydot and gaussgm.plot work without it"
            )
        if done.returncode:
            raise GaussGMError(f"Graphviz failed: {complaint}")
        return done.stdout

    def _repr_svg_(self) -> str:
        return self._render("svg").decode()

    def __repr__(self) -> str:
        return "<Drawing: a notebook shows it; elsewhere, give draw() a path>"


def draw(
    x: Drawable,
    path: FilePath | None = None,
    *,
    clusters: Clusters | None = None,
    around: Label = None,
    hops: int = 2,
    pos: Values | None = None,
    edge_labels: EdgeLabels = None,
    colors: Colors = None,
) -> Drawing:
    """Render `to_pydot(x, ...)` with Graphviz, for a notebook or to .svg, .png or .pdf. A .dot file gets the text.

    Returns:
        The picture, which a notebook shows. Its `source` is the DOT text.
    """
    dot = to_pydot(x, clusters=clusters, around=around, hops=hops, pos=pos, edge_labels=edge_labels, colors=colors)
    drawing = Drawing(dot.to_string())
    if path is None:
        drawing._repr_svg_()  # so that a missing Graphviz is reported here
        return drawing
    suffix = suffix_of(path, ".dot")
    if suffix not in RENDERED + TEXT:
        raise ModelError(f"{path}: expected a name that ends in {', '.join(RENDERED + TEXT)}")
    with replacing(path) as file:
        file.write(drawing.source.encode() if suffix in TEXT else drawing._render(suffix[1:]))
    return drawing
