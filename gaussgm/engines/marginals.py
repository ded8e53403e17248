"""What every engine returns."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats, Ints, read_only
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.core.intervals import central_interval
from gaussgm.core.types import Labels
from gaussgm.gaussian import Gaussian
from gaussgm.models.node_blocks import components
from gaussgm.models.nodes import Nodes

if TYPE_CHECKING:
    import pandas


class Marginals(Mapping[Hashable, Gaussian], display.Tabulated):
    """A read-only mapping from each label to its marginal `Gaussian`, in the model's order."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, nodes: Nodes, mean: Floats, *, exact_variances: bool) -> None:
        self._nodes, self._mean = nodes, mean
        self._exact_variances = exact_variances

    @property
    def exact_variances(self) -> bool:
        """False where the variances are belief propagation's approximation."""
        return self._exact_variances

    @abstractmethod
    def _compute_blocks(self) -> Floats:
        """Every node's covariance, one after another."""

    @abstractmethod
    def _covariance(self, rows: Ints) -> Floats:
        """The joint covariance of these rows."""

    @abstractmethod
    def _origin(self) -> str:
        """The engine, and how it went."""

    @cached_property
    def _blocks(self) -> Floats:
        return self._compute_blocks()

    def _marginal(self, position: int) -> Gaussian:
        return Gaussian._of((self._mean[self._nodes.span(position)], self._nodes.block(self._blocks, position)))

    def __getitem__(self, label: Hashable) -> Gaussian:
        return self._marginal(self._nodes.position(label))

    def __contains__(self, label: object) -> bool:
        return self._nodes.find(label) is not None

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._nodes.labels)

    def __len__(self) -> int:
        return len(self._nodes)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("marginals are a mapping from labels to Gaussians, not an array; use .mean or .var")

    @property
    def mean(self) -> Floats:
        """Every component's mean, flat."""
        return read_only(self._mean)

    @cached_property
    def _var(self) -> Floats:
        return self._nodes.block_diagonals(self._blocks)

    @property
    def var(self) -> Floats:
        """Every component's variance, flat."""
        return read_only(self._var)

    @property
    def std(self) -> Floats:
        """The square root of `var`."""
        negative = self._nodes.labels_at(np.unique(self._nodes.owner[self.var < 0]))
        if negative:
            raise NotPositiveDefiniteError(
                f"node {negative[0]!r} has a negative variance in this iterate; read .var", negative
            )
        return read_only(np.sqrt(self.var))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds each component with probability `level`.

        Returns:
            The lower and the upper ends, flat like `mean`.
        """
        return central_interval(self.mean, self.std, level)

    def joint(self, labels: Labels) -> Gaussian:
        """The joint law of these nodes, stacked in the order given."""
        rows = self._nodes.rows(self._nodes.positions(labels, "labels"))
        return Gaussian._of((self._mean[rows], self._covariance(rows) if len(rows) else np.zeros((0, 0))))

    def to_frame(self) -> "pandas.DataFrame":
        """A pandas table of `mean`, `var` and `std`, indexed by node, and by component too if any node is a vector.

        `std` is NaN where an iterate's variance is negative.
        """
        import pandas

        nodes = self._nodes
        index = pandas.Index(nodes.labels, name="node", tupleize_cols=False)
        if not nodes.all_scalar:
            levels = [index, np.arange(nodes.dims.max())]
            index = pandas.MultiIndex(levels, [nodes.owner, components(nodes)], names=["node", "component"])
        std = np.sqrt(np.where(self.var < 0, np.nan, self.var))
        return pandas.DataFrame({"mean": self.mean, "var": self.var, "std": std}, index=index)

    def _headline(self) -> str:
        variances = "exact" if self.exact_variances else "approximate"
        return f"Marginals of {display.counted(len(self), 'node')}: {self._origin()}; {variances} variances"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        # Showing a large result must not start the costly part of the work.
        columns = {"mean": self.mean} | ({"var": self.var} if len(self) <= 1000 or "_blocks" in vars(self) else {})
        rows = [
            [text, *(display.numbers_text(column[self._nodes.span(i)]) for column in columns.values())]
            for i, text in enumerate(display.label_texts(self._nodes.labels[: display.TABLE_ROWS]))
        ]
        return ["node", *columns], rows
