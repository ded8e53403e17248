"""What solving a `Problem` gives, whichever way it is solved."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.sparse import patterns
from gaussgm.sparse.cholesky import Cholesky
from gaussgm.sparse.row_factor import RowFactor

SOLVE_ENTRIES = 2**24


class Posterior(ABC):
    """The Gaussian that a problem is proportional to. Vectors come and go as the rows of a matrix.

    Attributes:
        mean: Its mean.
        residuals: z - A mean, good to a small part of each row's noise even where `mean` is not.
    """

    mean: Floats
    residuals: Floats
    _factor: Cholesky | RowFactor

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The log of the problem's integral."""

    @property
    @abstractmethod
    def logdet(self) -> float:
        """log det J, which is inf if any row is exact."""

    @abstractmethod
    def solve(self, vectors: Floats) -> Floats:
        """Cov b for each b."""

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Draws of x - mean."""

    @cached_property
    def _inverse(self) -> Floats:
        return self._factor.selected_inverse()

    def covariances(self, rows: Ints, columns: Ints) -> Floats | None:
        """Cov at each (row, column), by selected inversion, or None if one is outside the plan's pattern."""
        here = patterns.look_up(self._factor.plan.pattern, rows, columns)
        if (here < 0).any():
            return None
        values: Floats = self._inverse[here]
        if rows is not columns:
            values += self._inverse[patterns.look_up(self._factor.plan.pattern, columns, rows)] * (rows != columns)
        return values

    def block(self, rows: Ints) -> Floats:
        """Cov on any rows and the same columns, by solving for each."""
        block, batch = np.empty((len(rows), len(rows))), max(1, SOLVE_ENTRIES // len(self.mean))
        for start in range(0, len(rows), batch):
            chosen = rows[start : start + batch]
            units = np.zeros((len(self.mean), len(chosen))).T  # the layout that solves work in
            units[np.arange(len(chosen)), chosen] = 1
            block[start : start + batch] = self.solve(units)[:, rows]
        # A column is accurate against its own variable's spread, so take each entry from the narrower one.
        order = np.argsort(np.argsort(block.diagonal(), kind="stable"))
        return np.where(order[:, None] <= order, block, block.T)
