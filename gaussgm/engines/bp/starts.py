"""Where messages start, when that is not zero."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from gaussgm.core.arrays import Floats, gather_runs
from gaussgm.core.errors import ModelError
from gaussgm.engines.bp.senders import Senders
from gaussgm.engines.bp.storage import Beliefs
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.gaussian import Gaussian
from gaussgm.sparse import patterns

# Writes the first messages of a run, and returns what rounding has left out of their v.
Start = Callable[[Beliefs], Floats]


def from_earlier(old: Wiring, source: Beliefs, lost: Floats, new: Wiring) -> Start:
    """An earlier run's messages, wherever the same two nodes are still joined on as many rows."""
    place = np.full(new.ports.shape[1], -1)  # each new vertex's old number
    if old.nodes.labels == new.nodes.labels and old.ports.shape == new.ports.shape:
        place = np.arange(len(place))
    else:
        found = list(map(old.nodes.find, new.nodes.labels))
        place[: len(found)] = [-1 if position is None else position for position in found]
    if len(new.nodes) and place.max() < 0:
        raise ModelError("init shares no node with this model; pass a result of the same model and clusters")
    ports = np.flatnonzero(place[new.receivers] >= 0)
    matches = patterns.look_up(old.ports, place[new.receivers[ports]], place[new.senders[ports]])
    ports, matches = ports[matches >= 0], matches[matches >= 0]
    same = np.diff(new.row_starts)[ports] == np.diff(old.row_starts)[matches]
    ports, matches = ports[same], matches[same]
    Q, v = source.Q, source.v
    if old.textbook and not new.textbook:
        Q, v = Q - old.held.J, v - old.held.h

    def write(target: Beliefs) -> Floats:
        target.Q[gather_runs(new.square_starts, ports)] = Q[gather_runs(old.square_starts, matches)]
        into, out_of = gather_runs(new.row_starts, ports), gather_runs(old.row_starts, matches)
        target.v[:, into] = v[:, out_of]
        return np.asarray(np.bincount(into, lost[out_of], target.v.shape[1]), float)

    return write


def from_given(messages: Mapping[tuple[Hashable, Hashable], Gaussian], wiring: Wiring) -> Start:
    """Messages by (sender, receiver), for ports that cover whole nodes."""
    senders, layout, given = Senders(wiring), wiring.layout, []
    for (name, receiver), message in messages.items():
        if senders.is_factor(receiver):
            raise ModelError(
                f"init has a message to the factor {receiver!r}. What a variable tells a factor is the product of "
                "the other messages to it, so give those"
            )
        sender = senders.find(name, receiver)
        dim = wiring.nodes.dims[sender.receiver]
        if not isinstance(message, Gaussian) or message.dim != dim:
            found = f"has dimension {message.dim}" if isinstance(message, Gaussian) else f"is {message!r}"
            raise ModelError(f"init[{name!r}, {receiver!r}] {found}; expected a Gaussian of dimension {dim}")
        if sender.port >= 0 and len(sender.scope) > 1:
            given.append((sender.port, message.h, message.J, wiring.textbook and not sender.shares))

    def write(target: Beliefs) -> Floats:
        for port, h, J, lacks_share in given:
            target.v[:, layout.span(port)] = h + (wiring.held.h[layout.span(port)] if lacks_share else 0)
            layout.block(target.Q, port)[:] = J + (layout.block(wiring.held.J, port) if lacks_share else 0)
        return np.zeros(layout.size)

    return write
