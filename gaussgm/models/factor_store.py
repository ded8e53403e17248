"""Where a factor graph keeps its variables and factors. Adding or removing one takes constant time."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Self

import numpy as np

from gaussgm.core.errors import ModelError
from gaussgm.core.labels import index_labels, require_hashable
from gaussgm.models.batches import MEASUREMENT, Batch, Single, batch_of_singles
from gaussgm.models.factor_rows import MARGINAL, FactorRows
from gaussgm.models.information import SNAPSHOT_LOCK
from gaussgm.models.nodes import Nodes

# Entries that nothing names may outnumber the others by this many before they are cleared out.
SLACK = 4000
# Takes a removed factor's place in the log, so that the next factor can have its memory.
_REMOVED = Single(MEASUREMENT, [], np.zeros((1, 1)), np.ones(1), 0.0)


def _require_apart(labels: Collection[Hashable], taken: dict[Hashable, int], kind: str) -> None:
    if not taken.keys().isdisjoint(labels):
        clash = next(label for label in labels if label in taken)
        default = kind == "factor" and isinstance(clash, str) and clash[:1] == "f" and clash[1:].isdigit()
        note = ". Factors added without name= are called 'f0', 'f1', ... by default" if default else ""
        raise ModelError(f"{clash!r} already names a {kind}; variables and factors must all differ{note}")


class FactorStore:
    """An append-only log of factors, and the names of those that count.

    Removing a factor or a variable only drops its name. `rows()` gathers what is left, and numbers it afresh. An
    addition takes effect in its last statement, so an interrupted one leaves at most an entry that nothing names. An
    interrupted removal is finished.
    """

    def __init__(self, rows: FactorRows) -> None:
        self.positions = index_labels(rows.nodes.labels, "variables")
        self.dims: list[int] = rows.nodes.dims.tolist()
        self.names = dict(rows.names)
        self.groups = dict(rows.groups)
        self.constant = rows.constant
        self._log: list[Batch | list[Single]] = [rows.batch]
        self._logged = len(rows.batch.kinds)
        self._singles: list[Single] = []  # these follow the log
        self._next_default = self._next_marginal = 0
        self._rows: FactorRows | None = rows
        _require_apart(self.names.keys(), self.positions, "variable")

    def copy(self, rows: FactorRows | None = None) -> Self:
        """A store of these rows, by default its own, whose default names go on from where these have got to."""
        twin = type(self)(rows or self.rows())
        twin._next_default, twin._next_marginal = self._next_default, self._next_marginal
        return twin

    def nodes(self) -> Nodes:
        """After this, `positions` are those of the nodes."""
        if len(self.positions) < len(self.dims):
            return self.rows().nodes
        return Nodes(list(self.positions), self.dims)

    def rows(self) -> FactorRows:
        with SNAPSHOT_LOCK:
            if self._rows is None:
                names, positions, dims = self.names, self.positions, self.dims
                nodes = Nodes(range(len(dims)), dims)
                singles, numbers = self._singles, np.fromiter(names.values(), np.int64)
                if len(names) < self._logged + len(singles):  # most of a sliding window's are not worth converting
                    late = numbers >= self._logged
                    singles = [singles[k] for k in (numbers[late] - self._logged).tolist()]
                    numbers[late] = self._logged + np.arange(len(singles))
                    names = index_labels(list(names), "names")
                parts = [part for part in (*self._log, singles) if part]
                batch = Batch.joined(
                    [part if isinstance(part, Batch) else batch_of_singles(nodes, part) for part in parts]
                )
                if len(names) < len(batch.kinds):
                    batch = batch.take(numbers)
                if len(positions) < len(dims):
                    kept = np.fromiter(positions.values(), np.int64)
                    batch, dims = batch.renumbered(nodes, kept), nodes.dims[kept].tolist()
                    positions = index_labels(list(positions), "variables")
                log: list[Batch | list[Single]] = [batch]
                state = log, len(names), list[Single](), names, positions, dims
                self._log, self._logged, self._singles, self.names, self.positions, self.dims = state
                self._rows = FactorRows(self.nodes(), dict(names), batch, dict(self.groups), self.constant)
            return self._rows

    # Names

    def require_unused(self, labels: Collection[Hashable]) -> None:
        _require_apart(labels, self.positions, "variable")
        _require_apart(labels, self.names, "factor")

    def require_new(self, label: Hashable) -> None:
        try:
            if label in self.positions or label in self.names:
                self.require_unused((label,))
        except TypeError:
            require_hashable(label)
            raise

    def default_name(self) -> str:
        """The first that is free. One that has been used is not offered again, even if its factor has gone."""
        while True:
            name = f"f{self._next_default}"
            if not (name in self.names or name in self.positions or name in self.groups or (name, 0) in self.names):
                return name
            self._next_default += 1

    def marginal_name(self) -> Hashable:
        while True:
            name, self._next_marginal = (MARGINAL, self._next_marginal), self._next_marginal + 1
            if not (name in self.names or name in self.positions):
                return name

    def use_default_name(self) -> None:
        self._next_default += 1

    # Changes

    def add_variable(self, label: Hashable, dim: int) -> None:
        """The label must be new."""
        self._rows = None
        self.dims.append(dim)
        self.positions[label] = len(self.dims) - 1

    def new_positions(self, labels: Sequence[Hashable]) -> dict[Hashable, int]:
        positions = index_labels(labels, "labels", len(self.dims))
        self.require_unused(positions.keys())
        return positions

    def add_variables(self, positions: dict[Hashable, int], dim: int) -> None:
        self._rows = None
        self.dims += [dim] * len(positions)
        self.positions.update(positions)

    def append(self, name: Hashable, factor: Single) -> None:
        self._rows = None
        self._singles.append(factor)
        self.names[name] = self._logged + len(self._singles) - 1

    def extend(self, names: Sequence[Hashable], batch: Batch, groups: Mapping[Hashable, int]) -> None:
        start = self._logged + len(self._singles)
        numbers = index_labels(names, "names", start)
        self.require_unused(numbers.keys())
        self._rows = None
        self._log[len(self._log) :], self._singles, self._logged = [self._singles, batch], [], start + len(names)
        self.groups.update(groups)
        self.names.update(numbers)

    def remove(self, names: Sequence[Hashable], group: Hashable) -> None:
        self.replace((), names, {}, self.constant, () if group in names else (group,))

    def replace(
        self,
        labels: Sequence[Hashable],
        names: Sequence[Hashable],
        factors: Mapping[Hashable, Single],
        constant: float,
        groups: Sequence[Hashable] = (),
    ) -> None:
        """Drop these variables, factors and groups, and put in other factors and another constant."""
        try:
            self._replace(labels, names, factors, constant, groups)
        except BaseException:
            self._replace(labels, names, factors, constant, groups)
            raise
        if self._logged + len(self._singles) + len(self.dims) > 2 * (len(self.names) + len(self.positions)) + SLACK:
            self.rows()

    def _replace(
        self,
        labels: Sequence[Hashable],
        names: Sequence[Hashable],
        factors: Mapping[Hashable, Single],
        constant: float,
        groups: Sequence[Hashable],
    ) -> None:
        self._rows, self.constant = None, constant
        for name in names:
            if (k := self.names.pop(name, -1) - self._logged) >= 0:
                self._singles[k] = _REMOVED
        for label in labels:
            self.positions.pop(label, None)
        for group in groups:
            self.groups.pop(group, None)
        for name, factor in factors.items():
            if name not in self.names:
                self.append(name, factor)
