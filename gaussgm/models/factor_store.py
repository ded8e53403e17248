"""Where a factor graph keeps its variables and factors. Adding or removing one takes constant time."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import count
from typing import Self

import numpy as np

from gaussgm.core.errors import ModelError
from gaussgm.core.labels import index_labels, require_hashable
from gaussgm.models.batches import Batch
from gaussgm.models.factor_rows import MARGINAL, FactorRows
from gaussgm.models.information import SNAPSHOT_LOCK
from gaussgm.models.nodes import Nodes
from gaussgm.models.singles import Single, as_batch

# Logged factors that nothing names may outnumber the others by this many before they are cleared out.
SLACK = 4000


def _require_apart(labels: Collection[Hashable], taken: Mapping[Hashable, object], kind: str) -> None:
    if not taken.keys().isdisjoint(labels):
        clash = next(label for label in labels if label in taken)
        default = kind == "factor" and isinstance(clash, str) and clash[:1] == "f" and clash[1:].isdigit()
        note = ". Factors added without name= are called 'f0', 'f1', ... by default" if default else ""
        raise ModelError(f"{clash!r} already names a {kind}; variables and factors must all differ{note}")


class FactorStore:
    """Variables and factors by name, and an append-only log of batches.

    An addition takes effect in its last statement, so an interrupted one leaves at most a batch that nothing names. An
    interrupted removal is finished. `rows()` gathers all that is named into one batch, which becomes the log.

    Attributes:
        dims: Of the variables, in order.
        names: Each factor in order, or its number in the log.
    """

    def __init__(self, rows: FactorRows) -> None:
        self.dims: dict[Hashable, int] = dict(zip(rows.nodes.labels, rows.nodes.dims.tolist()))
        self.names: dict[Hashable, Single | int] = dict(rows.names)
        self.groups = dict(rows.groups)
        self.constant = rows.constant
        self._log, self._logged = [rows.batch], len(rows.batch.kinds)
        self._log_nodes: Nodes | None = None  # the variables as the log numbers them, if some have gone since
        self._next_default = self._next_marginal = 0
        self._rows: FactorRows | None = rows
        if len(self.dims) < len(rows.nodes):
            index_labels(rows.nodes.labels, "variables")
        _require_apart(self.names.keys(), self.dims, "variable")

    def copy(self, rows: FactorRows | None = None) -> Self:
        """A store of these rows, by default its own, whose default names go on from where these have got to."""
        twin = type(self)(rows or self.rows())
        twin._next_default, twin._next_marginal = self._next_default, self._next_marginal
        return twin

    def _present_nodes(self) -> Nodes:
        return Nodes(list(self.dims), list(self.dims.values()))

    def nodes(self) -> Nodes:
        """The variables, as the next batch must number them."""
        return self._present_nodes() if self._log_nodes is None else self.rows().nodes

    def _gathered(self, nodes: Nodes) -> Batch:
        held = self.names.values()
        batch, singles = Batch.joined(self._log), [factor for factor in held if type(factor) is tuple]
        numbers = np.fromiter((k for k in held if type(k) is int) if singles else held, np.int64)
        if len(numbers) < len(batch.kinds):
            batch = batch.take(numbers)
        if self._log_nodes is not None and len(numbers):
            batch = batch.relabelled(self._log_nodes, nodes)
        if not singles:
            return batch
        batch, logged, added = Batch.joined([batch, as_batch(nodes, singles)]), count(), count(len(numbers))
        if len(numbers) and any(type(factor) is tuple for factor in list(held)[: len(numbers)]):
            return batch.take(np.array([next(logged if type(k) is int else added) for k in held]))
        return batch

    def rows(self) -> FactorRows:
        with SNAPSHOT_LOCK:
            if self._rows is None:
                nodes, names = self._present_nodes(), index_labels(list(self.names), "names")
                batch = self._gathered(nodes)
                self._log, self._logged, self._log_nodes, self.names = [batch], len(names), None, dict(names)
                self._rows = FactorRows(nodes, names, batch, dict(self.groups), self.constant)
            return self._rows

    # Names

    def require_unused(self, labels: Collection[Hashable]) -> None:
        _require_apart(labels, self.dims, "variable")
        _require_apart(labels, self.names, "factor")

    def require_new(self, label: Hashable) -> None:
        try:
            if label in self.dims or label in self.names:
                self.require_unused((label,))
        except TypeError:
            require_hashable(label)
            raise

    def default_name(self) -> str:
        """The first that is free. One that has been used is not offered again, even if its factor has gone."""
        while True:
            name = f"f{self._next_default}"
            if not (name in self.names or name in self.dims or name in self.groups or (name, 0) in self.names):
                return name
            self._next_default += 1

    def marginal_name(self) -> Hashable:
        while True:
            name, self._next_marginal = (MARGINAL, self._next_marginal), self._next_marginal + 1
            if not (name in self.names or name in self.dims):
                return name

    def use_default_name(self) -> None:
        self._next_default += 1

    # Changes

    def add_variable(self, label: Hashable, dim: int) -> None:
        self.require_new(label)
        self._rows = None
        self.dims[label] = dim

    def add_variables(self, labels: Sequence[Hashable], dim: int) -> None:
        self.require_unused(index_labels(labels, "labels").keys())
        self._rows = None
        self.dims.update(dict.fromkeys(labels, dim))

    def append(self, name: Hashable, factor: Single) -> None:
        self._rows = None
        self.names[name] = factor

    def extend(self, names: Sequence[Hashable], batch: Batch, groups: Mapping[Hashable, int]) -> None:
        if self._logged > 2 * len(self.names) + SLACK:
            self.rows()
        numbers = index_labels(names, "names", self._logged)
        self.require_unused(numbers.keys())
        self._rows = None
        self._log[len(self._log) :], self._logged = [batch], self._logged + len(names)
        self.groups.update(groups)
        self.names.update(numbers)

    def remove(self, names: Sequence[Hashable], group: Hashable) -> None:
        self.replace((), names, {}, self.constant, () if group in names else (group,))

    def fold(self, label: Hashable, names: Sequence[Hashable], name: Hashable, factor: Single) -> None:
        """A quicker `replace` of one variable, whose factors give way to one."""
        if self._log_nodes is None:
            self._log_nodes = self._present_nodes()
        try:
            self._rows, self.names[name] = None, factor
            del self.dims[label]
            for old in names:
                del self.names[old]
        except BaseException:
            self.replace((label,), names, {name: factor}, self.constant)
            raise

    def replace(
        self,
        labels: Sequence[Hashable],
        names: Sequence[Hashable],
        factors: Mapping[Hashable, Single],
        constant: float,
        groups: Sequence[Hashable] = (),
        *,
        again: bool = False,
    ) -> None:
        """Drop these variables, factors and groups, and put in other factors and another constant."""
        if self._log_nodes is None and labels:
            self._log_nodes = self._present_nodes()
        try:
            self._rows, self.constant = None, constant
            for name in names:
                self.names.pop(name, None)
            for label in labels:
                self.dims.pop(label, None)
            for group in groups:
                self.groups.pop(group, None)
            self.names.update(factors)
        except BaseException:
            if not again:
                self.replace(labels, names, factors, constant, groups, again=True)
            raise
