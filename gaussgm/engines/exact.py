"""Exact inference by sparse Cholesky factorisation."""

from functools import cached_property
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Floats, Ints, Seed
from gaussgm.core.errors import ModelError
from gaussgm.engines.marginals import Marginals
from gaussgm.models import tables
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.models.validity import factorise, require_in_range
from gaussgm.sparse import patterns

# Columns that `joint` solves for before it is cheaper to compute the selected inverse and look entries up.
SOLVES_BEFORE_INVERSE = 16


class ExactMarginals(Marginals):
    """The result of `exact`. It keeps the factor of J, so further questions are cheap."""

    def __init__(self, model: Information, workers: int | None, progress: bool) -> None:
        self._model, self._solves = model, 0
        nodes = model.nodes
        # The selected inverse covers the pattern, so each node's block must be in it in full.
        self._pattern = model.J if nodes.all_scalar else patterns.with_entries(model.J, *nodes.block_entries())
        self._factor, mean = factorise(model, self._pattern, workers, progress)
        super().__init__(nodes, mean, exact_variances=True)

    def _origin(self) -> str:
        return "exact inference"

    @cached_property
    def _inverse(self) -> Floats:
        return require_in_range(self._factor.selected_inverse(), "the variances")

    def _inverse_at(self, rows: Ints, columns: Ints) -> Floats | None:
        here = patterns.look_up(self._pattern, rows, columns)
        if (here < 0).any():
            return None
        values: Floats = self._inverse[here]
        if rows is not columns:  # each pair is stored on one side only
            values += self._inverse[patterns.look_up(self._pattern, columns, rows)] * (rows != columns)
        return values

    def _compute_blocks(self) -> Floats:
        rows = np.arange(self._nodes.size)
        blocks = self._inverse_at(*((rows, rows) if self._nodes.all_scalar else self._nodes.block_entries()))
        assert blocks is not None
        return blocks

    def _covariance(self, rows: Ints) -> Floats:
        self._solves += len(rows)
        if "_inverse" in vars(self) or self._solves > SOLVES_BEFORE_INVERSE:
            known = self._inverse_at(np.repeat(rows, len(rows)), np.tile(rows, len(rows)))
            if known is not None:
                return known.reshape(len(rows), len(rows))
        return self._factor.inverse_block(rows)

    @cached_property
    def logdet(self) -> float:
        """log det J."""
        return self._factor.logdet()

    def _log_volume(self) -> float:
        return (self._nodes.size * LOG_2PI - self.logdet) / 2

    @property
    def log_partition(self) -> float:
        """The log of the integral of exp(-x'Jx/2 + h'x)."""
        return float(self._model.h @ self._mean) / 2 + self._log_volume()

    @property
    def log_evidence(self) -> float:
        """The log of the integral of all the factors, with their constants. For a Markov graph, `log_partition`."""
        factors = self._model.factors
        return self.log_partition if factors is None else factors.log_product(self._mean) + self._log_volume()

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """`n` joint draws, as rows in the model's order."""
        noise = np.random.default_rng(rng).standard_normal((checks.as_count(n, "n"), self._nodes.size))
        return self._mean + self._factor.colour(noise)

    def solve(self, h: Any) -> Floats:
        """inv(J) h for another vector, or for each column of a matrix."""
        h = checks.as_array(tables.in_node_order(h, self._nodes, "h"), "h")
        if h.ndim not in (1, 2) or len(h) != self._nodes.size:
            raise ModelError(f"h has shape {h.shape}; expected a vector or a matrix with {self._nodes.size} rows")
        return require_in_range(self._factor.solve(np.atleast_2d(h.T)).T.reshape(h.shape), "the solutions")


def exact(model: Model, *, workers: int | None = None, progress: bool = True) -> ExactMarginals:
    """Exact marginals, by sparse Cholesky. Variances come from selected inversion, on first use.

    Raises:
        NotPositiveDefiniteError: If J is singular or indefinite.
    """
    return ExactMarginals(snapshot(model), workers, progress)
