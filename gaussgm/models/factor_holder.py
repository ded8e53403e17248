"""A factor graph's variables, and reading its factors."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.labels import as_labels, index_labels
from gaussgm.core.types import ArrayLike, Label, Labels, Values
from gaussgm.gaussian import Gaussian
from gaussgm.models.batches import EMPTY
from gaussgm.models.factor_rows import FactorRows, Residuals
from gaussgm.models.factor_store import FactorStore
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes

_NOTHING = FactorRows(Nodes([]), {}, EMPTY)


def _is_among(value: Any, graph: "FactorHolder") -> bool:
    """Whether something that could be a list of labels, such as a tuple, is a label itself."""
    return isinstance(value, str) or (isinstance(value, Hashable) and value in graph)


class FactorHolder:
    """The part of `FactorGraph` that holds its store, adds variables and reads factors."""

    def __init__(self) -> None:
        self._hold(FactorStore(_NOTHING))

    def _hold(self, store: FactorStore) -> None:
        self._store = store
        self._information: Information | None = None

    @classmethod
    def _of(cls, rows: FactorRows) -> Self:
        graph = cls()
        graph._hold(FactorStore(rows))
        return graph

    def _rows(self) -> FactorRows:
        return self._store.rows()

    def _posed(self) -> FactorRows:
        return self._rows()

    def _snapshot(self) -> Information:
        rows, information = self._rows(), self._information
        if information is None or information.factors is not rows:
            information = self._information = Information.of_factors(rows)
        return information

    def __copy__(self) -> Self:
        twin = type(self)()
        twin._hold(self._store.copy())
        return twin

    def copy(self) -> Self:
        """An independent copy."""
        return self.__copy__()

    # Variables

    def add_variable(self, label: Label, dim: int = 1) -> None:
        """Add a variable with `dim` components."""
        self._store.add_variable(label, dim if type(dim) is int and dim > 0 else checks.as_count(dim, "dim", 1))

    def add_variables(self, labels: Labels, dim: int = 1) -> None:
        """Add many variables of one dimension."""
        self._store.add_variables(as_labels(labels, "labels"), checks.as_count(dim, "dim", 1))

    def dim(self, label: Hashable) -> int:
        """The dimension of a variable."""
        try:
            return self._store.dims[label]
        except (KeyError, TypeError):
            raise KeyError(f"no variable is labelled {label!r}; add it with add_variable") from None

    def _listed(self, labels: Any, name: str) -> tuple[list[Hashable], int]:
        """One label or a list of them as a list, and their total dimension."""
        if type(labels) in (int, str) or not isinstance(labels, Iterable) or _is_among(labels, self):
            return [labels], self.dim(labels)
        labels = as_labels(labels, name)
        return labels, sum(map(self.dim, index_labels(labels, name)))

    # Reading

    def __len__(self) -> int:
        return len(self._store.dims)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.variables)

    def __contains__(self, label: Hashable) -> bool:
        return label in self._store.dims

    @property
    def variables(self) -> list[Hashable]:
        """The variables' labels, in order."""
        return list(self._store.dims)

    @property
    def factors(self) -> list[Hashable]:
        """The factors' names, in order."""
        return list(self._store.names)

    def scope(self, name: Hashable) -> list[Hashable]:
        """The variables of a factor."""
        rows = self._rows()
        positions = rows.scope(name)
        if positions is None:
            raise KeyError(f"no factor is named {name!r}")
        return rows.nodes.labels_at(positions)

    def _point(self, label: Hashable, value: Any) -> Floats:
        return checks.as_vector(value.mean if isinstance(value, Gaussian) else value, f"x[{label!r}]", self.dim(label))

    def residuals(self, x: ArrayLike | Values | Mapping[Any, Gaussian]) -> Mapping[Hashable, Floats]:
        """The whitened A x - z of each prior, measurement and conditional, by name.

        Args:
            x: An engine's result, an `OnlineFactorGraph`, a dict from labels to values, or a flat vector in the
                variables' order.

        Returns:
            A mapping from names to vectors. An exact row gives A x - z itself. Potentials have no residuals, nor do
            priors with a sparse precision or a null space.
        """
        rows = self._rows()
        values: Any = x
        if hasattr(values, "exact_variances") and list(values) == self.variables:
            values = values.mean
        elif hasattr(values, "keys") or hasattr(values, "joint"):
            values = np.concatenate([self._point(label, values[label]) for label in self])
        return Residuals(rows, checks.as_vector(values, "x", rows.nodes.size))

    def __repr__(self) -> str:
        variables, factors = display.counted(len(self), "variable"), display.counted(len(self._store.names), "factor")
        return f"{type(self).__name__}({variables}, {factors})"

    def _repr_html_(self) -> str:
        names = self.factors[: display.TABLE_ROWS]
        rows = [[text, checks.listing(self.scope(name))] for name, text in zip(names, display.label_texts(names))]
        return display.html_table(repr(self), ["factor", "variables"], rows, len(self._store.names))
