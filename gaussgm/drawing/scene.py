"""The scene for a model or a tree."""

from collections.abc import Hashable, Mapping
from typing import Any, cast

import numpy as np
from scipy import sparse

from gaussgm.analysis.pruning import PruningStep
from gaussgm.analysis.unrolling import ComputationTree
from gaussgm.clustering.partition import Partition
from gaussgm.core import display
from gaussgm.core.arrays import Ints, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.drawing import wording
from gaussgm.drawing.marks import FAINT, FILLS, INK, NEGATIVE, NEUTRAL, PAPER, POSITIVE, WIDE, Link, Scene, Vertex
from gaussgm.models.batches import Kind
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.information import Information, Posed
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import forests, patterns

MAX_NODES, MAX_EDGES = 400, 1500
WIDEST_FOLLOWED = 16  # the variables of a factor that `around=` still goes through
_DRAW_PART = "Draw part of it, with around=label and hops= (or --around and --hops)"


def _require_readable(nodes: int, edges: int, remedy: str = _DRAW_PART) -> None:
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise ModelError(
            f"{display.counted(nodes, 'node')} and {display.counted(edges, 'edge')} are too many to read; "
            f"the limits are {MAX_NODES} and {MAX_EDGES:,}. {remedy}"
        )


def _links(model: Information, show: str | None) -> list[Link]:
    """Width shows the partial correlation's size. Colour shows its sign, if all within the edge's block agree."""
    nodes, edges = model.nodes, model.edge_blocks
    strengths: Sparse = sparse.triu(model.edge_strengths(), format="coo")
    above, below = (
        patterns.sum_blocks(edges, 1.0 * side, nodes.offsets, nodes.owner) for side in (edges.data < 0, edges.data > 0)
    )
    positive, negative = (patterns.look_up(side, strengths.row, strengths.col) >= 0 for side in (above, below))
    colours = np.where(positive & negative, NEUTRAL, np.where(positive, POSITIVE, NEGATIVE)).tolist()
    widths = (0.6 + 4 * np.minimum(strengths.data, 1)).round(2).tolist()

    def text(i: int, j: int) -> str:
        scale = 1 if show == "J" else -np.outer(model.scale[nodes.span(i)], model.scale[nodes.span(j)])
        return wording.block(model.block(i, j) * scale) if show else ""

    ends = strengths.row.tolist(), strengths.col.tolist()
    return list(map(Link, *ends, colours, widths, map(text, *ends)))


def _node_vertices(nodes: Nodes, shown: Ints) -> list[Vertex]:
    _require_readable(len(shown), 0)
    labels = nodes.labels_at(shown)
    return list(map(Vertex, labels, wording.labels(labels)))


def _within(adjacency: Sparse, start: int, steps: int) -> Ints:
    return np.sort(forests.near(adjacency, start, steps)[0]).astype(np.int64)


def graph_scene(model: Information, around: Hashable, hops: int, show: str | None = None) -> Scene:
    nodes = model.nodes
    shown = np.arange(len(nodes)) if around is None else _within(model.adjacency, nodes.position(around), hops)
    vertices, part = _node_vertices(nodes, shown), model.restricted(shown)
    _require_readable(len(shown), part.adjacency.nnz // 2)
    return Scene(vertices, _links(part, show))


def _part_near(factors: FactorRows, around: Hashable, hops: int) -> tuple[Ints, Ints]:
    """The variables within `hops` factors of this one, and the factors that lie among them.

    A very wide factor would reach everywhere, so it is not followed. Its links to this part are drawn.
    """
    batch, count = factors.batch, len(factors.nodes)
    owner = np.repeat(np.arange(len(batch.scope_sizes)), batch.scope_sizes)
    followed = batch.scope_sizes[owner] <= WIDEST_FOLLOWED
    ends = np.array([batch.scopes[followed], count + owner[followed]])
    size = count + len(batch.scope_sizes)
    both_ways = patterns.from_entries(np.ones(ends.size), ends.ravel(), ends[::-1].ravel(), (size, size))
    reached = _within(both_ways, factors.nodes.position(around), 2 * hops)
    shown = reached[reached < count]
    present = np.bincount(owner, np.isin(batch.scopes, shown), len(batch.scope_sizes))
    return shown, np.flatnonzero(
        (present > 0) & ((present == batch.scope_sizes) | (batch.scope_sizes > WIDEST_FOLLOWED))
    )


def _coefficient(factors: FactorRows, number: int, position: int) -> str:
    """A variable's matrix in a measurement, whose rows have been made independent. A potential has none."""
    if factors.batch.kinds[number] != Kind.MEASUREMENT:
        return ""
    rows = np.arange(*factors.row_starts[number : number + 2])
    return wording.block(patterns.dense_block(factors.matrix, rows, factors.nodes.rows(np.array([position]))))


def factor_scene(factors: FactorRows, around: Hashable, hops: int, show: str | None = None) -> Scene:
    nodes, sizes = factors.nodes, factors.batch.scope_sizes
    shown, numbers = (
        (np.arange(len(nodes)), np.arange(len(sizes))) if around is None else _part_near(factors, around, hops)
    )
    _require_readable(len(shown) + len(numbers), int(np.minimum(sizes[numbers], len(shown)).sum()))
    vertices, place = _node_vertices(nodes, shown), {position: k for k, position in enumerate(shown.tolist())}
    names, links = factors.names_at(numbers), []
    for number, name, text in zip(numbers.tolist(), names, wording.factor_names(names)):
        scope = factors.batch.scopes[slice(*factors.scope_starts[number : number + 2])]
        for position in scope[np.isin(scope, shown)].tolist():
            coefficient = _coefficient(factors, number, position) if show else ""
            links.append(
                Link(place[position], len(vertices), FAINT if len(scope) > WIDE else NEUTRAL, text=coefficient)
            )
        vertices.append(Vertex(name, *(("=", PAPER) if factors.exact[number] else ("", INK)), "factor", text))
    return Scene(vertices, links)


def model_scene(model: Posed, around: Hashable, hops: int, show: str | None = None) -> Scene:
    """For what an engine is given: `Information`, which may have come from factors, or else `FactorRows`."""
    if isinstance(model, FactorRows):
        return factor_scene(model, around, hops, show)
    return factor_scene(model.factors, around, hops, show) if model.factors else graph_scene(model, around, hops, show)


def add_boxes(scene: Scene, partition: Partition) -> None:
    place = {vertex.label: k for k, vertex in enumerate(scene.vertices[: scene.node_count])}
    for k, (text, members) in enumerate(zip(wording.labels(partition.labels), partition.members().values())):
        inside = [place[label] for label in members if label in place]
        scene.boxes += [(text, inside)] if inside else []
        for position in inside:
            scene.vertices[position] = scene.vertices[position]._replace(fill=FILLS[k % len(FILLS)])


def name_members(scene: Scene, supernodes: list[Hashable], partition: Partition) -> None:
    """The vertices stand for these supernodes."""
    members = partition.members()
    for k, (vertex, name) in enumerate(zip(scene.vertices, supernodes)):
        scene.vertices[k] = vertex._replace(text=wording.supernode(vertex.text, members[name]))


def tree_fills(tree: ComputationTree) -> Mapping[Hashable, str]:
    """In a small model a node keeps its colour from picture to picture; in a large one, nearby nodes must differ."""
    nodes = tree._model.nodes
    labels = nodes.labels if len(nodes) <= len(FILLS) else dict.fromkeys(tree.references)
    return {label: FILLS[k % len(FILLS)] for k, label in enumerate(labels)}


def tree_scene(x: ComputationTree | PruningStep, show: str | None) -> Scene:
    tree = x if isinstance(x, ComputationTree) else cast(ComputationTree, x.tree)
    if isinstance(x, ComputationTree) and tree._is_larger_than(MAX_NODES):
        raise ModelError(f"a tree of over {MAX_NODES} nodes is too large to read. Draw part of it, with fewer layers")
    count = x.removed[-1] + 1 if isinstance(x, PruningStep) else tree.size
    _require_readable(count, 0, "Draw a later step, or a tree with fewer layers")
    labels, fills = tree.references[:count], tree_fills(tree)
    roles: Any = dict.fromkeys(x.removed, "removed") | {x.parent: "parent"} if isinstance(x, PruningStep) else {}
    vertices = [
        Vertex(k, text, fills[label], roles.get(k, "node"))
        for k, (label, text) in enumerate(zip(labels, wording.labels(labels)))
    ]
    scene = Scene(vertices, _links(tree._unrolled.restricted(np.arange(count)), show), layered=True)
    if isinstance(tree._model.nodes, Partition):
        name_members(scene, labels, tree._model.nodes)
    return scene
