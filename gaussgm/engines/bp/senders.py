"""Messages by the names that users give them: who sends to a node, and through which port."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints, pointers
from gaussgm.core.errors import ModelError
from gaussgm.engines.bp.shares import Terms
from gaussgm.engines.bp.wiring import Wiring


class Sender(NamedTuple):
    name: Hashable
    receiver: int
    port: int  # -1 if the message never changes
    scope: tuple[int, ...]  # ascending
    shares: tuple[int, ...] = ()  # of the receiver, one for each factor; a node has none


class Senders:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring, self._nodes, self._factors = wiring, wiring.nodes, wiring.model.factors
        self._known: dict[int, dict[Hashable, Sender]] = {}

    @cached_property
    def _names(self) -> list[Hashable]:
        return [] if self._factors is None else list(self._factors.names)

    @cached_property
    def _shares_by_node(self) -> tuple[Ints, Ints]:
        node = self.wiring.shares.node
        return pointers(np.bincount(node, minlength=len(self._nodes))), np.argsort(node, kind="stable")

    def _factors_at(self, position: int, ports: dict[int, int]) -> list[Sender]:
        """It takes the ports that they use out of `ports`."""
        shares, (starts, order) = self.wiring.shares, self._shares_by_node
        together = defaultdict(list)
        for share in order[starts[position] : starts[position + 1]].tolist():
            if not shares.as_edges[k := shares.factor[share]]:
                scope = tuple(sorted(shares.node[shares.starts[k] : shares.starts[k + 1]].tolist()))
                together[scope, share * (len(scope) == 1)].append(share)
        found = []
        for (scope, _), own in together.items():
            names, group = [self._names[shares.factor[share]] for share in own], shares.group[shares.factor[own[0]]]
            vertex = len(self._nodes) + group if group >= 0 else sum(scope) - position if len(scope) == 2 else -1
            name = names[0] if len(names) == 1 else tuple(names)
            found.append(Sender(name, position, ports.pop(vertex, -1), scope, tuple(own)))
        return found

    def to(self, position: int) -> dict[Hashable, Sender]:
        """Everything that sends to a node: factors if the model has them, and otherwise nodes."""
        if position not in self._known:
            start, stop = self.wiring.ports.indptr[position : position + 2]
            ports = dict(zip(self.wiring.senders[start:stop].tolist(), range(start, stop)))
            found = [] if self._factors is None else self._factors_at(position, ports)
            found += [self._node(other, position, port) for other, port in ports.items()]
            self._known[position] = {sender.name: sender for sender in found}
        return self._known[position]

    def _node(self, other: int, position: int, port: int) -> Sender:
        return Sender(self._nodes.labels[other], position, port, (min(other, position), max(other, position)))

    def key(self, port: int) -> tuple[Hashable, Hashable]:
        position = self.wiring.receiver(port)
        name = next(name for name, sender in self.to(position).items() if sender.port == port)
        return name, self._nodes.labels[position]

    def factors_named(self, name: Hashable) -> tuple[Hashable, ...]:
        """The factors behind a name or a tuple of names. A node has none."""
        if self._factors is None or self._nodes.find(name) is not None:
            return ()
        if name in self._factors.names:
            return (name,)
        return name if isinstance(name, tuple) and all(part in self._factors.names for part in name) else ()

    def is_factor(self, name: Hashable) -> bool:
        return bool(self.factors_named(name))

    def find(self, sender: Hashable, receiver: Hashable) -> Sender:
        """The sender is a node, a factor, or a tuple of the factors with one scope."""
        position = self._nodes.position(receiver)
        if self.is_factor(sender):
            return self.to(position).get(sender) or self._several(sender, position)
        other = self._nodes.position(sender)
        port = self.wiring.find_port(position, other)
        if port < 0:
            hint = ". For a factor over three or more variables, give its name" * (self.wiring.couplings is not None)
            raise KeyError(f"there is no edge between {sender!r} and {receiver!r}{hint}")
        return self._node(other, position, port)

    def _several(self, name: Hashable, position: int) -> Sender:
        assert self._factors is not None
        shares, label = self.wiring.shares, self._nodes.labels[position]
        numbers = {self._factors.names[part] for part in self.factors_named(name)}
        involved = [
            found for found in self.to(position).values() if numbers.intersection(shares.factor[list(found.shares)])
        ]
        own = tuple(share for found in involved for share in found.shares)
        if len(own) >= len(numbers) and len({found.scope for found in involved}) == 1:
            if set(shares.factor[list(own)]) == numbers:
                return involved[0]._replace(name=name, shares=own)
            raise ModelError(
                f"factors with the same variables send one message together; address it by {involved[0].name!r}"
            )
        if shares.as_edges[list(numbers)].any():
            raise ModelError(f"factor {name!r} is large and sparse, so it is read as its edges; address them by node")
        others = checks.listing(list(self.to(position))) or "nothing"
        raise KeyError(f"{name!r} sends no message to {label!r}, which hears from {others}")

    def share(self, sender: Sender) -> tuple[Floats, Floats]:
        """The h and J that a sender's factors hold on the receiver alone."""
        dim = self._nodes.dims[sender.receiver]
        h, J = np.zeros(dim), np.zeros((dim, dim))
        for share in sender.shares:
            terms, layout = self.wiring.shares.terms, self.wiring.shares.layout
            h, J = h + terms.h[layout.span(share)], J + layout.block(terms.J, share)
        return h, (J + J.T) / 2

    @cached_property
    def unsent(self) -> Terms:
        """What the nodes hold beside the messages of their senders."""
        if self._factors is None:
            return Terms(self.wiring.model.h, self.wiring.model.node_blocks)
        return self.wiring.shares.at_nodes(self.wiring.shares.as_edges)

    def potential(self, sender: Sender) -> tuple[Floats, Floats]:
        """The sender's own h and J, over its scope."""
        rows = self._nodes.rows(np.array(sender.scope))
        h, J = np.zeros(len(rows)), np.zeros((len(rows), len(rows)))
        if self._factors is not None and sender.shares:
            _, h, J = self._factors.own_information(self.wiring.shares.factor[list(sender.shares)])
        if sender.port >= 0:  # an edge also carries its part of any large sparse factor
            owner = self._nodes.owner[rows]
            J = np.where(owner[:, None] == owner, J, self.wiring.factor_block(sender.port, rows))
        return h, J
