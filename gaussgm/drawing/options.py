"""What `draw`, `to_pydot` and `plot.graph` take, and the scene that it asks for."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from gaussgm.analysis.pruning import PruningStep
from gaussgm.analysis.unrolling import ComputationTree
from gaussgm.clustering.partition import Partition
from gaussgm.core import checks, display
from gaussgm.core.errors import ModelError
from gaussgm.core.types import Clusters, Label
from gaussgm.drawing import results, wording
from gaussgm.drawing import scene as scenes
from gaussgm.drawing.marks import Scene
from gaussgm.engines.marginals import Marginals
from gaussgm.models.information import Model, Posed, posed

Drawable: TypeAlias = Model | Marginals | ComputationTree | PruningStep
EdgeLabels: TypeAlias = bool | Literal["correlation", "J"] | Mapping[Any, object] | None
Colors: TypeAlias = ComputationTree | Mapping[Any, str] | None


def _label_edges(scene: Scene, texts: Mapping[Any, object], whole: bool) -> None:
    links = {
        (scene.vertices[link.first].label, scene.vertices[link.second].label): k for k, link in enumerate(scene.links)
    }
    for pair, value in texts.items():
        k = links.get(pair, links.get(pair[::-1])) if isinstance(pair, tuple) else None
        if k is not None:
            text = wording.number(value) if isinstance(value, float) else display.printable(str(value))
            scene.links[k] = scene.links[k]._replace(text=text)
        elif whole:
            raise ModelError(f"edge_labels has the key {pair!r}; expected the two ends of an edge")


def _colour(scene: Scene, colors: ComputationTree | Mapping[Any, str]) -> None:
    fills = scenes.tree_fills(colors) if isinstance(colors, ComputationTree) else colors
    if not isinstance(fills, Mapping) or not all(isinstance(fill, str) for fill in fills.values()):
        raise ModelError(
            'colors must be a computation tree, or a dict from labels to colours such as "gold" or "#a6cee3"'
        )
    scene.vertices = [vertex._replace(fill=fills.get(vertex.label, vertex.fill)) for vertex in scene.vertices]


def _of_model(model: Posed, clusters: Clusters | None, around: Label, hops: int, show: str | None) -> Scene:
    scene = scenes.model_scene(model, around, hops, show)
    if clusters is not None:
        scenes.add_boxes(scene, Partition.of(model.nodes, clusters))
    return scene


def _of_result(
    result: Marginals, clusters: Clusters | None, around: Label, hops: int, show: str | None, *, messages: bool
) -> Scene:
    """Supernodes are vertices where their messages are shown, and otherwise boxes."""
    sender, merged = results.with_messages(result), getattr(result, "members", None)
    if messages and sender is not None and not (merged and clusters is not None):
        scene = results.message_scene(sender, around, hops)
        if clusters is not None:
            scenes.add_boxes(scene, Partition.of(result._nodes, clusters))
        return scene
    scene = _of_model(result._model, merged if clusters is None else clusters, around, hops, show)  # type: ignore[attr-defined]
    results.add_beliefs(scene, result)
    return scene


def scene_of(
    x: Drawable, clusters: Clusters | None, around: Label, hops: int, edge_labels: EdgeLabels, colors: Colors
) -> Scene:
    hops = checks.as_count(hops, "hops")
    if not isinstance(edge_labels, Mapping | bool | None) and edge_labels not in ("correlation", "J"):
        raise ModelError(f'edge_labels is {edge_labels!r}; expected True, False, "correlation", "J" or a dict')
    show = "correlation" if edge_labels is True else edge_labels if isinstance(edge_labels, str) else None
    if isinstance(x, ComputationTree | PruningStep):
        if clusters is not None or around is not None:
            raise ModelError("clusters= and around= are for models; give a tree its clusters in computation_tree")
        scene = scenes.tree_scene(x, show)
    elif isinstance(x, Marginals):
        scene = _of_result(x, clusters, around, hops, show, messages=edge_labels is None)
    else:
        scene = _of_model(posed(x), clusters, around, hops, show)
    if isinstance(edge_labels, Mapping):
        _label_edges(scene, edge_labels, whole=around is None)
    if colors is not None:
        _colour(scene, colors)
    return scene
