"""The graph of the page, as its scripts draw it. There y points down."""

import numpy as np

from gaussgm.core.types import Values
from gaussgm.drawing import routes
from gaussgm.drawing.explorer.record import Beliefs, Data, Messages
from gaussgm.drawing.geometry import Geometry, geometry_of, text_size
from gaussgm.drawing.marks import FILLS, NEGATIVE, POSITIVE, Scene

WRITTEN_LINKS = 14  # with more links than this, messages are arrowheads, and are read by opening them
ARROW_ROOM = " "  # the text that keeps a place for one
FLIGHT_POINTS = 8
SLACK = 1.15  # for a link to show between the frames of its two messages


def _xy(point: complex) -> list[float]:
    return [round(point.real, 1), round(-point.imag, 1)]


def _largest(texts: list[str]) -> str:
    """A text as wide and as high as any of these."""
    widest = max((line for text in texts for line in text.split("\n")), key=lambda line: text_size(line, 1).real)
    return "\n".join([widest] * max(text.count("\n") + 1 for text in texts))


def _with_room(scene: Scene, beliefs: Beliefs, messages: list[Data]) -> Scene:
    """With texts as large as any that a belief or a message will need."""
    written = len(beliefs.rows) == scene.node_count and len(scene.links) <= WRITTEN_LINKS

    def room(message: Data) -> str:
        if not written or message["to"] >= scene.node_count:
            return ARROW_ROOM
        return _largest([f" J {value['J'][0][0]}\n h {value['h'][0][0]}" for value in message["values"] if value])

    texts = {(message["from"], message["to"]): room(message) for message in messages}
    links = [k._replace(to_first=texts.get(k[1::-1], ""), to_second=texts.get(k[:2], "")) for k in scene.links]
    vertices = [v._replace(note=_largest(beliefs.notes[v.label])) if v.role != "factor" else v for v in scene.vertices]
    return Scene(vertices, links)


def _add_tokens(scene: Scene, geometry: Geometry, messages: list[Data]) -> None:
    """Each message gets its link, its resting place, and its way there from the sender."""
    between = {(message["from"], message["to"]): message for message in messages}
    for (kind, k), text, centre, size in geometry.texts:
        if kind != "note":
            order = 1 if kind == "to_second" else -1
            path = geometry.paths[k][::order]
            lengths = np.linspace(0, routes.lengths_along(path)[-1], 100)
            rest = lengths[np.abs(routes.points_at(path, lengths) - centre).argmin()]
            flight = [*routes.points_at(path, np.linspace(0, rest, FLIGHT_POINTS))[:-1], centre]
            heading = -np.angle(flight[-1] - flight[-2])
            box = None if text == ARROW_ROOM else _xy(size.conjugate())
            token = {"flight": list(map(_xy, flight)), "heading": heading, "size": box}
            between[scene.links[k][:2] if order == 1 else scene.links[k][1::-1]].update(link=k, token=token)


def graph_of(scene: Scene, record: Messages, beliefs: Beliefs, pos: Values | None) -> Data:
    messages, scopes = record.listed, scene.scopes()
    geometry = geometry_of(_with_room(scene, beliefs, messages), pos, slack=1 if scopes else SLACK)
    _add_tokens(scene, geometry, messages)
    places = {text.owner[1]: text.centre for text in geometry.texts if text.owner[0] == "note"}
    vertices = [
        {
            "name": record.name(vertex.label),
            "text": vertex.text,
            "fill": vertex.fill if vertex.members else FILLS[k % len(FILLS)],
            "factor": k in scopes,
            "at": _xy(centre),
            "radii": _xy(radii.conjugate()),
            "noteAt": _xy(places.get(k, centre)),
            "notes": beliefs.notes.get(vertex.label),
        }
        for k, (vertex, centre, radii) in enumerate(zip(scene.vertices, geometry.centres, geometry.radii))
    ]
    signs = {POSITIVE: "positive", NEGATIVE: "negative"}
    links = [
        {"path": list(map(_xy, path)), "width": link.width, "sign": signs.get(link.colour, "")}
        for link, path in zip(scene.links, geometry.paths)
    ]
    low, high = geometry.bounds()
    bounds = [*_xy(complex(low.real, high.imag)), *_xy((high - low).conjugate())]
    return {"vertices": vertices, "links": links, "bounds": bounds, "messages": messages}
