"""What a picture shows, apart from where things go. Graphviz and Matplotlib both draw from this."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.analysis.pruning import PruningStep
from gaussgm.analysis.unrolling import ComputationTree
from gaussgm.clustering.partition import Partition
from gaussgm.core import checks, display
from gaussgm.core.arrays import Ints, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.models.factor_graph import FactorGraph
from gaussgm.models.information import Information, snapshot
from gaussgm.sparse import forests, patterns

MAX_NODES, MAX_EDGES = 400, 1500

FILLS = ["#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#ffed8a", "#8dd3c7", "#fccde5", "#d9c7a8", "#c5cfff"]
PLAIN, INK, POSITIVE, NEGATIVE, NEUTRAL, MARK = "#e8eef4", "#222222", "#2166ac", "#d6604d", "#666666", "#c00000"


class Vertex(NamedTuple):
    label: Hashable
    text: str
    fill: str = PLAIN
    role: str = "node"  # or "factor", "parent" or "removed"


class Link(NamedTuple):
    first: int
    second: int
    colour: str = NEUTRAL
    width: float = 1.2

    @property
    def dashed(self) -> bool:
        """So that the sign shows without colour too."""
        return self.colour == NEGATIVE


@dataclass
class Scene:
    vertices: list[Vertex]
    links: list[Link]
    boxes: list[tuple[str, list[int]]] = field(default_factory=list)
    layered: bool = False  # a tree: each link runs from a parent to a child

    @property
    def longest_text(self) -> float:
        """In characters of a node's size. A factor's are smaller, and its neighbours' texts are short."""
        return max((len(vertex.text) * (0.4 if vertex.role == "factor" else 1) for vertex in self.vertices), default=1)


def _texts(labels: Any) -> list[str]:
    return [display.printable(text) for text in display.label_texts(labels)]


def _require_readable(nodes: int, edges: int, remedy: str) -> None:
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise ModelError(
            f"{display.counted(nodes, 'node')} and {display.counted(edges, 'edge')} are too many to read; "
            f"the limits are {MAX_NODES} and {MAX_EDGES:,}. {remedy}"
        )


_DRAW_PART = "Draw part of it, with around=label and hops="


def _links(model: Information) -> list[Link]:
    """Width shows the partial correlation's size. Colour shows its sign, if all within the edge's block agree."""
    nodes, edges = model.nodes, model.edge_blocks
    strengths: Sparse = sparse.triu(model.edge_strengths(), format="coo")
    above, below = (
        patterns.sum_blocks(edges, 1.0 * side, nodes.offsets, nodes.owner) for side in (edges.data < 0, edges.data > 0)
    )
    positive, negative = (patterns.look_up(side, strengths.row, strengths.col) >= 0 for side in (above, below))
    colours = np.where(positive & negative, NEUTRAL, np.where(positive, POSITIVE, NEGATIVE)).tolist()
    widths = (0.6 + 4 * np.minimum(strengths.data, 1)).round(2).tolist()
    return list(map(Link, strengths.row.tolist(), strengths.col.tolist(), colours, widths))


def _nearby(model: Information, around: Any, hops: int) -> Ints:
    if around is None:
        return np.arange(len(model.nodes))
    distance = forests.breadth_first(model.adjacency, np.array([model.nodes.position(around)]))[1]
    return np.flatnonzero((distance >= 0) & (distance <= checks.as_count(hops, "hops")))


def _factor_scene(graph: FactorGraph, shown: Ints, vertices: list[Vertex]) -> Scene:
    rows = graph._rows()
    batch, place = rows.batch, np.full(len(rows.nodes), -1)
    place[shown] = np.arange(len(shown))
    factor = np.repeat(np.arange(len(batch.scope_sizes)), batch.scope_sizes)
    inside = np.bincount(factor, place[batch.scopes] < 0, len(batch.scope_sizes)) == 0
    _require_readable(len(shown) + int(inside.sum()), int(inside[factor].sum()), _DRAW_PART)
    names = [name for name, keep in zip(rows.names, inside.tolist()) if keep]
    squares = [Vertex(name, text, INK, "factor") for name, text in zip(names, _texts(names))]
    ends = place[batch.scopes[inside[factor]]], len(shown) + (np.cumsum(inside) - 1)[factor[inside[factor]]]
    return Scene(vertices + squares, list(map(Link, ends[0].tolist(), ends[1].tolist())))


def _model_scene(model: Any, clusters: Any, around: Any, hops: int) -> Scene:
    information = snapshot(model)
    shown = _nearby(information, around, hops)
    _require_readable(len(shown), 0, _DRAW_PART)
    labels = information.nodes.labels_at(shown)
    vertices = list(map(Vertex, labels, _texts(labels)))
    boxes = []
    if clusters is not None:
        partition = Partition.of(information.nodes, clusters)
        place = {label: k for k, label in enumerate(labels)}
        for k, (text, members) in enumerate(zip(_texts(partition.labels), partition.members().values())):
            inside = [place[label] for label in members if label in place]
            boxes += [(text, inside)] if inside else []
            for position in inside:
                vertices[position] = vertices[position]._replace(fill=FILLS[k % len(FILLS)])
    if isinstance(model, FactorGraph):
        scene = _factor_scene(model, shown, vertices)
    else:
        part = information.restricted(shown)
        _require_readable(len(shown), part.adjacency.nnz // 2, _DRAW_PART)
        scene = Scene(vertices, _links(part))
    scene.boxes = boxes
    return scene


def _tree_scene(tree: ComputationTree, step: PruningStep | None) -> Scene:
    if step is None and tree._is_larger_than(MAX_NODES):
        raise ModelError(f"a tree of over {MAX_NODES} nodes is too large to read. Draw part of it, with fewer layers")
    count = tree.size if step is None else step.removed[-1] + 1
    _require_readable(count, 0, "Draw a later step, or a tree with fewer layers")
    copies = tree._built.copies[:count]
    labels = tree._model.nodes.labels_at(copies)
    # In a small model a node keeps its colour from picture to picture; in a large one, nearby nodes must differ.
    shades = copies if len(tree._model.nodes) <= len(FILLS) else np.unique(copies, return_inverse=True)[1]
    roles = {} if step is None else dict.fromkeys(step.removed, "removed") | {step.parent: "parent"}
    vertices = [
        Vertex(k, text, FILLS[shade % len(FILLS)], roles.get(k, "node"))
        for k, (text, shade) in enumerate(zip(_texts(labels), shades))
    ]
    return Scene(vertices, _links(tree._unrolled.restricted(np.arange(count))), layered=True)


def scene_of(x: Any, clusters: Any = None, around: Any = None, hops: int = 2) -> Scene:
    if not isinstance(x, ComputationTree | PruningStep):
        return _model_scene(x, clusters, around, hops)
    if clusters is not None or around is not None:
        raise ModelError("clusters= and around= are for models; give a tree its clusters in computation_tree")
    return _tree_scene(x, None) if isinstance(x, ComputationTree) else _tree_scene(x._steps._tree, x)
