"""An iterate's messages, read by name."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import CANCELLED
from gaussgm.engines.bp.driver import Anchor
from gaussgm.engines.bp.senders import Sender, Senders
from gaussgm.engines.bp.storage import Beliefs
from gaussgm.gaussian import Gaussian
from gaussgm.models.node_blocks import components, other_form, padded_rows
from gaussgm.models.nodes import Nodes

if TYPE_CHECKING:
    import pandas

Form = tuple[Floats, Floats]
Key = tuple[Hashable, Hashable]


class Messages(Mapping[Key, Gaussian], display.Tabulated):
    """A read-only mapping from each `(sender, receiver)` to its message, a `Gaussian` in the receiver's variable.

    In a Markov graph the senders are nodes, and in a factor graph they are factors.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, senders: Senders, beliefs: Beliefs, anchor: Anchor | None) -> None:
        self._senders, self._beliefs, self._wiring, self._nodes = senders, beliefs, senders.wiring, senders.wiring.nodes
        self._anchor = anchor

    def _stored(self, port: int, beliefs: Beliefs) -> Form:
        wiring = self._wiring
        dim, stored = self._nodes.dims[wiring.receiver(port)], slice(*wiring.row_starts[port : port + 2])
        rows, v, Q = wiring.rows[stored], np.zeros(dim), np.zeros((dim, dim))
        v[rows] = beliefs.v[:1, stored].sum(0)  # zero if there is no right-hand side
        Q[rows[:, None], rows] = beliefs.Q[slice(*wiring.square_starts[port : port + 2])].reshape(len(rows), -1)
        return v, Q

    def _as_in_paper(self, port: int) -> Form:
        (v, Q), wiring = self._stored(port, self._beliefs), self._wiring
        if not wiring.textbook:
            return v, Q
        return v - wiring.held.h[wiring.layout.span(port)], Q - wiring.layout.block(wiring.held.J, port)

    def _tidied(self, h: Floats, J: Floats, terms: Form, position: int) -> Form:
        """Without what rounding has left, in a flat component, of terms that cancel."""
        flat = np.abs(J.diagonal()) <= CANCELLED * np.abs(terms[1].diagonal())
        if (self._wiring.textbook and self._anchor is None) or not flat.any():
            return h, J
        mean = self._beliefs.mean[0] if self._anchor is None else self._anchor.point
        sizes = np.abs(terms[0]) + np.abs(terms[1]) @ np.abs(mean[self._nodes.span(position)])
        scales = np.sqrt(np.abs(terms[1].diagonal()))
        noise = (flat | flat[:, None]) & (np.abs(J) <= CANCELLED**0.5 * np.outer(scales, scales))
        return np.where(flat & (np.abs(h) <= CANCELLED**0.5 * sizes), 0.0, h), np.where(noise, 0.0, J)

    @cached_property
    def _slopes(self) -> Floats:
        assert self._anchor is not None
        return self._wiring.shares.slopes(self._anchor.point, self._anchor.step)

    def _anchored(self, sender: Sender, form: Form, terms: Form, sign: int) -> Gaussian:
        """A factor's message, or with `sign` -1 its cavity, from an h and J that are differences of larger `terms`.

        Where the means needed refining, that h has lost its digits too. But at the exact mean, a converged message
        has its factor's slope, and a belief has none.
        """
        position, shares = sender.receiver, self._wiring.shares
        h, J = self._tidied(*form, terms, position)
        if self._anchor is None or (sender.port >= 0 and shares.in_sparse_factor[position]):
            return Gaussian._of(information=(h, J))
        rows, (point, step, departure) = self._nodes.span(position), self._anchor
        mean = point[rows] + step[rows]
        slope = sign * sum(self._slopes[shares.layout.span(share)] for share in sender.shares)
        if departure is not None:
            ports = range(*self._wiring.ports.indptr[position : position + 2])
            slope += sum(self._stored(port, departure)[0] for port in ports if (port == sender.port) == (sign > 0))
        slope = np.where(J.any(1), slope, h)
        return Gaussian._of(None, (slope + J @ mean, J), (mean, slope))

    def _message(self, sender: Sender) -> Gaussian:
        if not sender.shares:
            return Gaussian._of(information=self._as_in_paper(sender.port))
        share = self._senders.share(sender)
        if sender.port < 0:
            return Gaussian._of(information=share)
        v, Q = self._stored(sender.port, self._beliefs)
        return self._anchored(sender, (v, Q) if self._wiring.textbook else (v + share[0], Q + share[1]), share, 1)

    def _form(self, sender: Sender) -> Form:
        return self._message(sender)._information_form()

    def _cavity(self, sender: Sender) -> Gaussian:
        (v, Q), position, model = self._form(sender), sender.receiver, self._wiring.model
        rows = self._nodes.span(position)
        form = self._beliefs.z[0, rows] - v, self._nodes.block(self._beliefs.P, position) - Q
        own = model.h[rows], self._nodes.block(model.node_blocks, position)
        return self._anchored(sender, form, own, -1) if sender.shares else Gaussian._of(information=form)

    def _between(self, sender: Hashable, receiver: Hashable) -> Gaussian:
        if self._senders.is_factor(receiver):
            return self._cavity(self._senders.find(receiver, sender))
        return self._message(self._senders.find(sender, receiver))

    def __getitem__(self, key: Key) -> Gaussian:
        if not (isinstance(key, tuple) and len(key) == 2):
            raise KeyError(f"{key!r} is not a (sender, receiver) pair")
        try:
            return self._between(*key)
        except ModelError as error:
            raise KeyError(str(error)) from None

    def _all(self) -> Iterator[Sender]:
        for position in range(len(self._nodes)):
            yield from self._senders.to(position).values()

    def __iter__(self) -> Iterator[Key]:
        wiring, nodes = self._wiring, self._nodes
        if wiring.model.factors is None:
            return zip(nodes.labels_at(wiring.senders), nodes.labels_at(wiring.receivers))
        return ((sender.name, nodes.labels[sender.receiver]) for sender in self._all())

    def __len__(self) -> int:
        return int(self._wiring.ports.nnz) if self._wiring.model.factors is None else sum(1 for _ in self._all())

    def _flat(self) -> tuple["pandas.Index", Ints, Ints, Floats, Floats]:
        """The senders' names; and for each message its sender among those, its receiver, its h and its J."""
        import pandas

        wiring = self._wiring
        if wiring.model.factors is None and self._nodes.all_scalar:
            names = pandas.Index(self._nodes.labels, tupleize_cols=False)
            return names, wiring.senders, wiring.receivers, self._beliefs.v[0], self._beliefs.Q
        senders, numbers = list(self._all()), dict[Hashable, int]()
        codes = np.array([numbers.setdefault(sender.name, len(numbers)) for sender in senders], int)
        h, J = (np.concatenate(parts, None) for parts in zip((np.zeros(0), np.zeros(0)), *map(self._form, senders)))
        receivers = np.array([sender.receiver for sender in senders], int)
        return pandas.Index(list(numbers), tupleize_cols=False), codes, receivers, h, J

    def to_frame(self) -> "pandas.DataFrame":
        """A pandas table of `h`, `J`, `mean` and `var`, indexed by sender and receiver.

        The last two are NaN for a message that is not a distribution. If any node is a vector there is a row for each
        component: `J` is then its diagonal entry, and `J[0]`, `J[1]`, ... are its whole row.
        """
        import pandas

        (names, senders, receivers, h, J), nodes = self._flat(), self._nodes
        layout = Nodes(range(len(receivers)), nodes.dims[receivers])
        levels = [names, pandas.Index(nodes.labels, tupleize_cols=False)]
        codes = [senders[layout.owner], receivers[layout.owner]]
        mean, cov = other_form(layout, h, J)
        columns = {"h": h, "J": layout.block_diagonals(J), "mean": mean, "var": layout.block_diagonals(cov)}
        if not nodes.all_scalar:
            levels.append(pandas.RangeIndex(nodes.dims.max()))
            codes.append(components(layout))
            columns |= {f"J[{k}]": column for k, column in enumerate(padded_rows(layout, J, nodes.dims.max()).T)}
        index = pandas.MultiIndex(levels, codes, names=["sender", "receiver", "component"][: len(levels)])
        return pandas.DataFrame(columns, index).iloc[np.lexsort(codes[::-1])]

    def _headline(self) -> str:
        return display.counted(len(self), "message")

    def _table(self) -> tuple[list[str], list[list[str]]]:
        rows = [
            [str(sender.name), str(self._nodes.labels[sender.receiver]), *map(display.numbers_text, self._form(sender))]
            for sender in islice(self._all(), display.TABLE_ROWS)
        ]
        return ["sender", "receiver", "h", "J"], rows
