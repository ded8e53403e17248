"""Exact inference by sparse elimination."""

from functools import cached_property

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Floats, Ints, Seed
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.core.types import ArrayLike
from gaussgm.engines.marginals import Marginals
from gaussgm.models import tables
from gaussgm.models.information import Model, Posed, posed
from gaussgm.models.validity import require_in_range, solved
from gaussgm.sparse.plan import Job

# Columns that `joint` solves for before it is cheaper to compute the selected inverse and look entries up.
SOLVES_BEFORE_INVERSE = 16


class ExactMarginals(Marginals):
    """The result of `exact`. It keeps the model's triangular factor, so further questions are cheap."""

    def __init__(self, model: Posed, init: "ExactMarginals | None", workers: int | None, progress: bool) -> None:
        nodes = model.nodes
        wanted = None if nodes.all_scalar else nodes.block_entries()
        self._job: Job = Job(wanted, None if init is None else init._job.plan, workers, progress)
        self._model, self._posterior, self._solves = model, solved(model, self._job), 0
        super().__init__(nodes, self._posterior.mean, exact_variances=True)

    def _origin(self) -> str:
        return "exact inference"

    @property
    def _residuals(self) -> Floats:
        """z - A mean, for each row of the model's problem."""
        return self._posterior.residuals

    def _inverse_at(self, rows: Ints, columns: Ints) -> Floats | None:
        """Entries of the covariance, or None if one is outside the pattern that was factored."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._posterior.covariances(rows, columns)
        return None if values is None else require_in_range(values, "the variances")

    def _compute_blocks(self) -> Floats:
        rows = np.arange(self._nodes.size)
        blocks = self._inverse_at(*(self._job.wanted or (rows, rows)))
        assert blocks is not None
        return blocks

    def _covariance(self, rows: Ints) -> Floats:
        self._solves += len(rows)
        if "_blocks" in vars(self) or self._solves > SOLVES_BEFORE_INVERSE:
            known = self._inverse_at(np.repeat(rows, len(rows)), np.tile(rows, len(rows)))
            if known is not None:
                return known.reshape(len(rows), len(rows))
        return require_in_range(self._posterior.block(rows), "the variances")

    @cached_property
    def logdet(self) -> float:
        """log det J. It is inf if a factor is exact."""
        return self._posterior.logdet

    @property
    def log_partition(self) -> float:
        """The log of the integral of exp(-x'Jx/2 + h'x).

        Raises:
            NotPositiveDefiniteError: If a factor is exact, as the model then has no h and J.
        """
        problem = self._model.problem
        if not problem.variances.all():
            names = checks.listing(self._model.names_of_rows(np.flatnonzero(problem.variances == 0)))
            raise NotPositiveDefiniteError(
                f"the model has no J and no log_partition, because the cov of {names} is singular. Read log_evidence"
            )
        height = (problem.z / problem.variances) @ (problem.z - self._residuals)
        if (potential := problem.potential) is not None:
            height += (potential.h + potential.J @ potential.centre) @ self._mean
        return (float(height) + self._nodes.size * LOG_2PI - self.logdet) / 2

    @cached_property
    def log_evidence(self) -> float:
        """The log of the integral of all the factors, with their constants.

        An exact row counts as the density of its z, unless earlier ones imply it. For a Markov graph that was given as
        h and J, this is `log_partition`.
        """
        return self._posterior.log_evidence

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw from the joint distribution.

        Returns:
            `n` draws, as rows in the model's order.
        """
        return self._mean + self._posterior.draws(checks.as_count(n, "n"), np.random.default_rng(rng))

    def solve(self, h: ArrayLike) -> Floats:
        """Solve J x = h for another vector, or for each column of a matrix.

        Returns:
            The covariance times h, in the shape of h. That has a meaning even if exact factors leave no J.
        """
        ready = type(h) is np.ndarray and h.dtype == np.float64  # then a copy would cost a third of the solve
        sides = np.asarray(h) if ready else checks.as_array(tables.in_node_order(h, self._nodes, "h"), "h")
        if sides.ndim not in (1, 2) or len(sides) != self._nodes.size:
            raise ModelError(f"h has shape {sides.shape}; expected a vector or a matrix with {self._nodes.size} rows")
        with np.errstate(over="ignore", invalid="ignore"):
            solutions = self._posterior.solve(np.atleast_2d(sides.T)).T.reshape(sides.shape)
        if checks.all_finite(solutions):
            return solutions
        checks.as_array(sides, "h")  # it names any entry that is not finite
        return require_in_range(solutions, "the solutions")


def exact(
    model: Model, *, init: ExactMarginals | None = None, workers: int | None = None, progress: bool = True
) -> ExactMarginals:
    """Exact marginals, by sparse elimination. Variances come from selected inversion, on first use.

    It factors J by Cholesky where that is accurate. Where factors are stiff or exact, it eliminates their own rows.

    Args:
        model: A `GaussianGraph` or a `FactorGraph`.
        init: An earlier result, whose ordering and plan are reused if they fit this model's pattern.
        workers: The most threads to use. By default, one for each core.
        progress: Whether slow work shows a bar on a terminal.

    Returns:
        The marginals, which also give any `joint`, `sample`, `solve`, `logdet` and `log_evidence`.

    Raises:
        NotPositiveDefiniteError: If the model leaves some direction undetermined, or J is indefinite.
        ModelError: If exact factors contradict each other.

    Examples:
        >>> from gaussgm import FactorGraph
        >>> f = FactorGraph()
        >>> f.add_variables(["a", "b"])
        >>> _ = f.add_prior("a", 5.0, cov=4.0)
        >>> _ = f.add_measurement({"a": -0.5, "b": 1}, 1.0, cov=0)
        >>> result = exact(f)
        >>> result.mean, result.var
        (array([5. , 3.5]), array([4., 1.]))
    """
    if init is not None and not isinstance(init, ExactMarginals):
        raise ModelError(f"init is a {type(init).__name__}; expected an earlier result of exact")
    return ExactMarginals(posed(model), init, workers, progress)
