"""The scene for an engine's result: beliefs beside the nodes, and messages on the links."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from gaussgm.clustering.partition import Partition
from gaussgm.drawing import scene as scenes
from gaussgm.drawing import wording
from gaussgm.drawing.marks import FAINT, FILLS, INK, NEUTRAL, WIDE, Link, Scene, Vertex
from gaussgm.engines.bp.results import BeliefMarginals
from gaussgm.engines.marginals import Marginals
from gaussgm.models.nodes import Nodes


class Network(NamedTuple):
    """Who sends messages to whom, in the part that is shown. Factors with one scope are one sender."""

    scene: Scene
    senders: dict[Hashable, list[Hashable]]  # for each node shown; some may lie outside the part


def with_messages(result: Marginals) -> BeliefMarginals | None:
    """The result that holds the messages, which for GaBP-m is that of the supernodes."""
    inner = getattr(result, "clusters", result)
    return inner if isinstance(inner, BeliefMarginals) else None


def _as_supernodes(scene: Scene, partition: Partition) -> None:
    labels = [vertex.label for vertex in scene.vertices]
    scenes.name_members(scene, labels, partition)
    for k, position in enumerate(map(partition.position, labels)):
        members = tuple(partition.members_at(position))
        scene.vertices[k] = scene.vertices[k]._replace(fill=FILLS[position % len(FILLS)], members=members)


def _as_senders(scene: Scene, senders: dict[Hashable, list[Hashable]], result: BeliefMarginals) -> Scene:
    """A factor graph's scene, with its factors as belief propagation groups them."""
    vertices, links, receivers = scene.vertices[: scene.node_count], [], defaultdict(list)
    place = {vertex.label: k for k, vertex in enumerate(scene.vertices)}
    for node, its_senders in senders.items():
        for sender in its_senders:
            receivers[sender].append(place[node])
    names = {sender: tuple(result._factor_names(sender)) or (sender,) for sender in receivers}
    for sender in sorted(
        (sender for sender in receivers if names[sender][0] in place), key=lambda s: place[names[s][0]]
    ):
        ends = receivers[sender]
        if sender in result:  # a large sparse factor is read as its edges
            links += [Link(place[sender], end) for end in ends if place[sender] < end]
        else:
            links += [Link(end, len(vertices), FAINT if len(ends) > WIDE else NEUTRAL) for end in ends]
            vertices.append(Vertex(sender, "", INK, "factor", wording.joint_name(names[sender]), names[sender]))
    return Scene(vertices, links)


def network_of(result: BeliefMarginals, around: Hashable, hops: int) -> Network:
    scene = scenes.model_scene(result._model, around, hops)
    senders = {vertex.label: result._senders(vertex.label) for vertex in scene.vertices[: scene.node_count]}
    if isinstance(result._nodes, Partition):
        _as_supernodes(scene, result._nodes)
    return Network(scene if result._model.factors is None else _as_senders(scene, senders, result), senders)


def component_names(nodes: Nodes, position: int) -> list[str]:
    """For a supernode, its members."""
    text, dim = wording.labels([nodes.labels[position]])[0], nodes.dims[position]
    if isinstance(nodes, Partition):
        members = map(nodes.original.position, nodes.members_at(position))
        return [name for member in members for name in component_names(nodes.original, member)]
    return [text] if dim == 1 else [f"{text}[{k}]" for k in range(dim)]


def belief_text(result: Marginals, label: Hashable, *, narrow: bool) -> str:
    nodes = result._nodes
    position = nodes.position(label)
    mean, var = result.mean[nodes.span(position)], result.var[nodes.span(position)]
    if not (np.isfinite(mean).all() and np.isfinite(var).all() and (var >= 0).all()):
        return "no belief yet" if not result[label].J.any() else f"improper\nJ {wording.block(result[label].J)}"
    text = wording.moments(mean, var, component_names(nodes, position) if isinstance(nodes, Partition) else ())
    return text.replace(" ±", "\n±") if narrow and len(mean) == 1 else text


def add_beliefs(scene: Scene, result: Marginals) -> None:
    narrow = scene.hemmed_in
    for k, vertex in enumerate(scene.vertices[: scene.node_count]):
        scene.vertices[k] = vertex._replace(note=belief_text(result, vertex.label, narrow=narrow))


def _message_texts(scene: Scene, result: BeliefMarginals) -> Iterator[Link]:
    scopes = scene.scopes()
    for link in scene.links:
        first, second = (scene.vertices[end].label for end in link[:2])
        if link.second not in scopes:
            onward = wording.information(result.message(first, second))
        else:  # a variable has nothing to tell a factor that leads nowhere
            onward = wording.information(result.cavity(first, second)) if len(scopes[link.second]) > 1 else ""
        yield link._replace(to_first=wording.information(result.message(second, first)), to_second=onward)


def message_scene(result: BeliefMarginals, around: Hashable, hops: int) -> Scene:
    scene = network_of(result, around, hops).scene
    scene.links = list(_message_texts(scene, result))
    add_beliefs(scene, result)
    return scene
