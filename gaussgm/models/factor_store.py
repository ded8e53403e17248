"""Where a factor graph keeps its variables and factors. Adding or removing one takes constant time."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Self

import numpy as np

from gaussgm.core.errors import ModelError
from gaussgm.core.labels import index_labels
from gaussgm.models.batches import Batch, Single, batch_of_singles
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.information import SNAPSHOT_LOCK
from gaussgm.models.nodes import Nodes


def _require_apart(labels: Collection[Hashable], taken: dict[Hashable, int], kind: str) -> None:
    if not taken.keys().isdisjoint(labels):
        clash = next(label for label in labels if label in taken)
        default = kind == "factor" and isinstance(clash, str) and clash[:1] == "f" and clash[1:].isdigit()
        note = ". Factors added without name= are called 'f0', 'f1', ... by default" if default else ""
        raise ModelError(f"{clash!r} already names a {kind}; variables and factors must all differ{note}")


class FactorStore:
    """An append-only log of factors, and the names of those that count.

    Removing a factor only drops its name. `rows()` gathers what is left, and numbers it afresh. Each change takes
    effect in its last statement, so an interrupted one leaves at most an entry that nothing names.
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
        self._next_default = 0
        self._rows: FactorRows | None = rows
        _require_apart(self.names.keys(), self.positions, "variable")

    def copy(self) -> Self:
        twin = type(self)(self.rows())
        twin._next_default = self._next_default
        return twin

    def nodes(self) -> Nodes:
        return Nodes(list(self.positions), self.dims)

    def rows(self) -> FactorRows:
        with SNAPSHOT_LOCK:
            if self._rows is None:
                nodes, names = self.nodes(), self.names
                parts = [part for part in (*self._log, self._singles) if part]
                batch = Batch.joined(
                    [part if isinstance(part, Batch) else batch_of_singles(nodes, part) for part in parts]
                )
                if len(names) < len(batch.kinds):
                    batch = batch.take(np.fromiter(names.values(), np.int64))
                    names = index_labels(list(names), "names")
                self._log, self._logged, self._singles, self.names = [batch], len(names), [], names
                self._rows = FactorRows(nodes, dict(names), batch, dict(self.groups), self.constant)
            return self._rows

    def require_unused(self, labels: Collection[Hashable]) -> None:
        _require_apart(labels, self.positions, "variable")
        _require_apart(labels, self.names, "factor")

    def default_name(self) -> str:
        while True:
            name = f"f{self._next_default}"
            self._next_default += 1
            if not (name in self.names or name in self.positions or name in self.groups or (name, 0) in self.names):
                return name

    def add_variables(self, labels: Sequence[Hashable], dim: int) -> None:
        positions = index_labels(labels, "labels", len(self.dims))
        self.require_unused(positions.keys())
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
        self._rows = None
        for name in names:
            del self.names[name]
        if group not in names:
            del self.groups[group]
