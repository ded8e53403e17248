"""DOT text, and rendering it with Graphviz."""

import os
import re
import shutil
import subprocess
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import GaussGMError, ModelError
from gaussgm.drawing.layout import positions_for
from gaussgm.drawing.scene import INK, MARK, NEUTRAL, Scene, Vertex, scene_of
from gaussgm.files.atomic import replacing, suffix_of

if TYPE_CHECKING:
    import pydot

RENDERED, TEXT = (".svg", ".png", ".pdf"), (".dot", ".gv")
FONT = "Helvetica"
CURVED_EDGES = 200  # routing more than this around the nodes takes Graphviz minutes


def _quoted(text: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even inside quotes."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'


def _appearance(vertex: Vertex) -> dict[str, Any]:
    if vertex.role == "factor":
        return {
            "shape": "box",
            "fillcolor": INK,
            "fontcolor": "white",
            "fontsize": 9,
            "height": 0.2,
            "width": 0.2,
            "margin": 0.04,
        }
    marks: dict[str, dict[str, Any]] = {
        "parent": {"color": MARK, "penwidth": 3},
        "removed": {"color": MARK, "style": '"filled,dashed"', "penwidth": 1.6, "fillcolor": vertex.fill + "66"},
    }
    return {"fillcolor": vertex.fill, "shape": "circle" if len(vertex.text) <= 2 else "ellipse"} | marks.get(
        vertex.role, {}
    )


def _pinned(point: Floats) -> str:
    return f'"{point[0]:.3f},{point[1]:.3f}!"'


def _box(k: int, text: str, members: Floats, centre: Floats, margin: float) -> "pydot.Subgraph":
    """Graphviz fits a box tightly around pinned nodes, so two unseen corners give it a margin and room for its name."""
    import pydot

    right, above = members.mean(0) >= centre
    place: dict[str, Any] = {"labelloc": "t" if above else "b", "labeljust": "r" if right else "l"}
    box = pydot.Subgraph(f"cluster_{k}", label=_quoted(text), style="rounded", color=NEUTRAL, fontsize=11, **place)
    low, high = (
        members.min(0) - (margin, 0.35 if above else 0.5),
        members.max(0) + np.array([margin, 0.5 if above else 0.35]),
    )
    for name, corner in (("low", low), ("high", high)):
        box.add_node(pydot.Node(f"{name}{k}", pos=_pinned(corner), shape="point", style="invis", width=0, height=0))
    return box


def _dot(scene: Scene) -> "pydot.Dot":
    import pydot

    # Trees suit Graphviz's own layout. Graphs get the same places as in `plot`, as its layouts tangle the boxes.
    layout: dict[str, Any] = {"layout": "dot", "ordering": "out", "ranksep": 0.35, "nodesep": 0.2, "splines": "line"}
    spacing = max(0.8, 0.14 * scene.longest_text)
    inches = spacing * positions_for(scene)
    if not scene.layered:
        layout = {"layout": "neato", "splines": "true" if len(scene.links) <= CURVED_EDGES else "line"}
    dot = pydot.Dot("G", graph_type="graph", fontname=FONT, pad=0.1, outputorder="edgesfirst", **layout)
    dot.set_node_defaults(style="filled", color=INK, fontname=FONT, fontsize=13, width=0.45, height=0.45, margin=0.03)
    homes: dict[int, Any] = {}
    for k, (text, members) in enumerate(scene.boxes):
        dot.add_subgraph(box := _box(k, text, inches[members], inches.mean(0), max(0.35, 0.06 * scene.longest_text)))
        homes |= dict.fromkeys(members, box)
    # Names are ours, so that no label can be read as a port, a keyword or another node.
    for k, vertex in enumerate(scene.vertices):
        attributes = _appearance(vertex)
        if not scene.layered:
            attributes["pos"] = _pinned(inches[k])
        homes.get(k, dot).add_node(pydot.Node(f"n{k}", label=_quoted(vertex.text), **attributes))
    for link in scene.links:
        style = "dashed" if link.dashed else "solid"
        dot.add_edge(
            pydot.Edge(f"n{link.first}", f"n{link.second}", color=link.colour, penwidth=link.width, style=style)
        )
    return dot


def to_pydot(x: Any, *, clusters: Any = None, around: Any = None, hops: int = 2) -> "pydot.Dot":
    """A `pydot.Dot` for a graph, a factor graph, a computation tree or a pruning step. It needs no Graphviz.

    An edge is solid blue for a positive partial correlation, dashed red for a negative one and grey for a block of
    both, and is wider the stronger it is. Tree nodes have the label and colour of the node that they copy.

    Args:
        x: What to draw.
        clusters: Supernodes to draw as boxes, as for `clustering.merge`.
        around: Draw only the part of a model near this node.
        hops: How many edges away that part reaches.
    """
    return _dot(scene_of(x, clusters, around, hops))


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
        done = subprocess.run([program, f"-T{form}"], input=self.source.encode(), capture_output=True, check=False)
        complaint = done.stderr.decode(errors="replace").strip()
        if "neato" in complaint and re.search("not recognized|no layout engine", complaint):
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
    x: Any, path: str | os.PathLike[str] | None = None, *, clusters: Any = None, around: Any = None, hops: int = 2
) -> Drawing:
    """Render `to_pydot(x)` with Graphviz, for a notebook or to a .svg, .png or .pdf file. A .dot file gets the text."""
    drawing = Drawing(to_pydot(x, clusters=clusters, around=around, hops=hops).to_string())
    if path is None:
        drawing._repr_svg_()  # so that a missing Graphviz is reported here
        return drawing
    suffix = suffix_of(path, ".dot")
    if suffix not in RENDERED + TEXT:
        raise ModelError(f"{path}: expected a name that ends in {', '.join(RENDERED + TEXT)}")
    with replacing(path) as file:
        file.write(drawing.source.encode() if suffix in TEXT else drawing._render(suffix[1:]))
    return drawing
